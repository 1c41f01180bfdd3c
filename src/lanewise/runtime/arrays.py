"""Finds the memory behind an array of any framework, without copying it."""

from __future__ import annotations

import array
import ctypes
import functools
import itertools
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import LaunchError
from lanewise.frontend import dtypes, elements
from lanewise.frontend.dtypes import DType
from lanewise.frontend.reads import ArraySignature
from lanewise.runtime import dlpack, places, record, torch_layout
from lanewise.runtime.strides import dense_strides, raw_array, span
from lanewise.targets import launch_record

_LEGACY_STREAM = 1  # What the CUDA array interface calls the stream that a driver calls 0.
_NUMPY_DATA = object.__basicsize__  # Reading it there is far quicker than `.ctypes.data`.
_KINDS: dict[object, int] = {}
_NUMBERS = itertools.count()


class View(NamedTuple):
    """An array's memory. Strides are in bytes, and `place` is None for the host."""

    pointer: int
    shape: Sequence[int]
    strides: Sequence[int]
    dtype: DType
    place: str | None = None
    readonly: bool = False
    stream: int | None = None  # Where its framework queues work on it.
    borrowed: object = None  # What must live until the kernel ends, if `stream` does not see to it.

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: DType, place: str | None = None) -> View:
        """That of an array in C's order, which has no memory yet."""
        return cls(0, tuple(shape), tuple(dense_strides(shape, dtype.itemsize)), dtype, place)

    def span(self) -> tuple[int, int]:
        """Its lowest address, and the first beyond it."""
        return span(self.pointer, self.shape, self.strides, self.dtype.itemsize)

    def raw(self) -> np.ndarray[Any, Any]:
        """Its elements as plain bytes. They may be touched only if they are on the host."""
        return raw_array(self.pointer, self.shape, self.strides, self.dtype.itemsize)

    def fill(self, words: list[int], at: int) -> ArraySignature:
        """Write this array's part of a launch record."""
        ndim, first = len(self.shape), at + launch_record.SHAPE
        words[at + launch_record.POINTER] = self.pointer
        words[first : first + 2 * ndim] = *self.shape, *self.strides
        layout = record.complete_array(words, at, ndim, self.dtype.itemsize, self.dtype.unit)
        return ArraySignature(self.dtype, ndim, *layout)


class Form(bytes):
    """All of a view but its address and stream. The bytes are for the native launcher."""

    view: View

    def __new__(cls, view: View) -> Form:
        key = view.dtype, len(view.shape), view.place, view.readonly
        kind = _KINDS.setdefault(key, next(_NUMBERS))
        form = super().__new__(cls, array.array("q", [kind, *view.shape, *view.strides]))
        form.view = view
        return form


class Memory(tuple[int, int | None, Form]):
    """An array of no framework: an address, a stream and a form. Its maker keeps it alive."""

    __slots__ = ()


class Resident:
    """An array that holds its `Memory` where the native launcher finds it.

    It has none if kernels do not take its `dtype`.
    """

    __slots__ = ("_memory",)
    _memory: Memory


class Mapped(np.ndarray[Any, Any]):
    """A host array that the device at `_place` sees at the same address, unless that is None."""

    __slots__ = ("_place",)
    _place: str | None


class Views:
    """Looks at each array once during a launch, since DLPack takes long and has side effects."""

    def __init__(self) -> None:
        self.seen: dict[int, tuple[object, View | None]] = {}

    def of(self, item: Any) -> View | None:
        if id(item) not in self.seen:
            self.seen[id(item)] = item, view_of(item)
        return self.seen[id(item)][1]

    def signature_of(self, item: Any) -> ArraySignature | None:
        view = self.of(item)
        return view.fill([0] * (launch_record.SHAPE + 2 * len(view.shape)), 0) if view else None

    def place(self) -> str | None:
        """That of the first device array that has been seen."""
        return next((view.place for _, view in self.seen.values() if view and view.place), None)


def signature_of(item: Any) -> ArraySignature | None:
    return Views().signature_of(item)


def framework_of(cls: type) -> str:
    """The package that defines the array type that `cls` is or derives from."""
    if issubclass(cls, np.ndarray):  # JAX has such a class for the constants of a trace.
        return ""
    packages = [str(base.__module__).partition(".")[0] for base in cls.__mro__]
    return next((name for name in packages if name in ("torch", "cupy", "jax", "jaxlib")), "")


