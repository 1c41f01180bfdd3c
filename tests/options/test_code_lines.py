"""lineinfo gives the user's files and lines, and changes no instruction."""

import linecache
import os
import re
import shutil

import numpy as np
import pytest

import lanewise as lw
from examples.tiles import matmul
from lanewise import gpu
from tests.linking.linking_kit import library, new_file, tool, unary
from tests.options import code_kit
from tests.options.code_kit import FLOATS, HALVES, instructions, jit_options, line_of, sass, wave
from tests.runtime.launch_kit import add_one, fibonacci, fibonacci_of

GENERATE_LINE_INFO = 13  # In cuda.h.
TWICE = 'extern "C" __device__ float twice(float x) { return 2 * x; }'


def waves(x, out):
    i = gpu.global_id(0)
    height = wave(x[i])
    out[i] = height


def in_assembly(asm):
    """Each file's name and line that a .loc gives."""
    files = dict(re.findall(r'\.file\s+(\d+) (?:"[^"]*" )?"(.*)"', asm))
    places = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", asm)
    return {(os.path.basename(files[file]), int(line)) for file, line in places}


def in_cubin(compiled):
    text = tool("nvdisasm", "-g", "-c", new_file(".cubin", compiled.binary))
    return {(file, int(line)) for file, line in re.findall(r'File "(.*)", line ([1-9]\d*)', text)}


def at(function, text):
    return os.path.basename(function.__code__.co_filename), line_of(function, text)


def with_and_without(kernel, *arguments, target):
    pair = (kernel.with_options(lineinfo=each) for each in (True, False))
    return [lw.compile(each, *arguments, target=target) for each in pair]


@pytest.mark.parametrize("target", ["sm_90a", "gfx942", "cpu"])
def test_lines_are_the_users_alone(target):
    lined, plain = with_and_without(lw.kernel(waves), FLOATS, FLOATS, target=target)
    found = in_assembly(lined.asm)
    assert {at(waves, "x[i]"), at(waves, "out[i]"), at(wave, "sin")} <= found
    assert {file for file, _ in found} == {"test_code_lines.py", "code_kit.py"}
    assert instructions(lined.asm) == instructions(plain.asm)
    assert b".debug_line" in lined.binary and b".debug_line" not in plain.binary


@pytest.mark.skipif(not shutil.which("llvm-dwarfdump"), reason="needs llvm-dwarfdump")
def test_a_helper_is_inlined_at_its_call():
    compiled = lw.compile(lw.kernel(waves, lineinfo=True), FLOATS, FLOATS, target="gfx942")
    dump = tool("llvm-dwarfdump", new_file(".hsaco", compiled.binary))
    assert re.search(
        rf'(?s)inlined_subroutine[^)]*"wave".*?call_line\s+\({line_of(waves, "wave(")}\)', dump
    )


def test_the_cubin_has_the_lines_and_is_no_debug_build():
    lined, plain = with_and_without(lw.kernel(waves), FLOATS, FLOATS, target="sm_90a")
    wanted = (__file__, line_of(waves, "out[i]")), (code_kit.__file__, line_of(wave, "sin"))
    assert set(wanted) <= in_cubin(lined)
    assert sass(lined) == sass(plain) and "\n.target sm_90a\n" in lined.asm


def test_a_tile_kernel():
    lined, plain = with_and_without(matmul.matmul, *HALVES, target="sm_90a")
    function = matmul.matmul.function
    assert {at(function, "tile.dot"), at(function, "tile.store")} <= in_assembly(lined.asm)
    assert sass(lined) == sass(plain)


def softmax(x):
    top = x.max(1, keepdims=True)
    powers = np.exp(x - top)
    return powers / powers.sum(1, keepdims=True)


def test_a_fused_function():
    x = np.ones((64, 256), np.float32)
    lined, plain = (
        lw.fuse(softmax, lineinfo=each).explain(x, target="sm_90a").dispatches[0].compiled
        for each in (True, False)
    )
    assert in_assembly(lined.asm) == {at(softmax, text) for text in ("x.max", "np.exp", "return")}
    assert instructions(lined.asm) == instructions(plain.asm)


@pytest.mark.parametrize("target", ["sm_90a", "gfx942"])
def test_a_recursive_function(target):
    kernel = lw.kernel(fibonacci_of, lineinfo=True)
    compiled = lw.compile(kernel, lw.Array[lw.int32, 1], target=target)
    assert at(fibonacci, "return") in in_assembly(compiled.asm) and compiled.binary


@pytest.mark.parametrize("form", ["ptx", "cubin"])
def test_lines_survive_linking(form):
    def with_its_own_lines(target):
        text = library(TWICE, "ptx")(target).text.replace("ret;", ".loc 1 999 1\nret;")
        return lw.PtxSource(f'{text}\n.file 1 "other.cu"\n')

    kernel = unary("twice", [with_its_own_lines if form == "ptx" else library(TWICE, form)])
    found = in_cubin(lw.compile(kernel.with_options(lineinfo=True), FLOATS, target="sm_90a"))
    own = kernel.function.__code__.co_filename
    assert (own, line_of(kernel.function, "= function(")) in found
    assert {file for file, _ in found} == {own}


@pytest.mark.parametrize(
    ("name", "in_ptx"),
    [
        ("/a b/<cell 1>;{%s}.py", "/a b/<cell 1>;{%s}.py"),
        ("<stdin>", "<stdin>"),
        ('/a/"é"\n.py', "/a/%22%C3%A9%22%0A.py"),
        ("/a\\n/b.py", "/a\\n/b.py"),
    ],
)
def test_a_file_may_have_any_name(name, in_ptx, monkeypatch, place):
    text, scope = "def größe(x):\n    x[0] = 5\n", {}
    monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(True), name))
    exec(compile(text, name, "exec"), scope)
    kernel, x = lw.kernel(scope["größe"], lineinfo=True), np.zeros(1)
    assert in_cubin(lw.compile(kernel, x, target="sm_90a")) == {(in_ptx, 2)}
    assert os.path.basename(name).encode() in lw.compile(kernel, x, target="gfx942").binary
    kernel.on(place)[1, 1](x)
    assert x[0] == 5


def test_the_driver_is_told_to_keep_the_lines(fake):
    seen = jit_options(fake)
    for lineinfo in (False, True):
        lw.kernel(add_one, lineinfo=lineinfo).on("cuda")[1, 1](np.zeros(1))
    assert [each.get(GENERATE_LINE_INFO) for each in seen] == [None, 1]
