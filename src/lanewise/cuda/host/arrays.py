"""Arrays and records in a device's memory. A view shares its memory, and keeps that alive."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from lanewise.cuda.host import assignment, regions, transfers
from lanewise.cuda.host.contexts import Context, current_context
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.regions import HostArray, Region, Sizes
from lanewise.cuda.host.streams import DEFAULT, handle_of, ordering_handle
from lanewise.frontend import elements
from lanewise.runtime.arrays import Form, Mapped, Memory, Resident, View


@functools.lru_cache(1024)
def _form(*description: Any) -> Form:
    return Form(View(0, *description))


class DeviceNDArrayBase(Resident):
    """Work on it is queued on its `stream` unless another is given. With neither, it is waited for.

    It never changes, other than in its elements, so launches need not look at it in Python.
    """

    __cuda_memory__ = __cuda_ndarray__ = True
    _owner: MemoryPointer
    _region: Region
    _stream: Any
    _readonly: bool

    def __init__(
        self, shape: Any, strides: Any, dtype: Any, stream: Any = 0, gpu_data: Any = None
    ) -> None:
        region = regions.described(shape, dtype, strides)
        if gpu_data is None:
            gpu_data, region = transfers.allocated(current_context(), region)
        else:
            if not isinstance(gpu_data, MemoryPointer):
                gpu_data = gpu_data.gpu_data
            if sum(region.span()) > gpu_data.size:
                raise ValueError(f"The array does not fit in gpu_data's {gpu_data.size} bytes.")
            region = region._replace(address=gpu_data.device_pointer_value)
        self._hold(gpu_data, region, stream, False)

    @classmethod
    def _over(
        cls, owner: MemoryPointer, region: Region, stream: Any = 0, readonly: bool = False
    ) -> Self:
        array = cls.__new__(cls)
        array._hold(owner, region, stream, readonly)
        return array

    @classmethod
    def _new(cls, context: Context, layout: Region, stream: Any = 0) -> Self:
        return cls._over(*transfers.allocated(context, layout), stream)

    def as_readonly(self) -> DeviceNDArray:
        """A view that no kernel or copy may write to."""
        return DeviceNDArray._over(self._owner, self._region, self._stream, readonly=True)

    def _hold(self, owner: MemoryPointer, region: Region, stream: Any, readonly: bool) -> None:
        if 0 in region.shape:
            region = region._replace(address=0)
        self._owner, self._region, self._stream, self._readonly = owner, region, stream, readonly
        place, order = owner.context.place, ordering_handle(stream)
        if dtype := elements.of_numpy(region.dtype):
            form = _form(region.shape, region.strides, dtype, place, readonly)
            self._memory = Memory((region.address, order if place else None, form))

    def _view(self, region: Region, stream: Any = 0) -> DeviceNDArray:
        return DeviceNDArray._over(self._owner, region, stream or self._stream, self._readonly)

    @property
    def shape(self) -> Sizes:
        return self._region.shape

    @property
    def strides(self) -> Sizes:
        return self._region.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._region.dtype

    @property
    def ndim(self) -> int:
        return len(self._region.shape)

    @property
    def size(self) -> int:
        return self._region.size

    @property
    def nbytes(self) -> int:
        return self._region.nbytes

    @property
    def alloc_size(self) -> int:
        """The bytes from its lowest to its highest."""
        return self._region.span()[1]

    @property
    def stream(self) -> Any:
        return self._stream

    @stream.setter
    def stream(self, stream: Any) -> None:
        self._hold(self._owner, self._region, stream, self._readonly)

    @property
    def flags(self) -> dict[str, bool]:
        return {f"{order}_CONTIGUOUS": self._region.is_contiguous(order) for order in "CF"}

    def is_c_contiguous(self) -> bool:
        return self._region.is_contiguous("C")

    def is_f_contiguous(self) -> bool:
        return self._region.is_contiguous("F")

    @property
    def gpu_data(self) -> MemoryPointer:
        """Its memory, from its first element on."""
        owner, address, end = self._owner, self._region.address, sum(self._region.span())
        if (address, end - address) == (owner.device_pointer_value, owner.size):
            return owner
        return MemoryPointer(owner.context, address, end - address, owner)

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self._region.address)

    def __repr__(self) -> str:
        place = self._owner.context.runtime.name
        return f"<{type(self).__name__} of {self.dtype}, shape {self.shape}, on {place}>"

    def bind(self, stream: Any = 0) -> Self:
        """The same array, with `stream` as its own."""
        return self._over(self._owner, self._region, stream, self._readonly)

    def __copy__(self) -> Self:
        return self.bind(self._stream)

    def __deepcopy__(self, _: object) -> Self:
        return self._copied(self._region, self._region.compacted())

    def __reduce__(self) -> Any:
        raise TypeError("A device array cannot be pickled. Pickle its copy_to_host().")

    def _copied(self, source: Region, layout: Region, stream: Any = 0) -> Self:
        copy = self._new(context := self._owner.context, layout, stream or self._stream)
        transfers.copy(context, copy._region, source, handle_of(copy._stream))
        return copy

    # Copies.

    def _finish(self, stream: Any, in_use: object) -> None:
        if not stream:
            self._owner.context.wait(DEFAULT)
        elif in_use is not None:
            self._owner.context.keep_until_done(handle_of(stream), in_use)

    def _read(self, region: Region, stream: Any) -> HostArray:
        layout = region if region.is_contiguous("C") else region.compacted()
        result: HostArray = np.ndarray(layout.shape, layout.dtype, strides=layout.strides)
        transfers.download(self._owner.context, result, region, handle := handle_of(stream))
        self._owner.context.wait(handle)
        return result

    def _write(self, target: Region, value: Any, stream: Any) -> None:
        """`value` is broadcast and cast as NumPy would."""
        if self._readonly:
            raise ValueError("This device array is read-only.")
        context, handle = self._owner.context, handle_of(stream)
        if (source := on_device(value)) is not None:
            is_near = source._owner.context is context
            if is_near and assignment.device_converts(source.dtype, target.dtype):
                if (earlier := ordering_handle(source._stream)) not in (DEFAULT, handle):
                    context.order(earlier, handle)
                assignment.from_device(context, target, source._region, handle)
                self._finish(stream, None if source is value else source)
                return
            value = source._read(source._region, source._stream)
        self._finish(stream, assignment.from_host(context, target, value, handle))

    def _shaped_like(self, other: Any) -> Region:
        if other.dtype != self.dtype:
            raise TypeError(f"incompatible dtype: {self.dtype} vs. {other.dtype}")
        if other.shape == self.shape:
            return self._region
        if _squeezed(other.shape) != _squeezed(self.shape):
            raise ValueError(f"incompatible shape: {self.shape} vs. {other.shape}")
        return self._region.reshaped(other.shape, "C")

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        """Copy an array of the host or of a device into this one, which has its dtype and shape."""
        source = np.asarray(ary) if (found := on_device(ary)) is None else found
        if source.size or self.size:
            self._write(self._shaped_like(source), source, stream or self._stream)

    def copy_to_host(self, ary: Any = None, stream: Any = 0) -> Any:
        """Copy it into `ary`, or a new NumPy array, and give that.

        With a stream, `ary` is complete only once that has been waited for.
        """
        stream = stream or self._stream
        if ary is None:
            return self._read(self._region, stream)
        if not isinstance(ary, np.ndarray | np.void):
            raise TypeError(f"copy_to_host fills a NumPy array, not a {type(ary).__name__}.")
        source = self._shaped_like(ary)
        if isinstance(ary, np.void):
            record = self._read(source, stream)
            for name in self.dtype.names or ():
                ary[name] = record[name]
            return ary
        if not ary.flags.writeable:
            raise ValueError("copy_to_host cannot fill an array that is read-only.")
        transfers.download(self._owner.context, np.asarray(ary), source, handle_of(stream))
        self._finish(stream, ary)
        return ary

    # Indexing.

    def _part(self, key: Any) -> tuple[Region, bool]:
        """The region at `key`, and whether that is one element."""
        if not isinstance(key, str):
            return self._region.indexed(key)
        return (field := self._region.field(key)), not field.shape

    def getitem(self, item: Any, stream: Any = 0) -> Any:
        """A view, a record, or the value of an element."""
        (region, is_element), stream = self._part(item), stream or self._stream
        if not is_element:
            return self._view(region, stream)
        if region.dtype.names is not None:
            return DeviceRecord._over(self._owner, region, stream, self._readonly)
        return self._read(region, stream)[()]

    def setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        self._write(self._part(key)[0], value, stream or self._stream)

    def __getitem__(self, item: Any) -> Any:
        return self.getitem(item)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.setitem(key, value)

    # Other libraries.

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        from lanewise.cuda.host import interfaces

        return interfaces.describe(self)

    @property
    def _numba_type_(self) -> Any:
        from lanewise import types

        return types.typeof(self)

    def get_ipc_handle(self) -> Any:
        """What another process on this machine opens in order to share the array."""
        from lanewise.cuda.host import sharing

        return sharing.export(self)

    def _maker_of_alike(self, shape: Sizes, dtype: Any, zeroed: bool) -> Callable[[], Any]:
        """For the results of a fused function."""
        context, layout = self._owner.context, regions.described(shape, dtype)

        def make() -> DeviceNDArray:
            array = DeviceNDArray._new(context, layout)
            if zeroed:
                array._owner.memset(0)
            return array

        return make


class DeviceRecord(DeviceNDArrayBase):
    """One element of a structured dtype. Its fields are read and written by name."""

    def __init__(self, dtype: Any, stream: Any = 0, gpu_data: Any = None) -> None:
        super().__init__((), (), dtype, stream, gpu_data)

    def _part(self, key: Any) -> tuple[Region, bool]:
        is_position = isinstance(key, int) and self.dtype.names
        return super()._part(self.dtype.names[key] if is_position else key)  # type: ignore[index]


class DeviceNDArray(DeviceNDArrayBase):
    """An array in a device's memory, with any of NumPy's dtypes and any strides."""

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("An array with no axes has no length.")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("`copy=False` is not possible: the array must be copied to the host.")
        return np.asarray(self.copy_to_host(), dtype)

    def reshape(self, *newshape: Any, order: str = "C") -> DeviceNDArray:
        """A view. NotImplementedError says that the elements would have to be copied."""
        shape = newshape[0] if len(newshape) == 1 else newshape
        return self._view(self._region.reshaped(shape, order))

    def ravel(self, order: str = "C", stream: Any = 0) -> DeviceNDArray:
        """A contiguous view with one axis."""
        if not (region := self._region.reshaped(-1, order)).is_contiguous("C"):
            raise NotImplementedError("The operation requires copying the array.")
        return self._view(region, stream)

    def squeeze(self, axis: Any = None, stream: Any = 0) -> DeviceNDArray:
        return self._view(self._region.viewed(lambda phantom: phantom.squeeze(axis)), stream)

    def view(self, dtype: Any) -> DeviceNDArray:
        return self._view(self._region.retyped(regions.element_type(dtype)))

    def transpose(self, axes: Any = None) -> DeviceNDArray:
        """As in numba, this is a copy in C order, unless `axes` changes nothing."""
        turned = self._region.viewed(lambda phantom: phantom.transpose(axes))
        if axes is not None and tuple(axes) == tuple(range(self.ndim)):
            return self
        return self._copied(turned, regions.dense(turned.shape, self.dtype))

    @property
    def T(self) -> DeviceNDArray:
        return self.transpose()

    def split(self, section: int, stream: Any = 0) -> Iterator[DeviceNDArray]:
        """Views of `section` elements each. The last may have fewer."""
        if self.ndim != 1:
            raise ValueError(f"split takes an array with one axis, and this has {self.ndim}.")
        if section < 1:
            raise ValueError(f"A section cannot have {section} elements.")
        starts = range(0, self.size, section)
        return (self.getitem(slice(start, start + section), stream) for start in starts)

    def __dlpack_device__(self) -> tuple[int, int]:
        from lanewise.cuda.host import interfaces

        return interfaces.dlpack_device(self)

    def __dlpack__(self, **options: Any) -> Any:
        from lanewise.cuda.host import interfaces

        return interfaces.to_dlpack(self, **options)


def own_array(item: Any) -> DeviceNDArrayBase | None:
    """`item` as a device array, if it is one of ours or is mapped or managed."""
    if isinstance(item, Mapped):
        return item._on_device()  # type: ignore[attr-defined, no-any-return]
    return item if isinstance(item, DeviceNDArrayBase) else None


def on_device(item: Any) -> DeviceNDArrayBase | None:
    """The same, or a view of `item` if it is another library's array on a GPU."""
    if (own := own_array(item)) is not None:
        return own
    if isinstance(item, np.ndarray | np.generic | int | float):
        return None
    if (interface := getattr(item, "__cuda_array_interface__", None)) is None:
        return None
    from lanewise.cuda.host import interfaces

    return interfaces.from_cuda_array_interface(interface, item)


def _squeezed(shape: Sizes) -> list[int]:
    return [count for count in shape if count != 1]
