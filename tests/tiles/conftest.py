"""Where the tests of tile kernels run."""

import pytest

import lanewise as lw
from lanewise.runtime import places

ON_A_GPU = "cuda" in lw.available_places()
# One simulated chip for each set of copies and matrix instructions.
SIMULATED = ["sim:sm_90a", "sim:sm_80", "sim:sm_75"]


@pytest.fixture(params=["cpu", "sim:sm_90a", *["cuda"] * ON_A_GPU])
def place(request):
    return request.param


@pytest.fixture(params=["cpu", *SIMULATED, *["cuda", "ptx:sm_80", "ptx:sm_89"] * ON_A_GPU])
def path(request, monkeypatch):
    """A place for each lowering. A GPU also runs the code for older chips, from its PTX."""
    kind, _, name = request.param.partition(":")
    if kind != "ptx":
        return request.param
    device = places.device("cuda")
    if not lw.target(name).runs_on(device.target.name.rstrip("af"), as_ptx=True):
        pytest.skip("the device is older")
    monkeypatch.setattr(device, "target", lw.target(name))
    return "cuda"


@pytest.fixture(params=["sim:sm_90a", *["cuda"] * ON_A_GPU])
def hopper(request):
    if places.device(request.param).target.name != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    return request.param
