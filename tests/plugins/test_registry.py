import importlib
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import pytest

import lanewise as lw
from lanewise import extend, gpu
from lanewise.cli.main import main


def package(name, *, place=None, before="", after="", backend=None, device="HostDevice"):
    backend = backend or 'StrandBackend("toy", "1", machine.host(), (16, 16))'
    return f"""{before}
TARGET = Target({name!r}, "acme", "a toy", frozenset({{"{name}_unit"}}))
PLUGIN = Plugin([TARGET], {backend}, [Place({place or name!r}, TARGET, {device})])
{after}"""


def flag(out):
    out[0] = 2 if gpu.has("toy_unit") else 1


def fill(out):
    out[0] = 7


def result(kernel):
    kernel.over(1)(out := np.zeros(1, np.int32))
    return out[0]


def test_every_name_of_a_package_is_known(install, monkeypatch):
    install("toy", package("toy"))
    kernel, toy = lw.kernel(flag), lw.target("toy")
    assert (result(kernel.on("toy")), result(kernel)) == (2, 1)
    monkeypatch.setenv("LANEWISE_PLACE", "toy")
    assert result(kernel) == 2
    assert lw.compile(flag, np.zeros(1), chip="toy").target is toy
    assert pickle.loads(pickle.dumps(toy)) is toy
    assert "toy" not in lw.available_places()
    with pytest.raises(lw.UnsupportedFeature, match=r"(?s)needs toy_unit.*available on toy\."):
        lw.compile(lw.kernel(fill, requires={"toy_unit"}), np.zeros(1), target="sm_90")
    with pytest.raises(lw.LaunchError, match='"wasm"; "toy"'):
        kernel.on("tyo")


@pytest.mark.parametrize("when", ["toy", "toy_unit", "acme"])
def test_overlays_take_its_names(install, when):
    install("toy", package("toy"))
    table = lw.Overlays()
    table.replace(abs, when=when)(lambda x: 5)

    @lw.kernel(overlays=table)
    def size(out):
        out[0] = abs(out[0] - 3)

    assert (result(size.on("toy")), result(size.on("cpu"))) == (5, 3)


@pytest.mark.parametrize("imported_first", [False, True])
def test_a_package_may_use_its_own_names_as_it_is_imported(install, imported_first):
    install("toy", package("toy", after="Overlays().replace(abs, when='toy_unit')"))
    if imported_first:
        importlib.import_module("toy")
    assert lw.target("toy").has("toy_unit")


def test_a_package_may_list_the_targets_before_it_has_declared_its_own(install):
    install("toy", package("toy", before="import lanewise; lanewise.available_places()"))
    importlib.import_module("toy")
    assert lw.target("toy").has("toy_unit")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import a_module_that_is_missing", "ModuleNotFoundError.*a_module_that_is_missing"),
        ("raise SystemExit('no licence')", "SystemExit: no licence"),
        ("PLUGIN = 3", "must be a lanewise.extend.Plugin, not 3"),
        ("", "no attribute 'PLUGIN'"),
        ("PLUGIN = Plugin(['bad'], 'x')", "targets= takes Target records"),
        (package("cpu", place="bad"), "declares the target 'cpu', and so does 'cpu'"),
        (package("bad", place="cuda"), "declares the place 'cuda', and so does 'nvidia'"),
    ],
)
def test_a_bad_package_is_set_aside(install, capsys, source, reason):
    install("bad", source)
    install("toy", package("toy"))
    pattern = f"(?s)The back end 'bad' was set aside.*{reason}"
    with pytest.raises(lw.CompileError, match=pattern):
        lw.target("bad")
    with pytest.raises(lw.LaunchError, match=pattern):
        lw.kernel(fill).on("bad")
    assert (lw.target("toy").vendor, lw.target("cpu").vendor) == ("acme", "cpu")
    assert main(["targets", "--json"]) == 0
    listing = json.loads(capsys.readouterr().out)
    assert "toy" in listing["targets"]
    assert len(listing["problems"]) == 1


def test_neither_of_two_packages_gets_a_name_that_both_claim(install):
    install("one", package("toy"))
    install("two", package("toy"))
    with pytest.raises(lw.CompileError, match=r"(?s)'one' was set aside.*'two' was set aside"):
        lw.target("toy")


def test_a_missing_compiler_or_device_matters_only_when_it_is_used(install):
    install("toy", package("toy", backend="'absent:BACKEND'", device="'absent:Device'"))
    assert result(lw.kernel(flag)) == 1
    with pytest.raises(lw.CompileError, match=r"(?s)back end of toy.*No module named 'absent'"):
        lw.compile(fill, np.zeros(1), target="toy")
    with pytest.raises(lw.LaunchError, match=r"(?s)behind 'toy'.*No module named 'absent'"):
        result(lw.kernel(fill).on("toy"))


def test_threads_share_one_scan(install, monkeypatch):
    install("toy", package("toy"))
    scans, scan = [], metadata.entry_points
    monkeypatch.setattr(metadata, "entry_points", lambda **k: scans.append(k) or scan(**k))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lw.target, ["toy"] * 32))) == 1
    assert scans == [{"group": "lanewise.backends"}]


def test_a_driver_finds_numbered_devices(fresh_registry):
    toy = extend.Target("toy", "acme", "a toy", frozenset({"toy_unit"}))

    class Two(extend.Driver):
        def count(self):
            return 2

        def open(self, ordinal):
            return extend.HostDevice(extend.Place(f"toy:{ordinal}", toy, None), None)

    backend = extend.StrandBackend("toy", "1", extend.machine.host(), (16, 16))
    extend.register("toy", extend.Plugin([toy], backend, [extend.NumberedPlace("toy", Two())]))
    assert lw.available_places()[-2:] == ["toy", "cpu"]
    assert result(lw.kernel(flag).on("toy:1")) == 2
    with pytest.raises(lw.CompileError, match="'again' cannot be registered"):
        extend.register("again", extend.Plugin([toy], backend))


def test_ordinary_use_scans_nothing_and_imports_no_other_back_end(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import sys
import numpy as np
import lanewise as lw
from lanewise.targets import registry

@lw.kernel
def fill(x):
    x[0] = lw.gpu.has("wgmma_f16") + 1

def back_ends():
    names = {name.split(".")[2] for name in sys.modules if name.startswith("lanewise.backends.")}
    return sorted(names & {"cpu", "nvidia", "amd", "sim", "wasm"})

print(back_ends())
for _ in range(3):
    fill.over(1)(np.zeros(1))
print(back_ends())
fill.on("sim:sm_80").over(1)(np.zeros(1))
print(back_ends(), registry._scanned)
""")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "['cpu']", "['cpu', 'nvidia', 'sim'] None"]
