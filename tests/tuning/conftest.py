import sys
import types

import pytest

from lanewise.backends.nvidia import driver
from lanewise.kernels.tuning import contest
from lanewise.runtime import places
from tests.runtime.fake_driver import FakeDriver


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch, tmp_path):
    """Each test has its own winners, while compiled code is still shared."""
    from lanewise.compiler.cache import cached
    from lanewise.kernels.tuning import search

    monkeypatch.setattr(search, "cached", lambda key, build: cached((tmp_path, key), build))
    monkeypatch.setattr(contest, "_MOST_RUNS", 4)
    monkeypatch.delenv("LANEWISE_PROGRESS", raising=False)


@pytest.fixture
def fake(monkeypatch):
    library = FakeDriver()
    cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: types.SimpleNamespace(ptr=0))
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(driver, "library", lambda: library)
    monkeypatch.setattr(driver, "_unstarted", lambda: library)
    monkeypatch.setattr(places, "_devices", {})
    return library


@pytest.fixture
def torch_cuda(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a build of torch for CUDA")
    return torch
