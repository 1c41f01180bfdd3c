"""Stands in for libcuda and libamdhip64, with C functions that decode what they are given."""

import ctypes
import functools
import inspect
import sys
import types
from ctypes import POINTER, c_int, c_int64, c_uint, c_uint64, c_void_p

import numpy as np

from lanewise.backends.amd import driver as hip_driver
from lanewise.backends.amd import hip_library
from lanewise.backends.nvidia import driver as cuda_driver
from lanewise.fusion import kernels as fused_kernels
from lanewise.runtime import places
from tests.runtime.code_objects import kernels_of, read_code_object

CONTEXT, PROCESSORS, SHARED_BYTES = 0x7000, 132, 232_448
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, TOO_LARGE = 1, 2, 201, 720
INVALID_CONFIGURATION, NO_BINARY, NOT_FOUND = 9, 209, 500


class Attribute(ctypes.Structure):
    _fields_ = (("id", c_int), ("pad", ctypes.c_char * 4), ("value", c_uint * 16))


class Config(ctypes.Structure):
    _fields_ = (
        ("sizes", c_uint * 6),
        ("shared", c_uint),
        ("stream", c_void_p),
        ("attributes", POINTER(Attribute)),
        ("count", c_uint),
    )

    def listed(self):
        return {each.id: each.value[:3] for each in self.attributes[: self.count]}


class DeviceArray:
    """Has the attributes of a CuPy array, over host memory."""

    __module__ = "cupy"
    strides = ()

    def __init__(self, array, ordinal=0):
        self.array = array
        self.data = types.SimpleNamespace(ptr=array.ctypes.data, device_id=ordinal)
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype


def _give(address, value, kind=c_int64):
    kind.from_address(address).value = value
    return 0


def _array(address, count, kind=c_uint64):
    return tuple((kind * count).from_address(address))


def fake_cupy(stream, is_hip):
    runtime = types.SimpleNamespace(is_hip=is_hip, getDevice=lambda: 0)
    cuda = types.SimpleNamespace(get_current_stream=lambda ordinal: stream, runtime=runtime)
    return types.SimpleNamespace(
        cuda=cuda,
        empty=lambda *arguments: DeviceArray(np.empty(*arguments)),
        zeros=lambda *arguments: DeviceArray(np.zeros(*arguments)),
    )


