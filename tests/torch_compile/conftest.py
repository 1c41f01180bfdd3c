import pytest

from tests.machine import PLACES, torch_on


@pytest.fixture(autouse=True)
def backend(torch):
    """Importing it registers it, even where the package is not installed."""
    from lanewise.integrations import torch_compile

    torch.compiler.reset()
    torch.manual_seed(0)
    return torch_compile


@pytest.fixture(params=PLACES)
def device(request, torch):
    """Each place, as torch names it."""
    if request.param == "cpu":
        return "cpu"
    torch_on(request.param)
    return "cuda"
