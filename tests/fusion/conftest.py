import pytest

import lanewise as lw


@pytest.fixture(params=[*lw.available_places(), "sim:sm_90a"])
def anywhere(request):
    return request.param


@pytest.fixture(params=[*lw.available_places()[:-1], "sim:sm_90a"])
def hopper(request):
    """It is quick to compile for, and the simulator finds races."""
    return request.param
