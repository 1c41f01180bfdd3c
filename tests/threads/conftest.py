"""The CPU has two ways to run threads, and `kernel` tries both."""

import pytest

import lanewise as lw
from lanewise.backends.cpu import backend


@pytest.fixture(params=["lanes", "threads"])
def kernel(request, place, monkeypatch):
    """A decorator that makes a kernel for the place. With "threads", each strand has one lane."""
    if request.param == "threads":
        if place != "cpu":
            pytest.skip("only the CPU has strands")
        monkeypatch.setattr(backend, "STRAND_STACK_BYTES", -1)
    return lambda function: lw.kernel(function).on(place)
