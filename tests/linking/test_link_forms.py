"""Every form of input, alone and mixed, and what is kept of whole-program compilation."""

import ctypes
import os
import subprocess
import sys

import numpy as np
import pytest
from linking_kit import (
    FLOATS,
    MACHINE_CODE,
    WHOLE_PROGRAM,
    applying,
    build,
    library,
    ptxas_log,
    sass,
    unary,
)

import lanewise as lw
from lanewise import gpu, nvgpu

AFFINE = 'extern "C" __device__ float affine(float x) { return 2 * x + 1; }'
OUTER = """extern "C" __device__ float affine(float);
extern "C" __device__ float outer(float x) { return affine(x) + 10; }"""
MIXED = ["source", "lto", "cubin"]


def check(run, kernel, function):
    values = np.arange(8, dtype=np.float32)
    if run(kernel, 8, values):
        np.testing.assert_array_equal(values, function(np.arange(8)))


@pytest.mark.parametrize("form", WHOLE_PROGRAM + MACHINE_CODE)
def test_each_form(run, form):
    check(run, unary("affine", [library(AFFINE, form)]), lambda x: 2 * x + 1)


@pytest.mark.parametrize("callee", MIXED)
@pytest.mark.parametrize("caller", MIXED)
@pytest.mark.parametrize("directly_too", [False, True])
def test_inputs_call_each_other(run, caller, callee, directly_too):
    link = [library(OUTER, caller), library(AFFINE, callee)]
    outer, affine = (lw.extern(n, lw.float32, [lw.float32], link) for n in ("outer", "affine"))
    if directly_too:
        check(run, applying(lambda x: outer(x) + affine(x)), lambda x: 4 * x + 12)
    else:
        check(run, applying(outer), lambda x: 2 * x + 11)


@pytest.mark.parametrize("target", ["sm_75", "sm_90a", "sm_100f", "sm_120"])
@pytest.mark.parametrize("caller", ["source", "lto"])
@pytest.mark.parametrize("callee", ["source", "lto"])
def test_small_functions_are_inlined_with_what_they_call(caller, callee, target):
    link = [library(OUTER, caller), library(AFFINE, callee)]
    outer = lw.extern("outer", lw.float32, [lw.float32], link)
    code = sass(lw.compile(applying(lambda x: outer(outer(x))), FLOATS, target=target))
    assert "FFMA" in code
    assert "CALL" not in code


@pytest.mark.parametrize("form", ["source", "ptx", "lto"])
def test_setmaxnreg_and_wgmma_survive(form):
    text = """extern "C" __device__ __noinline__ float third(float x) { return x / 3; }
    extern "C" __device__ float multiply(unsigned long long a) {
        float d[4] = {};
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        #pragma unroll
        for (int k = 0; k < 2; k++) asm volatile(
            "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1,1,1,0,0;"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a));
        asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
            : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
        return third(d[0] + d[1] + d[2] + d[3]);
    }"""
    multiply = lw.extern("multiply", lw.float32, [lw.uint64], [library(text, form)], block=128)

    @lw.kernel
    def kernel(out, descriptor):
        nvgpu.asm("setmaxnreg.dec.sync.aligned.u32 24;")
        nvgpu.asm("setmaxnreg.inc.sync.aligned.u32 64;")
        out[gpu.thread_id(0)] = multiply(descriptor)

    compiled = lw.compile(kernel, FLOATS, lw.uint64, target="sm_90a")
    assert "Potential Performance Loss" not in ptxas_log(compiled)
    assert "USETMAXREG" in sass(compiled)
    assert "HGMMA" in sass(compiled)


@pytest.mark.parametrize("form", ["source", "lto", "cubin"])
def test_recursion_tables_and_function_pointers(run, form):
    text = """__constant__ int offsets[2] = {100, 200};
    __device__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    static __device__ int negated(int n) { return -n; }
    __device__ int (*choices[2])(int) = {fibonacci, negated};
    extern "C" __device__ float pick(float x) {
        int n = x;
        return choices[n & 1](n) + offsets[n & 1];
    }"""
    check(
        run, unary("pick", library(text, form)), lambda _: [100, 199, 101, 197, 103, 195, 108, 193]
    )


@pytest.mark.parametrize("form", ["source", "lto", "cubin"])
def test_printf(run, form, capfd):
    text = 'extern "C" __device__ float show(float x) { printf("{got %d;}\\n", (int)x); return x; }'
    if run(unary("show", library(text, form)), 1, np.full(1, 42, np.float32)):
        lw.synchronize()
        ctypes.CDLL(None).fflush(None)
        assert "{got 42;}" in capfd.readouterr().out


def test_the_usual_c_headers(run):
    names = "math.h stdio.h stdint.h cassert limits.h cuda_fp16.h cuda_runtime.h".split()
    text = "".join(f"#include <{name}>\n" for name in names)
    text += """extern "C" __device__ float f(float x) {
        assert(x < INT_MAX);
        return fabsf(-x) + (uint8_t)INT_MAX;
    }"""
    check(run, unary("f", lw.CudaSource(text)), lambda x: x + 255)


