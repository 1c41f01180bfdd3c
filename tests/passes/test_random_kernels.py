import pytest

from lanewise.backends.cpu.backend import BACKEND
from lanewise.backends.strands import backend
from tests.fuzz.random_integers import Program


@pytest.mark.parametrize("seed", range(6))
def test_kernels_agree_with_python(place, seed):
    Program(seed).check(place)


@pytest.mark.parametrize("seed", range(10, 22))
def test_kernels_agree_with_python_without_vectors(monkeypatch, seed):
    monkeypatch.setattr(backend, "STRAND_STACK_BYTES", -1)
    Program(seed).check("cpu")


@pytest.mark.parametrize("seed", range(25, 30))
def test_kernels_agree_with_python_on_the_interior_path(monkeypatch, seed):
    monkeypatch.setattr(BACKEND, "vectors", (16, 8))
    monkeypatch.setattr(backend, "mostly_streams", lambda _: True)
    Program(seed).check("cpu")
