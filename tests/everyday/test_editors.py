import inspect
import pathlib

import pytest

import lanewise as lw
from lanewise import amdgpu, gpu, nvgpu, random, tile

MODULES = gpu, tile, nvgpu, amdgpu, random


def test_the_package_says_that_it_is_typed():
    assert (pathlib.Path(lw.__file__).parent / "py.typed").exists()


@pytest.mark.parametrize("module", MODULES)
def test_each_name_has_a_docstring_and_names_its_parameters(module):
    for name in module.__all__:
        function = getattr(module, name)
        assert function.__doc__, name
        assert "*items" not in str(inspect.signature(function)), name


def test_an_editor_reads_the_same_without_running_anything(tmp_path, monkeypatch):
    jedi = pytest.importorskip("jedi")
    monkeypatch.setattr(jedi.settings, "cache_directory", str(tmp_path))
    names = [(module, name) for module in MODULES for name in module.__all__]
    calls = [f"{module.__name__.partition('.')[2]}.{name}()" for module, name in names]
    script = jedi.Script(
        "\n".join(["from lanewise import amdgpu, gpu, nvgpu, random, tile", *calls]),
        project=jedi.Project(tmp_path, added_sys_path=[pathlib.Path(lw.__file__).parents[1]]),
        environment=jedi.InterpreterEnvironment(),
    )
    for line, ((module, name), call) in enumerate(zip(names, calls, strict=True), 2):
        function, seen = getattr(module, name), script.get_signatures(line, len(call) - 1)
        wanted = list(inspect.signature(function).parameters)
        assert wanted in ([each.name for each in form.params] for form in seen), call
        assert script.help(line, len(call) - 3)[0].docstring(raw=True) == inspect.getdoc(function)
