"""Stands in for libcuda, with C functions that decode what they are given as cuda.h lays it out."""

import ctypes
import inspect
import types
from ctypes import POINTER, c_int, c_int64, c_uint, c_uint64, c_void_p

import numpy as np

CONTEXT, PROCESSORS, SHARED_BYTES = 0x7000, 132, 232_448
INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, TOO_LARGE = 1, 2, 201, 720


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

    def __init__(self, array):
        self.array = array
        self.data = types.SimpleNamespace(ptr=array.ctypes.data, device_id=0)
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype


def _give(address, value, kind=c_int64):
    kind.from_address(address).value = value
    return 0


def _array(address, count, kind=c_uint64):
    return tuple((kind * count).from_address(address))


class FakeDriver:
    """An H100 that runs nothing. Any function that it does not define succeeds."""

    def __init__(self):
        self.launches, self.maps, self.memory = [], [], {}
        self.context, self.linked_shared, self.map_positions = 0, 0, ()
        self.model, self.capturing, self.largest_allocation = b"NVIDIA H100", False, 1 << 40
        self.modules, self.events, self.milliseconds = [], {}, 0.0
        self.on_launch = lambda launch: 0  # It may play the kernel's part, and gives a status.
        self._callbacks = []

    def __getattr__(self, name):
        if not name.startswith("cu"):
            raise AttributeError(name)
        body = getattr(self, f"_{name}", lambda: 0)
        count = len(inspect.signature(body).parameters)
        self._callbacks.append(ctypes.CFUNCTYPE(c_int, *[c_int64] * count)(body))
        # As in a library, the caller decides the types of the arguments.
        function = ctypes.CFUNCTYPE(c_int)(ctypes.cast(self._callbacks[-1], c_void_p).value)
        function.argtypes = None
        setattr(self, name, function)
        return function

    def _cuDeviceGetCount(self, result):
        return _give(result, 1, c_int)

    def _cuDeviceGetAttribute(self, result, attribute):
        return _give(result, {16: PROCESSORS, 75: 9, 76: 0, 97: SHARED_BYTES}[attribute], c_int)

    def _cuDeviceGetName(self, result, size, _):
        ctypes.memmove(result, self.model + b"\0", min(len(self.model) + 1, size))
        return 0

    def _cuDevicePrimaryCtxGetState(self, _, flags, active):
        return _give(flags, 0, c_uint) or _give(active, 1, c_int)

    def _cuModuleLoadData(self, result, code):
        self.modules.append(text := ctypes.string_at(code))
        return _give(result, 1 + self.modules.index(text))

    _cuModuleLoadDataEx = _cuModuleLoadData

    def _cuModuleGetFunction(self, result, module):
        return _give(result, module)

    def _cuStreamIsCapturing(self, _, result):
        return _give(result, self.capturing, c_int)

    def _cuEventCreate(self, result, flags):
        self.events[event := 1 + max(self.events, default=0)] = None
        return _give(result, event)

    def _cuEventRecord(self, event):
        self.events[event] = self.milliseconds
        return 0

    def _cuEventElapsedTime(self, result, start, end):
        return _give(result, self.events[end] - self.events[start], ctypes.c_float)

    def _cuEventDestroy_v2(self, event):
        del self.events[event]
        return 0

    def _cuDevicePrimaryCtxRetain(self, result):
        return _give(result, CONTEXT)

    def _cuCtxGetCurrent(self, result):
        return _give(result, self.context)

    def _cuCtxSetCurrent(self, context):
        self.context = context
        return 0

    def _cuFuncGetAttribute(self, result, attribute):
        return _give(result, {0: 1024, 1: self.linked_shared}[attribute], c_int)

    def _cuMemAlloc_v2(self, result, size):
        if size > self.largest_allocation:
            return OUT_OF_MEMORY
        block = np.full(size + 256, 0xAB, np.uint8)
        self.memory[address := -(-block.ctypes.data // 256) * 256] = block
        return _give(result, address)

    _cuMemHostAlloc = _cuMemAlloc_v2

    def _cuMemHostGetDevicePointer_v2(self, result, address):
        return _give(result, address)

    def _cuMemFree_v2(self, address):
        return INVALID_VALUE if self.memory.pop(address, None) is None else 0

    def _cuMemcpyHtoDAsync_v2(self, target, source, size):
        ctypes.memmove(target, source, size)
        return 0

    _cuMemcpyDtoHAsync_v2 = _cuMemcpyDtoDAsync_v2 = _cuMemcpyHtoDAsync_v2

    def _per_processor(self, threads, shared):
        return min(2048 // threads, 32, SHARED_BYTES // max(shared, 1))

    def _cuOccupancyMaxActiveBlocksPerMultiprocessor(self, result, _, threads, shared):
        return _give(result, self._per_processor(threads, shared), c_int)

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
        self.launches.append(launch)
        return self.on_launch(launch)

    def _cuLaunchKernel(self, kernel, x, y, z, width, height, depth, shared, stream, parameters):
        *sizes, shared = (each & 0xFFFFFFFF for each in (x, y, z, width, height, depth, shared))
        return self._launch(kernel, sizes, shared, stream, parameters, {})

    def _cuLaunchKernelEx(self, address, kernel, parameters):
        config = Config.from_address(address)
        sizes, stream = config.sizes[:], config.stream or 0
        return self._launch(kernel, sizes, config.shared, stream, parameters, config.listed())
