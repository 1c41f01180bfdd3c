"""Each test here runs on the simulator and on a Hopper GPU, if there is one, alike."""

import pytest

import lanewise as lw
from lanewise.runtime import places


@pytest.fixture(params=["sim:sm_90a", "cuda"])
def hopper(request):
    if request.param == "cuda":
        if "cuda" not in lw.available_places() or places.device("cuda").target.name != "sm_90a":
            pytest.skip("needs a Hopper GPU")
    return request.param
