import pytest

from lanewise import conformance


@pytest.mark.parametrize("case", conformance.cases(), ids=str)
def test_conformance(case):
    case.run("portable")