class FakeDriver:
    """A GPU that runs nothing. Any function that it does not define succeeds."""

    def __init__(self):
        self.launches, self.memory, self.modules, self.events = [], {}, [], {}
        self.context, self.capturing, self.largest_allocation = 0, False, 1 << 40
        self.linked_shared, self.milliseconds, self.missing = 0, 0.0, set()
        self.current_stream = types.SimpleNamespace(ptr=0)  # That of CuPy.
        self.on_launch = lambda launch: 0  # It may play the kernel's part, and gives a status.
        self.total_bytes = 0  # With none to share out, pools keep nothing.
        self.streams, self.log, self.unloaded = {}, [], set()
        self._callbacks = []

    def install(self, monkeypatch):
        """Make this the only GPU library that Lanewise finds."""
        is_hip = self.place == "hip"
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy(self.current_stream, is_hip))
        monkeypatch.setattr(cuda_driver, "unstarted", lambda: None if is_hip else self)
        monkeypatch.setattr(hip_library, "load", lambda: self if is_hip else None)
        monkeypatch.setattr(hip_library, "could_reach_a_gpu", lambda: is_hip)
        monkeypatch.setattr(hip_library, "has_been_started", lambda: is_hip)
        for driver in (cuda_driver.DRIVER, hip_driver.DRIVER):
            monkeypatch.setattr(driver, "_started", None)
        monkeypatch.setattr(places, "_devices", {})
        # Fused functions share kernels, which must not take one driver's handles to another.
        unshared = functools.cache(fused_kernels._kernel.__wrapped__)
        monkeypatch.setattr(fused_kernels, "_kernel", unshared)
        return self

    def __getattr__(self, name):
        if not name.startswith(("cu", "hip")) or name in self.missing:
            raise AttributeError(name)
        body = getattr(self, f"_{name}", lambda: 0)
        count = len(inspect.signature(body).parameters)
        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *[c_int64] * count)(body))
        # As in a library, the caller decides the types of the arguments.
        function = ctypes.CFUNCTYPE(c_int)(ctypes.cast(self._callbacks[-1], c_void_p).value)
        function.argtypes = None
        setattr(self, name, function)
        return function

    def _name(self, result, size, _):
        ctypes.memmove(result, self.model + b"\0", min(len(self.model) + 1, size))
        return 0

    def _is_capturing(self, _, result):
        return _give(result, self.capturing, c_int)

    def _create_event(self, result, flags):
        self.events[event := 1 + max(self.events, default=0)] = None
        return _give(result, event)

    def _record_event(self, event):
        self.events[event] = self.milliseconds
        return 0

    def _time_events(self, result, start, end):
        return _give(result, self.events[end] - self.events[start], ctypes.c_float)

    def _destroy_event(self, event):
        del self.events[event]
        return 0

    def _allocate(self, result, size):
        too_much = self.total_bytes and size + self.bytes_in_use() > self.total_bytes
        if size > self.largest_allocation or too_much:
            return OUT_OF_MEMORY
        block = np.full(size + 256, 0xAB, np.uint8)
        self.memory[address := -(-block.ctypes.data // 256) * 256] = block
        return _give(result, address)

    def _map(self, result, address):
        return _give(result, address)

    def _free(self, address):
        return INVALID_VALUE if self.memory.pop(address, None) is None else 0

    def _copy(self, target, source, size):
        ctypes.memmove(target, source, size)
        return 0

    def _memory_info(self, free, total):
        return _give(free, self.total_bytes - self.bytes_in_use()) or _give(total, self.total_bytes)

    def bytes_in_use(self):
        return sum(len(block) - 256 for block in self.memory.values())

    def _fill(self, address, byte, size):
        ctypes.memset(address, byte, size)
        return 0

    def _allocation_range(self, base, size, address):
        start = max(each for each in self.memory if each <= address)
        return _give(base, start) or _give(size, len(self.memory[start]) - 256)

    def _create_stream(self, result, flags):
        self.streams[stream := (1 << 30) + len(self.log)] = flags
        self.log.append(("create", stream))
        return _give(result, stream)

    def _destroy_stream(self, stream):
        del self.streams[stream]
        return 0

    def _synchronize(self):
        self.log.append("synchronize")
        return 0

    def _unload(self, module):
        self.log.append("unload")
        self.unloaded.add(module)
        return 0

    def _per_processor(self, threads, shared):
        return min(2048 // threads, 32, self.shared_bytes // max(shared, 1))

    def _occupancy(self, result, _, threads, shared):
        return _give(result, self._per_processor(threads, shared), c_int)


class FakeCuda(FakeDriver):
    """An H100."""

    place, model, shared_bytes = "cuda", b"NVIDIA H100", SHARED_BYTES

    _cuDeviceGetName = FakeDriver._name
    _cuStreamIsCapturing = FakeDriver._is_capturing
    _cuEventCreate = FakeDriver._create_event
    _cuEventRecord = FakeDriver._record_event
    _cuEventElapsedTime = FakeDriver._time_events
    _cuEventDestroy_v2 = FakeDriver._destroy_event
    _cuMemAlloc_v2 = FakeDriver._allocate
    _cuMemHostGetDevicePointer_v2 = FakeDriver._map
    _cuMemFree_v2 = FakeDriver._free
    _cuMemcpyHtoDAsync_v2 = FakeDriver._copy
    _cuMemHostAlloc = _cuMemAllocManaged = FakeDriver._allocate
    _cuMemFreeHost = FakeDriver._free
    _cuModuleUnload = FakeDriver._unload
    _cuMemGetInfo_v2 = FakeDriver._memory_info
    _cuMemsetD8Async = FakeDriver._fill
    _cuMemGetAddressRange_v2 = FakeDriver._allocation_range
    _cuStreamCreate = FakeDriver._create_stream
    _cuStreamDestroy_v2 = FakeDriver._destroy_stream
    _cuCtxSynchronize = FakeDriver._synchronize
    _cuMemcpyDtoHAsync_v2 = _cuMemcpyDtoDAsync_v2 = FakeDriver._copy
    _cuOccupancyMaxActiveBlocksPerMultiprocessor = FakeDriver._occupancy

    def __init__(self):
        super().__init__()
        self.maps, self.map_positions = [], ()

    def _cuDeviceGetCount(self, result):
        return _give(result, 1, c_int)

    def _cuDeviceGetAttribute(self, result, attribute):
        return _give(result, {16: PROCESSORS, 75: 9, 76: 0, 97: SHARED_BYTES}[attribute], c_int)

    def _cuDevicePrimaryCtxGetState(self, _, flags, active):
        return _give(flags, 0, c_uint) or _give(active, 1, c_int)

    def _cuModuleLoadData(self, result, code):
        self.modules.append(ctypes.string_at(code))
        return _give(result, len(self.modules))

    _cuModuleLoadDataEx = _cuModuleLoadData

    def _cuModuleGetFunction(self, result, module):
        return _give(result, module)

    def _cuDevicePrimaryCtxRetain(self, result):
        return _give(result, CONTEXT)

    def _cuCtxGetCurrent(self, result):
        return _give(result, self.context)

    def _cuCtxSetCurrent(self, context):
        self.context = context
        return 0

    def _cuFuncGetAttribute(self, result, attribute):
        return _give(result, {0: 1024, 1: self.linked_shared}[attribute], c_int)

    def _cuOccupancyMaxActiveClusters(self, result, _, address):
        config = Config.from_address(address)
        blocks = 128 * self._per_processor(int(np.prod(config.sizes[3:])), config.shared)
        return _give(result, blocks // int(np.prod(config.listed()[4])), c_int)

    def _cuTensorMapEncodeTiled(
        self, result, kind, rank, address, sizes, strides, box, steps, interleave, swizzle, l2, fill
    ):
        made = types.SimpleNamespace(kind=kind, address=address, swizzle=swizzle)
        made.sizes, made.strides = _array(sizes, rank), _array(strides, rank - 1)
        made.box = _array(box, rank, c_uint)
        if self.context != CONTEXT:
            return INVALID_CONTEXT
        if (
            result % 64
            or address % 16
            or not all(0 < size <= 2**32 for size in made.sizes)
            or any(stride % 16 or stride >= 2**40 for stride in made.strides)
            or (_array(steps, rank, c_uint), interleave, l2, fill) != ((1,) * rank, 0, 2, 0)
        ):
            return INVALID_VALUE
        (c_int64 * 16).from_address(result)[:] = [len(self.maps)] * 16
        self.maps.append(made)
        return 0

    def _launch(self, function, sizes, shared, stream, parameters, attributes):
        if function in self.unloaded:
            return INVALID_VALUE
        if 2 in attributes:
            most = PROCESSORS * self._per_processor(int(np.prod(sizes[3:])), shared)
            if np.prod(sizes[:3]) > most:
                return TOO_LARGE
        launch = types.SimpleNamespace(sizes=sizes, shared=shared, stream=stream, maps=[])
        launch.attributes = {key: value[0] for key, value in attributes.items()}
        for position in self.map_positions:
            (number,) = set(_array(_array(parameters, position + 1)[position], 16))
            launch.maps.append(self.maps[number])
        launch.code = self.modules[function - 1]
        launch.parameter = lambda k: c_uint64.from_address(_array(parameters, k + 1)[k]).value
        launch.context = self.context
        self.launches.append(launch)
        return self.on_launch(launch)

    def _cuLaunchKernel(self, kernel, x, y, z, width, height, depth, shared, stream, parameters):
        *sizes, shared = (each & 0xFFFFFFFF for each in (x, y, z, width, height, depth, shared))
        return self._launch(kernel, sizes, shared, stream, parameters, {})

    def _cuLaunchKernelEx(self, address, kernel, parameters):
        config = Config.from_address(address)
        sizes, stream = config.sizes[:], config.stream or 0
        return self._launch(kernel, sizes, config.shared, stream, parameters, config.listed())


class FakeHip(FakeDriver):
    """Two MI300X. Like HIP, it lays out a kernel's parameters as its code object's notes say."""

    place, model, shared_bytes = "hip", b"AMD Instinct MI300X", 65_536

    _hipDeviceGetName = FakeDriver._name
    _hipStreamIsCapturing = FakeDriver._is_capturing
    _hipEventCreateWithFlags = FakeDriver._create_event
    _hipEventRecord = FakeDriver._record_event
    _hipEventElapsedTime = FakeDriver._time_events
    _hipEventDestroy = FakeDriver._destroy_event
    _hipMalloc = _hipMallocManaged = FakeDriver._allocate
    _hipStreamCreateWithFlags = FakeDriver._create_stream
    _hipMemGetAddressRange = FakeDriver._allocation_range
    _hipHostGetDevicePointer = FakeDriver._map
    _hipFree = _hipHostFree = FakeDriver._free
    _hipMemcpyHtoDAsync = _hipMemcpyDtoHAsync = _hipMemcpyDtoDAsync = FakeDriver._copy
    _hipModuleOccupancyMaxActiveBlocksPerMultiprocessor = FakeDriver._occupancy

    def __init__(self):
        super().__init__()
        self.chips, self.chip_offset = [b"gfx942:sramecc+:xnack-"] * 2, 1160
        self.version, self.cooperative, self.stack_limit = 60443482, True, 1024
        self.functions, self.host_flags, self.waits, self.last_error = [], [], [], 0

    @staticmethod
    def hipGetErrorName(code):
        return b"hipError%d" % code

    @staticmethod
    def hipGetErrorString(code):
        return b"something went wrong"

    def _fail(self, code):
        self.last_error = code or self.last_error
        return code

    def _hipGetLastError(self):
        code, self.last_error = self.last_error, 0
        return code

    def _hipRuntimeGetVersion(self, result):
        return _give(result, self.version, c_int)

    def _hipGetDeviceCount(self, result):
        return _give(result, len(self.chips), c_int)

    def _hipDeviceGet(self, result, ordinal):
        return _give(result, ordinal, c_int)

    def _hipGetDevice(self, result):
        return _give(result, self.context, c_int)

    def _hipSetDevice(self, ordinal):
        self.context = ordinal
        return 0

    def _hipGetDeviceProperties(self, result, ordinal):
        properties = self.model.ljust(256, b"\0").ljust(self.chip_offset, b"\xff")
        properties += self.chips[ordinal].ljust(312, b"\0")
        ctypes.memmove(result, properties, len(properties))
        return 0

    _hipGetDevicePropertiesR0600 = _hipGetDeviceProperties

    def _hipDeviceGetAttribute(self, result, attribute):
        values = {10: self.cooperative, 63: PROCESSORS, 74: self.shared_bytes}
        return _give(result, values[attribute], c_int)

    def _hipPointerGetAttribute(self, result, attribute):
        return _give(result, {9: len(self.chips) - 1}[attribute], c_int)

    def _hipDeviceGetLimit(self, result, limit):
        return _give(result, {0: self.stack_limit}[limit])

    def _hipDeviceSetLimit(self, limit, value):
        self.stack_limit = {0: value}[limit]
        return 0

    def _hipHostMalloc(self, result, size, flags):
        self.host_flags.append(flags)
        return self._allocate(result, size)

    def _hipStreamWaitEvent(self, stream):
        self.waits.append(stream)
        return 0

    def _hipModuleLoadData(self, result, address):
        code = read_code_object(address)
        if self.chips[self.context].partition(b":")[0] not in code:
            return self._fail(NO_BINARY)
        self.modules.append((self.context, code))
        return _give(result, len(self.modules))

    def _hipModuleGetFunction(self, result, module, name):
        ordinal, code = self.modules[module - 1]
        if (kernel := kernels_of(code).get(ctypes.string_at(name).decode())) is None:
            return self._fail(NOT_FOUND)
        self.functions.append((ordinal, code, kernel))
        return _give(result, len(self.functions))

    def _hipFuncGetAttribute(self, result, attribute, function):
        sizes = {0: "max_flat_workgroup", 1: "group_segment_fixed", 3: "private_segment_fixed"}
        return _give(result, self.functions[function - 1][2][f".{sizes[attribute]}_size"], c_int)

    def _launch(self, function, numbers, stream, parameters, cooperative):
        ordinal, code, kernel = self.functions[function - 1]
        *sizes, shared = (each & 0xFFFFFFFF for each in numbers)
        if (
            ordinal != self.context
            or not all(0 < sizes[axis] * sizes[3 + axis] < 2**32 for axis in range(3))
            or np.prod(sizes[3:]) > kernel[".max_flat_workgroup_size"]
            or shared + kernel[".group_segment_fixed_size"] > self.shared_bytes
        ):
            return self._fail(INVALID_CONFIGURATION)
        listed = [each for each in kernel[".args"] if "hidden" not in each[".value_kind"]]
        segment = bytearray(kernel[".kernarg_segment_size"])
        for each, address in zip(listed, _array(parameters, len(listed)), strict=True):
            first, size = each[".offset"], each[".size"]
            segment[first : first + size] = ctypes.string_at(address, size)
        launch = types.SimpleNamespace(sizes=sizes, shared=shared, stream=stream, code=code)
        launch.cooperative, launch.context, launch.segment = cooperative, ordinal, bytes(segment)
        values = [int.from_bytes(segment[a[".offset"] :][: a[".size"]], "little") for a in listed]
        launch.parameter, launch.listed = values.__getitem__, listed
        self.launches.append(launch)
        return self._fail(self.on_launch(launch))

    def _hipModuleLaunchKernel(self, kernel, x, y, z, w, h, d, shared, stream, parameters, extra):
        if extra:
            return self._fail(INVALID_VALUE)
        return self._launch(kernel, (x, y, z, w, h, d, shared), stream, parameters, False)

    def _hipModuleLaunchCooperativeKernel(self, kernel, x, y, z, w, h, d, shared, stream, pointers):
        return self._launch(kernel, (x, y, z, w, h, d, shared), stream, pointers, True)
