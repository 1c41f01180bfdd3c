import pytest

from lanewise.kernels.tuning import contest


@pytest.fixture(autouse=True)
def nothing_remembered(monkeypatch, tmp_path):
    """Each test has its own winners, while compiled code is still shared."""
    from lanewise.compiler.cache import cached
    from lanewise.kernels.tuning import search

    monkeypatch.setattr(search, "cached", lambda key, build: cached((tmp_path, key), build))
    monkeypatch.setattr(contest, "_MOST_RUNS", 4)
    monkeypatch.delenv("LANEWISE_PROGRESS", raising=False)
