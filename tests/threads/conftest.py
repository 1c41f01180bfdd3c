"""The CPU has two ways to run threads, and `kernel` tries both.

A simulated chip stands in for those whose 64 lanes run in lockstep. LLVM sees its kernels too.
"""

import pytest

import lanewise as lw
from lanewise.backends.strands import backend
from lanewise.compiler.pipeline import Compiled
from lanewise.runtime import places
from tests.machine import PLACES

SIMULATED = "sim:gfx942"


@pytest.fixture(params=[*PLACES, SIMULATED])
def place(request, monkeypatch):
    if request.param == SIMULATED:
        if request.node.get_closest_marker("large"):
            pytest.skip("too many threads to simulate")
        compile_job = Compiled.__init__

        def compile_and_generate(self, job):
            compile_job(self, job)
            self.generate()

        monkeypatch.setattr(Compiled, "__init__", compile_and_generate)
    return request.param


@pytest.fixture
def warp(place):
    return places.device(place).target.warp_size


@pytest.fixture(params=["lanes", "threads"])
def kernel(request, place, monkeypatch):
    """A decorator that makes a kernel for the place. With "threads", each strand has one lane."""
    if request.param == "threads":
        if place != "cpu":
            pytest.skip("only the CPU has strands")
        monkeypatch.setattr(backend, "STRAND_STACK_BYTES", -1)
    return lambda function: lw.kernel(function).on(place)
