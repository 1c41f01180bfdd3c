"""What crosses a call: numbers, vectors, structs and pointers."""

import dataclasses
import re
import typing

import ml_dtypes
import numpy as np
import pytest
from linking_kit import FLOATS, applying, build, library, sass

import lanewise as lw
from lanewise import gpu
from lanewise.language.c_types import layout_of

# The first two are inlined, and the last is really called.
FORMS = ["source", "lto", "cubin"]
NUMBERS = [
    ("bool", np.bool_, "!x", [True, False], [False, True]),
    ("signed char", np.int8, "x / 2", [-100, 7], [-50, 3]),
    ("unsigned char", np.uint8, "x / 2", [200, 7], [100, 3]),
    ("short", np.int16, "x / 2", [-30000, 7], [-15000, 3]),
    ("unsigned short", np.uint16, "x / 2", [60000, 7], [30000, 3]),
    ("int", np.int32, "x / 2", [-(2**30), 7], [-(2**29), 3]),
    ("unsigned", np.uint32, "x / 2", [2**31 + 2, 7], [2**30 + 1, 3]),
    ("long long", np.int64, "x / 2", [-(2**40) - 2, 7], [-(2**39) - 1, 3]),
    ("unsigned long long", np.uint64, "x / 2", [2**63 + 2, 7], [2**62 + 1, 3]),
    ("float", np.float32, "x / 2", [-1.5, 7], [-0.75, 3.5]),
    ("double", np.float64, "x / 2", [np.pi, 7], [np.pi / 2, 3.5]),
    ("__half", np.float16, "float(x) / 2", [-1.5, 7], [-0.75, 3.5]),
    ("__nv_bfloat16", ml_dtypes.bfloat16, "float(x) / 2", [-1.5, 7], [-0.75, 3.5]),
    ("float2", np.complex64, "{x.y, -x.x}", [1 + 2j, 3j], [2 - 1j, 3]),
    ("double2", np.complex128, "{x.y, -x.x}", [1 + 2j, 3j], [2 - 1j, 3]),
]
OF_NUMBERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n" + "\n".join(
    f'extern "C" __device__ {name} of_{dtype.__name__}({name} x) {{ return {result}; }}'
    for name, dtype, result, _, _ in NUMBERS
)


@pytest.mark.parametrize("form", FORMS)
def test_numbers(run, form):
    link = library(OF_NUMBERS, form)
    functions = tuple(lw.extern(f"of_{t.__name__}", t, [t], link) for _, t, *_ in NUMBERS)
    arrays = tuple(np.array(given, dtype) for _, dtype, _, given, _ in NUMBERS)

    @lw.kernel
    def kernel(arrays):
        i = gpu.thread_id(0)
        for function, array in zip(functions, arrays):  # noqa: B905
            array[i] = function(array[i])

    if run(kernel, 2, arrays):
        assert [array.tolist() for array in arrays] == [case[-1] for case in NUMBERS]


class Padded(typing.NamedTuple):
    a: lw.int8
    b: lw.float64
    c: lw.int16


@dataclasses.dataclass(frozen=True)
class Base:
    flag: np.bool_


@dataclasses.dataclass(frozen=True)
class Nested(Base):
    inner: Padded
    pair: "lw.Vector[lw.float32, 2]"
    last: lw.uint8


@dataclasses.dataclass(frozen=True)
class Aligned:
    alignment: typing.ClassVar[int] = 16
    a: lw.int32


RECORD = np.dtype([("tag", "u1"), ("shorts", "i2", (3,)), ("wide", "i8")], align=True)
BYTES = (lw.int8, lw.uint8, lw.int8)
STRUCTS = """
struct Padded { signed char a; double b; short c; };
struct Nested { bool flag; Padded inner; float2 pair; unsigned char last; };
struct alignas(16) Aligned { int a; };
struct Record { unsigned char tag; short shorts[3]; long long wide; };
struct Bytes { signed char a; unsigned char b; signed char c; };
struct Mixed { char a; float2 z; int* p; double2 w; };
"""
MIXED = (lw.int8, np.complex64, lw.Pointer[lw.int32], np.complex128)
ELEMENTS = {"char": "i1", "short": "i2", "float": "f4", "longlong": "i8", "double": "f8"}
LAYOUTS = [
    ("Padded", Padded, "a b c"),
    ("Nested", Nested, "flag inner pair last"),
    ("Aligned", Aligned, "a"),
    ("Record", RECORD, "tag shorts wide"),
    ("Bytes", BYTES, "a b c"),
    ("Mixed", MIXED, "a z p w"),
    *(
        (f"{name}{count}", lw.Vector[np.dtype(code), count], " ".join("xyzw"[:count]))
        for name, code in ELEMENTS.items()
        for count in (1, 2, 3, 4)
    ),
]


