"""Exported WebAssembly in node, called through its ES module, against plain JavaScript."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

from benchmarks import table, wasm_kernels

ROUNDS, BATCHES = 3, 7
SIDES = "copied", "resident", "plain"
SHAPES = {
    "saxpy": (1_000_000,),
    "stencil": (1000, 1000),
    "softmax": (1000, 1000),
    "matmul": (500, 500),
}
MOST_BYTES = 20_000


def _diffused(old, new):
    new, centre = new.copy(), old[1:-1, 1:-1]
    around = old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]
    new[1:-1, 1:-1] = centre + 0.2 * (around - 4 * centre)
    return new


REFERENCES = {
    "saxpy": lambda x, y: 2 * x + y,
    "stencil": _diffused,
    "softmax": lambda x, _: np.exp(x) / np.exp(x).sum(axis=1, keepdims=True),
    "matmul": np.matmul,
}


def _export(names, folder, *options):
    source = f"{wasm_kernels.__file__}:{','.join(names)}"
    command = [sys.executable, "-m", "lanewise", "export", source, "--target", "wasm", *options]
    subprocess.run([*command, "-o", folder], check=True, stdout=subprocess.DEVNULL)


def _times(folder):
    """For each workload: ours with copies, ours on arrays in its memory, and JavaScript's."""
    _export(SHAPES, folder, "--like", f"scores=float32{list(SHAPES['softmax'])}")
    generator = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        first, second = generator.standard_normal((2, *shape), np.float32)
        expected = REFERENCES[name](first.astype(np.float64), second.astype(np.float64))
        for part, array in {"first": first, "second": second, "expected": expected}.items():
            array.astype(np.float32).tofile(folder / f"{name}.{part}.f32")
    job = {"module": "wasm_kernels.js", "tile": wasm_kernels.TILE[:2], "shapes": SHAPES}

    def report(side):
        text = json.dumps({**job, "side": side, "batches": BATCHES})
        script = Path(__file__).with_suffix(".mjs")
        return json.loads(subprocess.check_output(["node", script, text], cwd=folder))

    reports = [report(side) for _ in range(ROUNDS) for side in SIDES]
    of_sides = [reports[k :: len(SIDES)] for k in range(len(SIDES))]
    return {name: [median(each[name] for each in own) for own in of_sides] for name in SHAPES}


def measure():
    if not shutil.which("node"):
        print("The section wasm needs node, and did not run.", file=sys.stderr)
        return
    with tempfile.TemporaryDirectory() as name:
        times = _times(Path(name, "all"))
        _export(["saxpy"], Path(name, "one"))
        size = Path(name, "one", "saxpy.wasm").stat().st_size
    for side, how, marks in ((0, "copies included", (1.5, 3)), (1, "arrays in its memory", ())):
        for name, each in times.items():
            title = f"wasm {name} {' x '.join(f'{n:,}' for n in SHAPES[name])}, {how}"
            yield table.comparison(title, each[side], "JavaScript", each[2])
        ours, theirs = (geometric_mean(each[k] for each in times.values()) for k in (side, 2))
        yield table.comparison(f"wasm, geometric mean, {how}", ours, "JavaScript", theirs, *marks)
    yield table.footprint("wasm module of saxpy, as exported", size, MOST_BYTES)
