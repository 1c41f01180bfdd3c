"""Stands in for libcuda, with C functions that decode what they are given as cuda.h lays it out."""

import ctypes
import inspect
import types
from ctypes import POINTER, c_int, c_int64, c_uint, c_uint64, c_void_p

import numpy as np

CONTEXT, PROCESSORS, SHARED_BYTES = 0x7000, 132, 232_448
INVALID_VALUE, INVALID_CONTEXT, TOO_LARGE = 1, 201, 720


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
        block = np.full(size + 256, 0xAB, np.uint8)
        self.memory[address := -(-block.ctypes.data // 256) * 256] = block
        return _give(result, address)

    _cuMemHostAlloc = _cuMemAlloc_v2

    def _cuMemcpyHtoDAsync_v2(self, target, source, size):
        ctypes.memmove(target, source, size)
        return 0

    _cuMemcpyDtoHAsync_v2 = _cuMemcpyHtoDAsync_v2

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

    def _launch(self, sizes, shared, stream, parameters, attributes):
        if 2 in attributes:
            most = PROCESSORS * self._per_processor(int(np.prod(sizes[3:])), shared)
            if np.prod(sizes[:3]) > most:
                return TOO_LARGE
        launch = types.SimpleNamespace(sizes=sizes, shared=shared, stream=stream, maps=[])
        launch.attributes = {key: value[0] for key, value in attributes.items()}
        for position in self.map_positions:
            (number,) = set(_array(_array(parameters, position + 1)[position], 16))
            launch.maps.append(self.maps[number])
        self.launches.append(launch)
        return 0

    def _cuLaunchKernel(self, _, x, y, z, width, height, depth, shared, stream, parameters):
        *sizes, shared = (each & 0xFFFFFFFF for each in (x, y, z, width, height, depth, shared))
        return self._launch(sizes, shared, stream, parameters, {})

    def _cuLaunchKernelEx(self, address, _, parameters):
        config = Config.from_address(address)
        stream = config.stream or 0
        return self._launch(config.sizes[:], config.shared, stream, parameters, config.listed())