def test_layouts_are_those_of_nvrtc():
    lines, expected = [], []
    for name, spec, fields in LAYOUTS:
        layout = layout_of(spec)
        lines += [f"sizeof({name})", f"alignof({name})"]
        lines += [f"(char*)&(({name}*)0)->{field} - (char*)0" for field in fields.split()]
        expected += [layout.size, layout.alignment, *(offset for offset, _ in layout.fields)]
    body = "".join(f'asm volatile("// fact %0" :: "n"({line}));\n' for line in lines)
    ptx = build(f"{STRUCTS}__global__ void facts() {{ {body} }}", "ptx", "sm_80").text
    assert list(map(int, re.findall(r"// fact (\d+)", ptx))) == expected


OF_STRUCTS = (
    STRUCTS
    + """extern "C" {
__device__ Nested of_nested(Nested n) {
    return {!n.flag, {(signed char)(n.inner.a - 1), n.inner.b * 2, (short)(n.inner.c - 3)},
            {n.pair.y, n.pair.x}, (unsigned char)(n.last + 1)};
}
__device__ Record of_record(Record r, int k) { r.shorts[k] -= r.tag; r.wide <<= 33; return r; }
__device__ Bytes of_bytes(Bytes b) { return {b.c, (unsigned char)(b.b + 1), b.a}; }
__device__ float4 of_vectors(short3 s, Aligned a) { return make_float4(s.x, s.y, s.z, a.a); }
}"""
)


@pytest.mark.parametrize("form", FORMS)
def test_structs_by_value_and_returned(run, form):
    link = library(OF_STRUCTS, form)
    of_nested = lw.extern("of_nested", Nested, [Nested], link)
    of_record = lw.extern("of_record", RECORD, [RECORD, lw.int32], link)
    of_bytes = lw.extern("of_bytes", BYTES, [BYTES], link)
    parameters = [lw.Vector[lw.int16, 3], Aligned]
    of_vectors = lw.extern("of_vectors", lw.Vector[lw.float32, 4], parameters, link)

    @lw.kernel
    def kernel(out, one):
        n = of_nested(Nested(one > 1, Padded(-one, 1.25, -300 * one), (2.0, one), 200))
        r = of_record((5, (-1, -2 * one, 3), -one), one)
        results = (
            *(n.flag, n.inner.a, n.inner.b, n.inner.c, n.pair[0], n.pair[1], n.last),
            *(r.tag, *r.shorts, r.wide),
            *of_bytes((-one, 254, -7)),
            *of_vectors((-one, 2, -3), Aligned(9 * one)),
        )
        for k, result in enumerate(results):
            out[k] = result

    out = np.zeros(19)
    if run(kernel, 1, out, 1):
        assert out[:7].tolist() == [1, -2, 2.5, -303, 1, 2, 201]
        assert out[7:].tolist() == [5, -1, -7, 3, -(2**33), -7, 255, -1, -1, 2, -3, 9]


@pytest.mark.parametrize(
    "spec",
    [int, str, (), np.dtype([("a", "u1"), ("b", "f8")]), np.dtype([("a b", "f4"), ("c", "O")])],
    ids=str,
)
def test_types_that_c_does_not_have(spec):
    with pytest.raises(lw.CompileError):
        lw.extern("f", spec, [])


OF_POINTERS = """extern "C" {
__device__ void add(float* to, const float* from, int n) { while (n--) to[n] += from[n]; }
__device__ float* next(float* p) { return p + 1; }
__device__ int is_null(const void* p) { return !p; }
}"""


def adding(form="source"):
    parameters = [lw.Pointer[lw.float32], lw.ConstPointer[lw.float32], lw.int32]
    return lw.extern("add", None, parameters, build(OF_POINTERS, form, "sm_75"))


@pytest.mark.parametrize("form", FORMS)
def test_pointers_to_each_memory(run, form):
    link, floats = library(OF_POINTERS, form), lw.Pointer[lw.float32]
    add = lw.extern("add", None, [floats, lw.ConstPointer[lw.float32], lw.int32], link)
    following = lw.extern("next", floats, [floats], link)
    is_null = lw.extern("is_null", lw.int32, [lw.ConstPointer[None]], link)

    @lw.kernel
    def kernel(out, rows):
        i = gpu.thread_id(0)
        local, shared = gpu.local(4, lw.float32), gpu.shared((2, 4), lw.float32)
        for k in range(4):
            local[k], shared[i, k] = 10, 100
        add(local, rows[i], 4)
        add(shared[i], local, 4)
        gpu.barrier()
        add(out[i], shared[1 - i], 4)
        following(out[i])[0] += lw.float32(1000 * is_null(None) + 5 * is_null(local))

    out, rows = np.zeros((2, 4), np.float32), np.arange(8, dtype=np.float32).reshape(2, 4)
    rows.flags.writeable = False
    if run(kernel, 2, out, rows):
        np.testing.assert_array_equal(out, rows[::-1] + np.array([110, 1110, 110, 110]))