def is_tracer(item: Any) -> bool:
    """Whether it stands for an array while JAX traces a function."""
    return _is_tracer_class(type(item))


def _is_tracer_class(cls: type) -> bool:
    return issubclass(cls, getattr(sys.modules.get("jax.core"), "Tracer", ()))


def dense_view(shape: Sequence[int], dtype: Any, readonly: bool = False) -> View:
    """As `View.dense`, for a shape and a NumPy dtype that a framework gave."""
    element = _supported(elements.of_numpy(dtype) if isinstance(dtype, np.dtype) else None, dtype)
    if not all(isinstance(size, int) for size in shape):
        raise LaunchError(
            f"The shape {tuple(shape)} is symbolic, and a launch is prepared for exact sizes."
        )
    return View.dense(shape, element)._replace(readonly=readonly)


def view_of(item: Any) -> View | None:
    """None if `item` is not an array."""
    cls: type = type(item)
    try:
        return _reader_for(cls)(item)
    except LaunchError:
        raise
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise LaunchError(
            f"This {cls.__name__} does not give access to its memory: {reason}",
            "Pass a dense array that holds values, on one device.",
        ) from error


@functools.lru_cache(256)
def _reader_for(cls: type) -> Callable[[Any], View | None]:
    framework = framework_of(cls)
    if cls is Memory:
        return _of_memory
    if issubclass(cls, Resident):
        return _of_resident
    if issubclass(cls, Mapped):
        return lambda item: _of_numpy(item)._replace(place=item._place)
    if issubclass(cls, np.ndarray):
        return _refuse_mask if hasattr(cls, "mask") else _of_numpy
    if issubclass(cls, bytearray | memoryview | array.array):
        return _of_buffer
    if issubclass(cls, np.void):
        return _of_record
    if issubclass(cls, np.generic | type):
        return lambda _: None
    if framework == "torch" and hasattr(cls, "is_conj"):
        return _of_torch
    if framework == "cupy" and hasattr(cls, "strides"):
        return _of_cupy
    if _is_tracer_class(cls):
        return _refuse_tracer
    if hasattr(cls, "__dlpack__"):
        return functools.partial(_of_dlpack, immutable=framework.startswith("jax"))
    return _of_interfaces


def _of_memory(item: Memory) -> View:
    return item[2].view._replace(pointer=item[0], stream=item[1])


def _of_resident(item: Any) -> View:
    if not hasattr(item, "_memory"):
        _supported(None, item.dtype)
    return _of_memory(item._memory)


def _refuse_mask(_: Any) -> View:
    raise LaunchError("A kernel would ignore the mask of this array.", "Pass its .data and .mask.")


def _refuse_tracer(_: Any) -> View:
    raise LaunchError(
        "JAX is tracing this array, so it has no memory yet.",
        "Wrap the kernel with lanewise.jax_function(), and pass the array as an argument.",
    )


def _of_buffer(item: Any) -> View:
    exported = np.asarray(memoryview(item))  # While this lives, `item` cannot be resized.
    return _of_numpy(exported)._replace(borrowed=exported)


def _of_interfaces(item: Any) -> View | None:
    # Some objects answer any attribute, or raise KeyError for those that they lack.
    def interface(name: str) -> Any:
        try:
            found = getattr(item, name, None)
        except KeyError:
            return None
        return found if isinstance(found, Mapping) and "typestr" in found else None

    if found := interface("__cuda_array_interface__"):
        return _of_cuda_interface(item, found)
    if interface("__array_interface__"):
        return _of_numpy(exported := np.asarray(item))._replace(borrowed=exported)
    return None


def _supported(dtype: DType | None, name: object) -> DType:
    if dtype is None:
        raise LaunchError(
            f"Kernels do not take arrays of {name}.",
            f"The element types are {', '.join(dtypes.BY_NAME)}, {elements.OTHERS}, in this "
            "machine's byte order.",
        )
    return dtype


def _no_memory(item: Any) -> LaunchError:
    return LaunchError(
        f"This {type(item).__name__} has no memory behind it.",
        "Pass a dense array that holds values.",
    )


def numpy_address(item: np.ndarray[Any, Any]) -> int:
    return ctypes.c_size_t.from_address(id(item) + _NUMPY_DATA).value


