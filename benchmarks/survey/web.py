"""Exported WebAssembly, on arrays in its own memory, against plain JavaScript. Both run in node."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

from benchmarks.survey import shapes, threads, web_kernels
from benchmarks.survey.cases import Program, checker

KINDS = tuple(
    each for each in shapes.KINDS if each not in shapes.LAYOUTS
)  # JavaScript has no strides.
_FLOATS = ("float32", "float64")
_NUMBERS = (*_FLOATS, "int8", "uint8", "int16", "int32")
# Here `ours` is a name in `web_kernels`.
PROGRAMS = {
    **{
        name: each._replace(ours=each.ours.__name__, dtypes=_NUMBERS)
        for name, each in threads.KERNELS.items()
    },
    "row maxima, with a barrier": Program(
        shapes.matrix, "rc", "row_maxima", lambda x: x.amax(1), _NUMBERS
    ),
    "fused softmax": Program(shapes.matrix, "rc", "softmax", lambda x: x.softmax(1), _FLOATS),
    "fused column maxima": Program(
        shapes.matrix, "rc", "column_maxima", lambda x: x.amax(0), _NUMBERS
    ),
    "fused product": Program(shapes.product, "mk kn", "product", torch.mm, _FLOATS),
}


def _seconds(folder, job):
    command = ["node", Path(__file__).with_suffix(".mjs"), json.dumps(job)]
    return float(subprocess.check_output(command, cwd=folder.name))


def runs(case, program, given):
    """Each gives its own time, and leaves its result in a file."""
    folder, out = tempfile.TemporaryDirectory(), program.theirs(*given)
    arrays = dict(zip("xy", given, strict=False))
    for name, array in arrays.items():
        array.numpy().tofile(Path(folder.name, name))
    job = {"name": program.ours, "dtype": case.dtype, "result": out.shape}
    job["shapes"] = {name: array.shape for name, array in arrays.items()}
    if case.program.startswith("fused"):
        likes = [f"{name}={case.dtype}{list(array.shape)}" for name, array in arrays.items()]
    else:
        arrays["out"], blocks = out, {"grid": len(out), "block": web_kernels.BLOCK}
        likes = [f"{k}={case.dtype}[{', '.join(':' * each.ndim)}]" for k, each in arrays.items()]
        job["launch"] = {"over": out.shape[::-1]} if out.ndim == 2 else blocks
    source = f"{web_kernels.__file__}:{program.ours}"
    export = [sys.executable, "-m", "lanewise", "export", source, "--target", "wasm", "--like"]
    subprocess.run(
        [*export, ", ".join(likes), "-o", folder.name], check=True, stdout=subprocess.PIPE
    )
    sides = [partial(_seconds, folder, job | {"plain": plain}) for plain in (False, True)]
    for side in sides:
        side()
        result = torch.frombuffer(bytearray(Path(folder.name, "out").read_bytes()), dtype=out.dtype)
        checker(case, program, given)(result.view(out.shape))
    return {"": sides[0]}, {"JavaScript": sides[1]}
