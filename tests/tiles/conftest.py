"""Where the tests of tile kernels run."""

import pytest

import lanewise as lw
from lanewise.runtime import places
from tests.machine import GPUS

# One simulated chip for each set of copies and matrix instructions.
SIMULATED = ["sim:sm_90a", "sim:sm_80", "sim:sm_75", "sim:gfx942", "sim:gfx1201"]
GPU_PATHS = [*SIMULATED, *GPUS, *["ptx:sm_75", "ptx:sm_80", "ptx:sm_89"] * ("cuda" in GPUS)]


@pytest.fixture(params=["cpu", "sim:sm_90a", *GPUS])
def place(request):
    """For what does not depend on the chip's copies or matrix instructions."""
    return request.param


def _place_for(path, monkeypatch):
    """A GPU also runs the code for older chips, from its PTX."""
    kind, _, name = path.partition(":")
    if kind != "ptx":
        return path
    device = places.device("cuda")
    if not lw.target(name).runs_on(device.target.name.rstrip("af"), as_ptx=True):
        pytest.skip("the device is older")
    monkeypatch.setattr(device, "target", lw.target(name))
    return "cuda"


@pytest.fixture(params=["cpu", *GPU_PATHS])
def path(request, monkeypatch):
    """A place for each lowering."""
    return _place_for(request.param, monkeypatch)


@pytest.fixture(params=GPU_PATHS)
def gpu_path(request, monkeypatch):
    return _place_for(request.param, monkeypatch)


@pytest.fixture(params=["sim:sm_90a", *GPUS])
def hopper(request):
    if places.device(request.param).target.name != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    return request.param
