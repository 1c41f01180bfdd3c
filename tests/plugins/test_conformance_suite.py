import contextlib
import json

import numpy as np
import pytest

from lanewise import conformance, extend
from lanewise.cli.main import main
from lanewise.conformance import functions
from tests.math.math_checks import COMPLEX_BOUNDS, HARDWARE_BOUND, REAL_BOUNDS

SLICE = "numbers.*.int8", "functions.exponential.float32", "control.printing", "memory.bounds"
SLICE += "threads.votes", "threads.grid_barriers", "tiles.dot.float16"


@pytest.mark.parametrize("case", conformance.cases(), ids=str)
def test_a_gpu_conforms(case, gpu_place):
    case.run(gpu_place)


@pytest.mark.parametrize("case", conformance.cases(*SLICE), ids=str)
def test_a_simulated_chip_conforms(case):
    case.run("sim:gfx942")


def test_the_bounds_are_those_of_the_manual():
    def stated(function, bounds):
        return bounds[function.__name__.replace("arc", "a").replace("power", "pow")]

    real = functions.EXPONENTIAL | functions.LOGARITHMIC | functions.ALGEBRAIC
    real |= functions.CIRCULAR | functions.SPECIAL
    assert real == {each: stated(each, REAL_BOUNDS) for each in real}
    assert {each: stated(each, COMPLEX_BOUNDS) for each in functions.COMPLEX} == functions.COMPLEX
    assert set(functions.ON_GPUS.values()) == {HARDWARE_BOUND}


def rounds_the_wrong_way():
    right = extend.StrandEmitter.lowerings
    wrong = {**right, extend.core.FLOOR: right[extend.core.TRUNCATE]}
    return {"emitter": type("Emitter", (extend.StrandEmitter,), {"lowerings": wrong})}


def is_slightly_off():
    overlays = extend.Overlays()
    overlays.replace(np.exp2)(lambda x: np.exp2(x) * 1.0000005)
    return {"overlays": overlays}


def drops_barriers():
    def prepare(self, request):
        rewriter = extend.Rewriter()
        rewriter.handlers[extend.gpu.BARRIER] = lambda op: None
        changed = request._replace(module=rewriter.module(request.module))
        return extend.StrandBackend.prepare(self, changed)

    return {"prepare": prepare}


def hides_faults():
    class Device(extend.HostDevice):
        def launch(self, kernel, words, stream):
            with contextlib.suppress(extend.KernelError):
                super().launch(kernel, words, stream)

    return {"device": Device}


@pytest.mark.parametrize(
    ("fault", "case", "reason"),
    [
        (rounds_the_wrong_way, "numbers.floats.float32", "floor"),
        (is_slightly_off, "functions.exponential.float32", "exp2 (within 1 ulp) of"),
        (drops_barriers, "threads.barriers", "a row of 128 at"),
        (hides_faults, "control.assert_and_raise", "No KernelError"),
    ],
)
def test_a_broken_back_end_is_caught(fresh_registry, capsys, fault, case, reason):
    changes, target = fault(), extend.Target(fault.__name__, "acme", "broken")
    place = extend.Place(target.name, target, changes.pop("device", extend.HostDevice))
    backend = type("Broken", (extend.StrandBackend,), changes)(
        target.name, "1", extend.machine.host(), (16, 16), changes.get("overlays")
    )
    extend.register("broken", extend.Plugin([target], backend, [place]))
    assert main(["conform", place.name, case, "memory.empty_launches", "--json"]) == 1
    results = {each["case"]: each for each in json.loads(capsys.readouterr().out)["results"]}
    assert results["memory.empty_launches"]["ok"]
    assert results[case]["reason"].startswith("Mismatch")
    assert reason in results[case]["reason"]


def test_the_command(capsys):
    assert main(["conform", "cpu", "control.printing"]) == 0
    assert capsys.readouterr().out.endswith("1 of 1 cases pass on cpu.\n")
    assert main(["conform", "cpu", "threads.shuffles", "--list"]) == 0
    assert capsys.readouterr().out.split() == ["threads.shuffles.int32", "threads.shuffles.float64"]
    for arguments, complaint in ((["cpu", "thread"], "no case matches"), (["moon"], "not a place")):
        assert main(["conform", *arguments]) == 2
        assert complaint in capsys.readouterr().err
