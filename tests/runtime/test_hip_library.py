"""The HIP binding, against the real header and library: those of ROCm, or libamdhip64-dev."""

import copy
import ctypes
import inspect
import os
import re
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
from launch_kit import add_one, fibonacci_of, fresh, run_script, store_at, wait_for_grid

import lanewise as lw
from lanewise import cuda
from lanewise.backends.amd import device, driver, hip_library
from lanewise.backends.gpu.drivers import Numbers
from lanewise.runtime import places
from tests.machine import GPUS
from tests.runtime.fake_driver import DeviceArray

INCLUDE = "#include <hip/hip_runtime_api.h>\n"
SOURCE = inspect.getsource(driver) + inspect.getsource(device)
USED = set(re.findall(r'(?:"|library(?:\(\))?\.)(hip[A-Z]\w+)', SOURCE))
# What ROCm 5.2, which Debian 12 has, lacks. The parameters are those of ROCm 6.
NEWER = {
    "hipDeviceSetLimit": "enum hipLimit_t limit, size_t value",
    "hipGetDevicePropertiesR0600": "hipDeviceProp_t* prop, int deviceId",
    "hipModuleLaunchCooperativeKernel": "hipFunction_t f, "
    + "unsigned int size, " * 7
    + "hipStream_t stream, void** kernelParams",
}
CONSTANTS = {
    "hipErrorNotReady": Numbers.NOT_READY,
    "hipErrorIllegalAddress": Numbers.CRASHES[0],
    "hipErrorLaunchFailure": Numbers.CRASHES[-1],
    "hipErrorOutOfMemory": Numbers.OUT_OF_MEMORY,
    "hipMemAttachGlobal": Numbers.ATTACH_GLOBAL,
    "hipMemAttachHost": Numbers.ATTACH_HOST,
    "hipHostRegisterPortable | hipHostRegisterMapped": Numbers.PORTABLE_AND_MAPPED,
    "hipErrorNoDevice": driver.NO_DEVICE,
    "hipErrorInvalidDevice": driver.INVALID_DEVICE,
    "HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK": Numbers.MOST_THREADS,
    "HIP_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES": Numbers.STATIC_SHARED,
    "HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES": Numbers.LOCAL_BYTES,
    "HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL": Numbers.ORDINAL,
    "hipStreamCaptureModeRelaxed": Numbers.RELAXED_CAPTURE,
    "hipStreamCaptureStatusNone": 0,
    "hipHostMallocPortable | hipHostMallocMapped": Numbers.PORTABLE_AND_MAPPED,
    "hipHostMallocCoherent": driver.DRIVER.coherent_memory,
    "hipStreamNonBlocking": Numbers.NON_BLOCKING,
    "hipStreamPerThread": device.PER_THREAD_STREAM,
    "hipEventDisableTiming": Numbers.NO_TIMING,
    "hipDeviceAttributeCooperativeLaunch": device.COOPERATIVE,
    "hipDeviceAttributeMultiprocessorCount": device.PROCESSORS,
    "hipDeviceAttributeMaxSharedMemoryPerBlock": device.SHARED_BYTES,
    "HIP_VERSION_MAJOR - HIP_VERSION / 10000000": 0,
}
INTEGER, POINTER, FLOAT = 1, 5, 8  # What GCC's __builtin_classify_type gives.


def gcc(text, *options):
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")
    command = ["gcc", "-w", "-D__HIP_PLATFORM_AMD__", f"-I{rocm}/include", *options, "-xc", "-"]
    return subprocess.run(command, input=INCLUDE + text, capture_output=True, text=True)


@pytest.fixture(scope="module")
def header():
    if not shutil.which("gcc") or (result := gcc("", "-E", "-P")).returncode:
        pytest.skip("needs gcc and HIP's header")
    return result.stdout


@pytest.fixture
def evaluate(header, tmp_path):
    def values_of(expressions):
        lines = "".join(f'printf("%lld ", (long long)({each}));\n' for each in expressions)
        built = gcc(f"#include <stdio.h>\nint main() {{ {lines} }}", "-o", tmp_path / "values")
        assert not built.returncode, built.stderr
        printed = subprocess.check_output(tmp_path / "values").split()
        return dict(zip(expressions, map(int, printed), strict=True))

    return values_of