@pytest.mark.parametrize("form", ["source", "lto"])
@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
def test_inlined_functions_access_each_memory_directly(form, target):
    text = 'extern "C" __device__ void f(float* p, const float* q, int k) { p[0] += p[1] * q[k]; }'
    floats = lw.Pointer[lw.float32]
    f = lw.extern("f", None, [floats, floats, lw.int32], library(text, form))

    def kernel(values):
        i, local, shared = gpu.thread_id(0), gpu.local(2, lw.float32), gpu.shared(64, lw.float32)
        local[0], local[1], shared[i] = values[0], values[1], values[2]
        gpu.barrier()
        f(local, shared, i)
        f(values, local, 0)

    code = sass(lw.compile(kernel, FLOATS, target=target))
    assert "LDS" in code
    assert not re.search(r"\s(LD|ST|LDL|STL)[. ]", code)


def test_pointers_that_move_between_memories(run):
    text = """extern "C" __device__ void f(float* p, float* q, int n) {
        float *either = n & 1 ? p : q, **stored = (float**)q + 1;
        *stored = p + 2;
        atomicAdd(p + 3, 7.0f);
        either[1] += 10;
        (*(float* volatile*)stored)[0] += 100;
        for (float* at = p; at != p + 1 + n; at++) *at += 1;
    }"""
    floats = lw.Pointer[lw.float32]
    f = lw.extern("f", None, [floats, floats, lw.int32], lw.CudaSource(text))

    @lw.kernel
    def kernel(out):
        i, shared = gpu.thread_id(0), gpu.shared((2, 4), lw.float32)
        shared[i, 1] = 0
        f(out[i], shared[i], i)
        out[i, 0] += 2 * shared[i, 1]

    out = np.zeros((2, 4), np.float32)
    if run(kernel, 2, out):
        assert out.tolist() == [[21, 0, 100, 7], [1, 11, 100, 7]]


@pytest.mark.parametrize(
    ("view", "words"),
    [
        (lambda array: array[::2], "strided"),
        (lambda array: array[::-1], "strided"),
        (lambda array: array.reshape(4, 4).T, "strided"),
        (lambda array: array.view(np.int32), "pointer to float32"),
    ],
)
def test_arrays_that_are_not_such_pointers(view, words):
    add, values = adding(), np.zeros(16, np.float32)
    with pytest.raises(lw.CompileError, match=words):
        lw.compile(lambda a, b: add(a, b, 1), values, view(values), target="sm_80")


def test_gaps_between_rows_and_read_only_arrays_are_refused(run):
    add, values = adding(), np.zeros((4, 4), np.float32)

    @lw.kernel
    def kernel(to, source, width):
        add(to, source[:, :width], 1)

    if not run(kernel, 1, values.copy(), values, 4):
        return
    with pytest.raises(lw.KernelError, match="strides"):
        run(kernel, 1, values.copy(), values, 2)
    values.flags.writeable = False
    with pytest.raises((lw.LaunchError, lw.CompileError), match="read-only"):
        run(kernel, 1, values, values.copy(), 4)


REVERSE = """extern "C" __device__ float reverse(float x) {
    extern __shared__ float scratch[];
    scratch[threadIdx.x] = x;
    __syncthreads();
    return scratch[63 - threadIdx.x];
}"""


def reversing(form="source"):
    link = library(REVERSE, form)
    return lw.extern("reverse", lw.float32, [lw.float32], link, shared_bytes=256, block=64)


@pytest.mark.parametrize("form", FORMS)
def test_declared_shared_memory_is_apart_from_the_kernels_own(run, form):
    reverse = reversing(form)

    @lw.kernel
    def kernel(values):
        i = gpu.thread_id(0)
        fixed, dynamic = gpu.shared(64, lw.float32), gpu.dynamic_shared(lw.float32)
        fixed[i], dynamic[i] = 100, 1000
        values[i] = reverse(values[i]) + fixed[63 - i] + dynamic[63 - i]

    values = np.arange(64, dtype=np.float32)
    if run(kernel, 64, values, shared_bytes=256):
        np.testing.assert_array_equal(values, 1163 - np.arange(64))


def test_too_much_declared_shared_memory():
    link = lw.CudaSource(REVERSE)
    greedy = lw.extern("reverse", lw.float32, [lw.float32], link, shared_bytes=lambda _: 10**6)
    with pytest.raises(lw.CompileError, match="linked code"):
        lw.compile(applying(greedy), FLOATS, target="sm_90")


def test_another_block_shape_is_refused(cuda):
    kernel, values = applying(reversing()).on(cuda), np.arange(64, dtype=np.float32)
    for _ in range(3):
        kernel[1, 64](values)
    np.testing.assert_array_equal(values, np.arange(64)[::-1])
    with pytest.raises(lw.LaunchError, match="64"):
        kernel[1, 32](values)
