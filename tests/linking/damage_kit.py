"""Damages the files that users link, and compiles with them.

For a longer run than the tests make: python tests/linking/damage_kit.py FORM FIRST_SEED COUNT
"""

import random
import re
import struct
import sys
from collections import Counter

from linking_kit import FLOATS, build, new_file

import lanewise as lw
from lanewise import gpu
from lanewise.backends.nvidia import binaries

SOURCE = """struct Pair { short low; char high; };
__constant__ float weights[2][2] = {{1, 2}, {3, 4}};
__device__ __noinline__ float third(float x) { return x / 3; }
extern "C" __device__ float gather(float* row, int count, float start) {
    for (int k = 0; k < count; k += 2) start += row[k * count] * weights[k & 1][count & 1];
    row[count > 2 ? 1 : count] = start;
    return third(start);
}"""
BINARY_FORMS = ["cubin", "lto file", "sass fatbin", "ptx fatbin", "lto fatbin", "object", "archive"]
_EDGES = 0, 1, 47, 48, 0xFF, 0xFFFF, 2**31 - 1, 2**31, 2**32 - 1, 2**63, 2**64 - 48, 2**64 - 1
_TOKEN = re.compile(r"[\w$%]+|\s+|.", re.DOTALL)
_ODD_TOKENS = (
    *'{}()[];:,"\\=<>@!$%\0\u00e9\u0663\udc80',
    *("", "0", "3", "-1", "4294967296", "9" * 5000, "%0", "%99", "$0", "${", "%%", "/*", "//"),
    *("b0", "b4", "b128", "v4", "pred", "func", "entry", "param", "shared", "extern", "alias"),
    *("lw_done", "lw_in0_0", "gather", "ret", ".align 0", ".align 3", "[0]", "[99999999999]"),
)


def damaged_bytes(data, choose):
    """Most of the damage is to the headers, where the sizes and offsets are."""
    data = bytearray(data)
    starts = [found.start() for found in re.finditer(b"\x7fELF|\x50\xed\x55\xba|CN\x7f", data)]
    for _ in range(choose.randint(1, 3)):
        near = choose.choice(starts or [0]) + choose.randrange(100)
        at = near if choose.random() < 0.7 else choose.randrange(len(data) + 1)
        match choose.randrange(6):
            case 0:
                del data[at:]
            case 1:
                data[at:at] = data[choose.choice(starts or [0]) :][: choose.randrange(200)]
            case 2:
                data[at : at + 1] = choose.randbytes(1)
            case _:
                size = choose.choice((2, 4, 8))
                at -= at % size
                data[at : at + size] = struct.pack("<Q", choose.choice(_EDGES))[:size]
    return bytes(data)


def damaged_text(text, choose):
    tokens = _TOKEN.findall(re.sub(r"//.*", "", text))
    for _ in range(choose.randint(1, 3)):
        at, length = choose.randrange(len(tokens)), choose.choice((1, 1, 1, 3, 10))
        match choose.randrange(4):
            case 0:
                tokens[at : at + length] = [""]
            case 1:
                tokens[at] = choose.choice(tokens)
            case 2:
                tokens[at:at] = tokens[choose.randrange(len(tokens)) :][: 5 * length]
            case _:
                tokens[at] = choose.choice(_ODD_TOKENS)
    return "".join(tokens)


def damaged(form, seed):
    good, choose = build(SOURCE, form, "sm_90a"), random.Random(seed)
    if form == "ptx":
        return damaged_text(good.text, choose)
    return damaged_bytes(good.read_bytes(), choose)


def compiled_with(item):
    gather = lw.extern("gather", lw.float32, [lw.Pointer[lw.float32], lw.int32, lw.float32], [item])

    @lw.kernel
    def calls(values):
        row = gpu.shared(64, lw.float32)
        values[0] = gather(row, len(values), values[1])

    return lw.compile(calls, FLOATS, target="sm_90a")


def outcome(form, seed, *, to_the_end):
    """Any error but ours escapes. Only `to_the_end` are NVIDIA's tools given the input."""
    data = damaged(form, seed)
    try:
        if form == "ptx":
            compiled = compiled_with(lw.PtxSource(data))
            assert compiled.binary if to_the_end else compiled.asm
        elif to_the_end:
            assert compiled_with(new_file(".bin", data)).binary
        else:
            assert binaries.inspect(data, "the file").groups
    except lw.CompileError:
        return "refused"
    return "accepted"


if __name__ == "__main__":
    form, first, count = sys.argv[1], *map(int, sys.argv[2:])
    print(Counter(outcome(form, seed, to_the_end=True) for seed in range(first, first + count)))
