import re

import pytest

import lanewise as lw


@pytest.fixture
def simulated():
    """A decorator that makes a kernel for a simulated Hopper, with any options of `lw.kernel`."""
    return lambda function, **options: lw.kernel(**options)(function).on("sim:sm_90a")


@pytest.fixture
def reported():
    """Checks that a launch raises an error with all of `texts`, in that order."""

    def check(launch, arguments, *texts, error=lw.KernelError):
        with pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, texts))):
            launch(*arguments)

    return check
