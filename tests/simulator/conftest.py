import re

import pytest

import lanewise as lw
from lanewise.backends.sim import scheduler


@pytest.fixture
def simulated():
    """A decorator that makes a kernel for a simulated Hopper, with any options of `lw.kernel`."""
    return lambda function, **options: lw.kernel(**options)(function).on("sim:sm_90a")


@pytest.fixture(params=["sm_90a", "gfx942", "gfx1100"])
def each_kind(request):
    """A target with independent lanes, and one in lockstep for each size of warp."""
    return lw.target(request.param)


@pytest.fixture
def portable(each_kind):
    """As `simulated`, for each kind of target."""
    return lambda function, **options: lw.kernel(**options)(function).on(f"sim:{each_kind}")


@pytest.fixture
def impatient(monkeypatch):
    """As few idle rounds make a deadlock as in a large grid."""
    monkeypatch.setattr(scheduler, "_MOST_IDLE_ROUNDS", scheduler._FEWEST_IDLE_ROUNDS)


@pytest.fixture
def reported():
    """Checks that a launch raises an error with all of `texts`, in that order."""

    def check(launch, arguments, *texts, error=lw.KernelError):
        with pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, texts))):
            launch(*arguments)

    return check
