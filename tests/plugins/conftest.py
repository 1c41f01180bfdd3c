import sys

import pytest

from lanewise.runtime import places
from lanewise.targets import registry


@pytest.fixture
def fresh_registry(monkeypatch):
    """Nothing has been scanned yet, and what the test adds is forgotten after it."""
    monkeypatch.setattr(registry, "_scanned", None)
    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(registry, "_registered", [])
    monkeypatch.setattr(places, "_devices", dict(places._devices))


@pytest.fixture
def install(fresh_registry, tmp_path, monkeypatch):
    """Makes a package of one module, as pip would leave it, whose entry point is its PLUGIN."""
    names = []

    def install(name, source):
        names.append(name)
        monkeypatch.delitem(sys.modules, name, raising=False)
        (tmp_path / f"{name}.py").write_text(f"from lanewise.extend import *\n{source}")
        (info := tmp_path / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[lanewise.backends]\n{name} = {name}:PLUGIN\n")
        monkeypatch.syspath_prepend(tmp_path)

    yield install
    for name in names:
        sys.modules.pop(name, None)