@pytest.fixture
def library():
    return hip_library.load() or pytest.skip("needs HIP's library")


def parameter_types(header, name):
    declared = re.search(rf"\b{name}(?:R0600)?\s*\(([^)]*)\)", header)
    listed = declared[1] if declared else NEWER[name]
    return [re.sub(r"\w+\s*$", "", each) for each in listed.split(",") if each not in ("void", "")]


def test_every_constant(header, evaluate):
    stack = {"hipLimitStackSize": Numbers.STACK_LIMIT} if "hipLimitStackSize" in header else {}
    assert evaluate(list(CONSTANTS | stack)) == CONSTANTS | stack


def test_every_function_is_exported(library):
    assert len(USED) > len(driver.DRIVER.functions)
    assert {name for name in USED if not hasattr(library, name)} <= NEWER.keys()


class Spy:
    """Notes what Python passes to each function of a library."""

    def __init__(self, library):
        self.library, self.calls = library, []

    def __getattr__(self, name):
        function = getattr(self.library, name)
        return lambda *arguments: self.calls.append((name, arguments)) or function(*arguments)


def use_everything(fake_hip):
    x = np.zeros(8, np.int64)
    for function in (fibonacci_of, wait_for_grid):
        fresh(function).on("hip:1")[1, 1](x)
    fake_hip.missing = {"hipGetDevicePropertiesR0600"}
    del fake_hip.hipGetDevicePropertiesR0600
    fresh(store_at).on("hip")[1, 1](x, x)
    borrowed = types.SimpleNamespace(__cuda_array_interface__=x.__array_interface__ | {"stream": 2})
    fresh(add_one)[1, 1, 1 << 30](borrowed)
    gpu = places.device("hip")
    gpu.copy_within(x.ctypes.data, x.ctypes.data, 8, 0)
    gpu.time_runs(list, list, lambda *_: None, 1, 0)
    gpu.captured(lambda stream: None)(0)
    lw.synchronize()
    fake_hip.on_launch = lambda launch: 1
    with pytest.raises(lw.LaunchError):
        fresh(add_one)[1, 1](DeviceArray(x))


def use_the_host_functions(monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "hip")
    stream, event, array = cuda.stream(), cuda.event(), cuda.device_array(8)
    stream.add_callback(print)
    event.record(stream)
    event.synchronize()
    array[:] = 0
    with cuda.profiling(), cuda.pinned(np.zeros(8)), copy.copy(array.get_ipc_handle()):
        cuda.pinned_array(8), cuda.managed_array(8), cuda.get_current_device().uuid
    cuda.current_context().close_stream(cuda.current_context().open_stream())
    cuda.current_context().reset()


def test_every_call_suits_its_declaration(header, evaluate, fake_hip, monkeypatch):
    spy = Spy(fake_hip)
    monkeypatch.setattr(hip_library, "load", lambda: spy)
    use_everything(fake_hip)
    use_the_host_functions(monkeypatch)
    declared = {name: parameter_types(header, name) for name, _ in spy.calls}
    assert declared.keys() == USED
    values = {f"({kind}){{0}}" for kinds in declared.values() for kind in kinds}
    values |= {
        f"*{each}" for each in values if "*" in each and not re.search(r"void\W?\*\W*0", each)
    }
    values |= {"*(void**){0}"}
    facts = evaluate([f"{f}({x})" for x in values for f in ("sizeof", "__builtin_classify_type")])
    for name, arguments in spy.calls:
        assert len(arguments) == len(declared[name]), name
        for argument, kind in zip(arguments, declared[name], strict=True):
            size, sort = (
                facts[f"sizeof(({kind}){{0}})"],
                facts[f"__builtin_classify_type(({kind}){{0}})"],
            )
            if isinstance(argument, int | ctypes.c_uint64):
                number = getattr(argument, "value", argument)
                assert sort in (INTEGER, POINTER) and number < 256**size, (name, kind)
                continue
            if isinstance(argument, ctypes.Structure):
                assert size == ctypes.sizeof(argument), (name, kind)
                continue
            assert sort == POINTER, (name, kind)
            if not isinstance(argument, bytes) and f"sizeof(*({kind}){{0}})" in facts:
                room = getattr(argument, "_obj", argument)
                assert facts[f"sizeof(*({kind}){{0}})"] <= ctypes.sizeof(room), (name, kind)
                is_float = facts[f"__builtin_classify_type(*({kind}){{0}})"] == FLOAT
                assert is_float == isinstance(room, ctypes.c_float), (name, kind)


