"""Whatever is in a file that is linked, the result is a kernel or a CompileError."""

import errno
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from damage_kit import BINARY_FORMS, SOURCE, compiled_with, outcome
from linking_kit import build, new_file, tool, unary

import lanewise as lw
from lanewise.backends.nvidia import binaries

BOTH = {"accepted", "refused"}


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_headers(form):
    assert {outcome(form, seed, to_the_end=False) for seed in range(1000)} == BOTH


def test_ptx():
    assert {outcome("ptx", seed, to_the_end=False) for seed in range(80)} == BOTH


@pytest.mark.parametrize("form", ["cubin", "lto file", "sass fatbin", "ptx"])
def test_through_nvidia_s_tools(form):
    assert "refused" in {outcome(form, seed, to_the_end=True) for seed in range(4)}


@pytest.mark.parametrize(
    "text",
    [
        *("add.s64 %rd8, %rd8;", "mad.wide.s32 %rd8, %rd8;", "mov.b32 %99, 0;", "\udc80", "\0"),
        f".reg .b{'9' * 5000} wide;",
        *(flood * 50_000 for flood in ("/* ", '\\"', ":@a", "a::")),
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_ptx_that_misleads_a_pattern(text):
    good = build(SOURCE, "ptx", "sm_90a").text
    at = good.index("ld.param", good.index("gather("))
    with pytest.raises(lw.CompileError):
        assert not compiled_with(lw.PtxSource(good[:at] + text + good[at:])).binary


@pytest.mark.parametrize("in_a_fatbin", [False, True])
def test_an_alignment_that_the_linker_would_pad_to_for_good(in_a_fatbin):
    path = build(SOURCE, "cubin", "sm_90a")
    if in_a_fatbin:
        image, path = f"--image3=kind=elf,sm=90a,file={path}", new_file(".fatbin")
        tool("fatbinary", f"--create={path}", "-64", "--compress=false", image)
    assert binaries.inspect(path.read_bytes(), "the file").groups
    data = bytearray(path.read_bytes())
    start = data.index(b"\x7fELF")
    table, count = struct.unpack_from("<Q12xH", data, start + 40)
    struct.pack_into("<Q", data, start + table + 64 * count - 16, 2**32 - 1)
    with pytest.raises(lw.CompileError, match="damaged"):
        binaries.inspect(bytes(data), "the file")


def test_fatbins_inside_a_fatbin_s_code_are_not_read():
    outer = build(SOURCE, "sass fatbin", "sm_90a").read_bytes()
    nested = outer[:1000] + outer[:16] + outer[1016:]
    assert binaries.inspect(nested, "").groups == binaries.inspect(outer, "").groups


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_file_that_never_ends(tmp_path):
    os.mkfifo(pipe := tmp_path / "library.cubin")
    with pytest.raises(lw.CompileError, match="not a regular file"):
        compiled_with(pipe)


def test_a_full_disk_under_ptxas(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    compiled = compiled_with(lw.CudaSource(SOURCE.replace("x / 3", "x / 77")))
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(lw.CompileError, match=r"ptxas could not assemble.*No space left"):
        assert not compiled.binary


def test_registers_may_be_named_like_operands(run):
    text = """.version 8.0 .target sm_75 .address_size 64
    .visible .func (.param .b32 lw_returned) twice(.param .b32 lw_32) {
        .reg .f32 %0, %7;
        ld.param.f32 %7, [lw_32]; add.f32 %0, %7, %7; st.param.f32 [lw_returned], %0; ret;
    }"""
    values = np.arange(4, dtype=np.float32)
    if run(unary("twice", [lw.PtxSource(text)]), 4, values):
        assert values.tolist() == [0, 2, 4, 6]