def test_private_names_do_not_clash(run):
    def adding(name, amount):
        return f""".version 8.0 .target sm_75 .address_size 64
        .global .f32 amount = {amount};
        .visible .func (.param .b32 out) {name}(.param .b32 in) {{
            .reg .f32 a, b; ld.param.f32 a, [in]; ld.global.f32 b, [amount];
            add.f32 a, a, b; st.param.f32 [out], a; ret;
        }}"""

    first, second = (
        lw.extern(name, lw.float32, [lw.float32], lw.PtxSource(adding(name, amount)))
        for name, amount in (("first", 1.0), ("second", 20.0))
    )
    check(run, applying(lambda x: first(second(x))), lambda x: x + 21)


@pytest.mark.parametrize("form", MIXED)
def test_a_function_may_have_the_name_of_the_kernel(run, form):
    text = 'extern "C" __device__ float apply(float x) { return x < 2 ? 1 : x * apply(x - 1); }'
    check(run, unary("apply", library(text, form)), lambda x: np.cumprod(np.maximum(x, 1)))


def test_static_shared_memory_is_one_array_however_often_it_is_inlined(run):
    text = """extern "C" __device__ float swap(float x) {
        __shared__ float kept[1024];
        float before = kept[threadIdx.x];
        kept[threadIdx.x] = x;
        return before;
    }"""
    swap = lw.extern("swap", lw.float32, [lw.float32], lw.CudaSource(text))

    def last_but_one(x):
        before = x
        for k in range(4):
            before = swap(x + k)
        return before

    compiled = lw.compile(applying(last_but_one), FLOATS, target="sm_90")
    assert compiled.resources.shared_bytes == 4096
    assert "CALL" not in sass(compiled)
    check(run, applying(last_but_one), lambda x: x + 2)


@pytest.mark.parametrize("option", ["-lineinfo", "-G"])
def test_debugging_options(run, option):
    check(run, unary("affine", lw.CudaSource(AFFINE, options=[option])), lambda x: 2 * x + 1)


def test_files_from_windows_in_an_awkward_folder(run, tmp_path):
    folder = tmp_path / "mes données 数"
    (folder / "more").mkdir(parents=True)
    files = {
        "a b.cu": '#include "é.h"\n' + AFFINE.replace("2 *", "FACTOR *"),
        "é.h": '// é\n#include "more/factor.h"\n',
        "more/factor.h": "#define FACTOR \\\n 5\n",
        "a.ptx": build(OUTER, "ptx", "sm_75").text,
    }
    for name, text in files.items():
        (folder / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    check(run, unary("outer", [folder / "a b.cu", str(folder / "a.ptx")]), lambda x: 5 * x + 11)


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("#include <factor.h>", lambda folder: {"include": [folder]}),
        ("#include <factor.h>", lambda folder: {"options": [f"-I{folder}"]}),
        ("#include <factor.h>", lambda folder: {"options": ["-I", folder]}),
        ("#define NAME <factor.h>\n#include NAME", lambda folder: {"include": folder}),
        ("", lambda folder: {"options": [f"--pre-include={folder}/factor.h"]}),
    ],
)
def test_every_way_to_a_header_is_in_the_cache_key(tmp_path, line, keywords):
    text = f"{line}\n{AFFINE.replace('2 *', 'FACTOR *')}"
    for factor, bits in ((3, "0f40400000"), (5, "0f40A00000")):
        (tmp_path / "factor.h").write_text(f"#define FACTOR {factor}\n")
        kernel = unary("affine", lw.CudaSource(text, **keywords(tmp_path)))
        assert bits in lw.compile(kernel, FLOATS, target="sm_80").asm


SCRIPT = """
import numpy as np, lanewise as lw
scaled = lw.extern("scaled", lw.float32, [lw.float32], link=["scaled.cu"])

@lw.kernel
def kernel(values):
    values[0] = scaled(values[0])

values = np.ones(1, np.float32)
if "cuda" in lw.available_places():
    kernel.on("cuda")[1, 1](values)
else:
    literal = lw.compile(kernel, values, target="sm_80").asm.split(", 0f")[1][:8]
    values = np.frombuffer(bytes.fromhex(literal), ">f4")
print(int(values[0]), lw.cache_info().compiled)
"""


def test_a_new_process_sees_edits_and_otherwise_compiles_nothing(tmp_path):
    def outcome(name="script.py", text=SCRIPT):
        (tmp_path / name).write_text(text)
        environment = os.environ | {"LANEWISE_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output(
            [sys.executable, "script.py"], cwd=tmp_path, env=environment
        )
        return tuple(map(int, output.split()))

    source = '#include "factor.h"\nextern "C" __device__ float scaled(float x) { return x * (%s); }'
    (tmp_path / "factor.h").write_text("#define FACTOR 3\n")
    (tmp_path / "scaled.cu").write_text(source % "FACTOR")
    assert outcome() == (3, 1)
    assert outcome() == (3, 0)
    assert outcome("factor.h", "#define FACTOR 5\n") == (5, 1)
    assert outcome("scaled.cu", source % "FACTOR + 2") == (7, 1)
