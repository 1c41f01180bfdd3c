"""What a compiled module is. None of this needs wasmtime."""

import json
import math
import shutil
import subprocess

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, tile
from lanewise.backends.wasm import encoding
from lanewise.language.primitives import multiply_high

INSPECT = """
const module = new WebAssembly.Module(require("fs").readFileSync(0));
const { exports } = new WebAssembly.Instance(module);
console.log(JSON.stringify([Object.keys(exports), exports.heap_base.value]));
"""


@lw.kernel
def saxpy(a, x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


@lw.kernel
def what_a_c_library_would_do(x, halves, words):
    i, own = gpu.global_id(0), gpu.local(300, x.dtype)
    own[:] = 0
    own[words[0] % 300] = round(x[i]) + gpu.fma(x[i], x[0], x[1]) + x[i] % x[0]
    gpu.barrier()
    halves[i] += np.fmin(own[i], math.exp(x[i])) + np.rint(np.fmax(x[i], 1))
    words[i] = multiply_high(words[i], words[0]) + words[i] // 7


@tile.kernel
def copy(x, y):
    tile.store(y, (0, 0), tile.load(x, (0, 0), (64, 64)))


def test_a_simple_module_is_small_and_has_vector_instructions():
    x = np.zeros(8, np.float32)
    compiled = lw.compile(saxpy, 2.0, x, x.copy(), target="wasm")
    assert compiled.binary.startswith(b"\0asm") and len(compiled.binary) < 20_000
    assert "f32x4.mul" in compiled.asm and "f64" not in compiled.asm


@pytest.mark.parametrize(
    "kernel, arguments",
    [
        (what_a_c_library_would_do, [np.zeros(9, kind) for kind in ("f8", "f2", "u8")]),
        (copy, [np.zeros((9, 9), np.uint8) for _ in range(2)]),
    ],
    ids=["threads", "tiles"],
)
def test_a_module_imports_nothing(kernel, arguments):
    binary = lw.compile(kernel, *arguments, target="wasm").binary
    assert encoding.IMPORT not in encoding.sections_of(binary)
    if not shutil.which("node"):
        pytest.skip("needs node")
    names, heap_base = json.loads(subprocess.check_output(["node", "-e", INSPECT], input=binary))
    assert names == ["run", "memory", "heap_base"] and heap_base % 65536 == 0


@pytest.mark.parametrize("value", [0, 63, 64, 127, 128, 624485, 2**31 - 1])
def test_numbers_read_back(value):
    assert encoding.Reader(encoding.number(value)).number() == value
    signed = encoding.constant(value)
    assert encoding.Reader(signed + encoding.END).constant() == value and not signed[-1] & 0x40