def _of_numpy(item: np.ndarray[Any, Any]) -> View:
    dtype = _supported(elements.of_numpy(item.dtype), item.dtype)
    readonly = not item.flags.writeable
    return View(numpy_address(item), item.shape, item.strides, dtype, None, readonly)


def _of_record(item: np.void) -> View:
    """Its own memory, which may be part of an array's."""
    dtype = _supported(elements.of_numpy(item.dtype), item.dtype)
    address = numpy_address(np.frombuffer(item, np.uint8))
    writable = item.flags.writeable or item.base is None
    return View(address, (), (), dtype, None, not writable)


def _of_tensor(tensor: dlpack.Tensor, item: Any) -> View:
    dtype = tensor.dtype or _supported(None, getattr(item, "dtype", "this type"))
    shape = tensor.shape[: tensor.ndim]
    if tensor.strides:
        strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]]
    else:
        strides = dense_strides(shape, dtype.itemsize)
    on_host = tensor.device_type in dlpack.HOST_DEVICES
    gpu = None if on_host else places.of_dlpack(tensor.device_type)
    if not (on_host or gpu):
        raise LaunchError(
            f"Kernels cannot run on {getattr(item, 'device', 'this device')}.",
            "Move the array to the CPU, or to an NVIDIA or AMD GPU.",
        )
    if not tensor.data and math.prod(shape):
        raise _no_memory(item)
    place = f"{gpu.name}:{tensor.device_id}" if gpu else None
    return View(tensor.data + tensor.byte_offset, shape, strides, dtype, place)


def _of_torch(item: Any) -> View:
    if torch_layout.is_lazy(item):
        raise LaunchError(
            "This tensor is a conjugated or negated view, so its memory holds other values.",
            "Pass tensor.resolve_conj().resolve_neg().",
        )
    torch = sys.modules["torch"]
    if (exchange := dlpack.exchange_of(item.__class__)) is not None:
        view = _of_tensor(tensor := exchange.tensor(item), item)
        stream = exchange.stream(tensor) if view.place else None
    else:
        capsule = torch.utils.dlpack.to_dlpack(item.detach())
        view = _of_tensor(dlpack.open_capsule(capsule)[0], item)
        stream = torch.cuda.current_stream(item.device).cuda_stream if view.place else None
    if view.pointer == item.storage_offset() * view.dtype.itemsize and math.prod(view.shape):
        raise _no_memory(item)
    return view._replace(stream=stream)


def _of_cupy(item: Any) -> View:
    dtype, ordinal = _supported(elements.of_numpy(item.dtype), item.dtype), item.data.device_id
    cuda = sys.modules["cupy"].cuda
    place = f"{'hip' if cuda.runtime.is_hip else 'cuda'}:{ordinal}"
    stream = cuda.get_current_stream(ordinal).ptr
    return View(item.data.ptr, item.shape, item.strides, dtype, place, stream=stream)


def _of_dlpack(item: Any, immutable: bool) -> View:
    device_type = item.__dlpack_device__()[0]
    gpu = None if device_type in dlpack.HOST_DEVICES else places.of_dlpack(device_type)
    ordering = {"stream": gpu.dlpack[device_type]} if gpu else {}
    try:
        capsule = item.__dlpack__(max_version=(1, 1), **ordering)
    except TypeError:  # It predates version 1.0 of the protocol.
        capsule = item.__dlpack__(**ordering)
    tensor, readonly = dlpack.open_capsule(capsule)
    view = _of_tensor(tensor, item)
    return view._replace(
        readonly=readonly or immutable, stream=0 if gpu else None, borrowed=capsule
    )


def interface_dtype(interface: Mapping[str, Any]) -> Any:
    spec = interface["typestr"]
    if spec[1:2] == "V" and interface.get("descr"):
        spec = np.lib.format.descr_to_dtype(interface["descr"])
    return spec


def _of_cuda_interface(item: Any, interface: Mapping[str, Any]) -> View:
    if interface.get("mask") is not None:
        return _refuse_mask(item)
    spec = interface_dtype(interface)
    dtype = _supported(elements.of_numpy(spec), spec)
    (pointer, readonly), shape = interface["data"], tuple(map(int, interface["shape"]))
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    stream = 0 if interface.get("stream") == _LEGACY_STREAM else interface.get("stream")
    place = places.holding(pointer or 0)
    return View(pointer or 0, shape, strides, dtype, place, readonly, stream, item)