def test_the_native_launcher_calls_what_is_declared(evaluate):
    names, unsigned = driver.DRIVER.functions, "unsigned, " * 7
    called = {
        names.launch: f"hipFunction_t, {unsigned} hipStream_t, void**, void**",
        names.get_context: "int*",
        names.set_context: "int",
    }
    same = "__builtin_types_compatible_p(typeof({}), hipError_t({}))"
    assert set(evaluate([same.format(*each) for each in called.items()]).values()) == {1}


def test_the_real_library_describes_an_error(library):
    assert "hipErrorOutOfMemory" in driver.DRIVER._describe(library, 2)


def test_with_no_device_the_error_says_so(library, tmp_path):
    script = """
        import numpy as np
        import lanewise as lw

        @lw.kernel
        def clear(x):
            x[0] = 0

        try:
            clear.on("hip")[1, 1](np.ones(1))
        except lw.LaunchError as error:
            print(error.message, "hip" in lw.available_places())
    """
    printed = run_script(tmp_path / "no_device.py", script, HIP_VISIBLE_DEVICES="-1")
    assert printed == "There is no AMD GPU here: HIP found no device. False"


@pytest.mark.skipif(not shutil.which("gcc") or sys.platform != "linux", reason="needs Linux's gcc")
@pytest.mark.parametrize(
    ("bundled", "loaded", "expected"),
    [(1, [], "torch"), (1, ["other", "torch"], "torch"), (0, ["other"], "other"), (0, [], "rocm")],
)
def test_which_copy_of_the_library_is_taken(tmp_path, bundled, loaded, expected):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit(1)")
    (tmp_path / "_rocm_sdk_core.py").touch()  # It hides a real one.
    for owner in ["rocm", "other", *["torch"] * bundled]:
        (folder := tmp_path / owner / "lib").mkdir(parents=True)
        command = ["gcc", "-shared", "-nostdlib", "-o", folder / "libamdhip64.so", "-xc", "-"]
        subprocess.run(command, input=b"int nothing;", check=True)
    script = f"""
        import ctypes, os, runpy

        for owner in {loaded}:
            ctypes.CDLL(os.path.join({str(tmp_path)!r}, owner, "lib", "libamdhip64.so"))
        print(runpy.run_path({hip_library.__file__!r})["load"]()._name.split(os.sep)[-3])
    """
    assert run_script(tmp_path / "find.py", script, ROCM_PATH=str(tmp_path / "rocm")) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_hip_counts_as_started_once_its_device_file_is_open(library, monkeypatch, tmp_path):
    monkeypatch.setattr(hip_library, "_DEVICE_FILES", [str(stand_in := tmp_path / "kfd")])
    monkeypatch.setattr(hip_library, "could_reach_a_gpu", lambda: True)
    assert not hip_library.has_been_started()
    with stand_in.open("w"):
        assert hip_library.has_been_started()


@pytest.mark.skipif("hip" in GPUS, reason="needs a machine with no AMD GPU")
def test_a_run_of_the_suite_on_a_missing_card_fails(request):
    command = [sys.executable, "-m", "pytest", "--place", "hip", "--collect-only", __file__]
    result = subprocess.run(command, capture_output=True, text=True, cwd=request.config.rootpath)
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert re.search("--place hip: (There is no|hip:0 is)", result.stderr)
