"""Finds where torch keeps the facts about a tensor, so that the native launcher can read them.

Asking through DLPack takes half of a launch's own time, and does not tell whether a tensor is a
conjugated or negated view. No offset is assumed: each is found by searching a probe for what torch
reports about it. If a search fails, or a tensor is at all unusual, the launcher asks after all.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from typing import Any, NamedTuple

from lanewise.runtime import dlpack

DTYPE_AND_DEVICE = 0xFF_FFFF_FFFF  # The first two bytes of the traits, and the next three.
_MOST_INLINE_AXES = 5  # Torch keeps any more sizes and strides elsewhere.
_WORDS_FROM_SIZES = 14  # A TensorImpl has at least so many from its sizes on.
_STORAGE_WORDS = 8
_COUNTER_HALVES = 6


class Layout(NamedTuple):
    """The positions of words, and then what some of them hold in a usual tensor."""

    body: Any  # In the Python object. It points to the TensorImpl, which has the next nine.
    storage: Any
    ndim: Any
    sizes: Any
    strides: Any
    offset: Any
    traits: Any  # The dtype, the device and some flags.
    keys: Any  # The dispatch keys.
    autograd: Any  # It is 0 unless autograd has had to do with the tensor.
    counter: Any  # It points to the count of versions, unless the tensor is only for inference.
    version: Any  # In that counter, in units of 32 bits.
    data: Any  # In the StorageImpl.
    deleter: Any  # Memory that is copied on write, or that a graph has reclaimed, has its own.
    lazy_keys: Any
    python_key: Any
    usual_traits: Any = 0
    usual_keys: Any = 0
    usual_deleter: Any = 0


def is_lazy(tensor: Any) -> bool:
    """Whether torch has yet to negate or conjugate what the tensor's memory holds."""
    return bool(tensor.is_conj() or tensor.is_neg())


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_int64 * count).from_address(address))


def _search_autograd(torch: Any, count: int) -> tuple[int, int, int]:
    """Among the first `count` words of a TensorImpl."""
    with torch.inference_mode():
        bare = torch.empty(1, device="cpu")
    with torch.inference_mode(False):
        probe = torch.empty(1, device="cpu")
        without, before = _words(bare._cdata, count), _words(probe._cdata, count)
        after = _words(probe.requires_grad_()._cdata, count)
        (autograd,) = (at for at in range(count) if after[at] and not before[at])
        alias = probe.detach()  # It shares the counter.
        shared = _words(alias._cdata, count)
        (counter,) = (at for at in range(count) if shared[at] == before[at] != 0 == without[at])
        halves = (ctypes.c_uint32 * _COUNTER_HALVES).from_address(before[counter])
        torch.autograd.graph.increment_version([alias] * 37)
        return autograd, counter, list(halves).index(probe._version)


def _search(torch: Any) -> Layout:
    core = torch._C
    probe = torch.empty(999, dtype=torch.int16, device="cpu").as_strided((3, 5), (71, 11), 137)
    storage = probe.untyped_storage()
    in_storage = _words(storage._cdata, _STORAGE_WORDS)
    exchange: Any = dlpack.exchange_of(torch.Tensor)
    shape, strides = (ctypes.c_int64 * 5).from_buffer(exchange.tensor(probe))[3:]
    if (sizes := (shape - probe._cdata) // 8) not in range(32):
        raise ValueError
    body = _words(probe._cdata, sizes + _WORDS_FROM_SIZES)
    keys = body.index(core._dispatch_keys(probe).raw_repr())
    data = in_storage.index(storage.data_ptr())
    (deleter,) = (at for at in (data + 1, data + 2) if in_storage[at] != storage.data_ptr())
    lazy = core.DispatchKeySet(core.DispatchKey.Negative).add(core.DispatchKey.Conjugate)
    autograd, counter, version = _search_autograd(torch, sizes)
    layout = Layout(
        body=_words(id(probe), core.TensorBase.__basicsize__ // 8).index(probe._cdata),
        storage=body.index(storage._cdata),
        ndim=sizes - 1,
        sizes=sizes,
        strides=(strides - probe._cdata) // 8,
        offset=body.index(137),
        traits=keys - 1,
        keys=keys,
        autograd=autograd,
        counter=counter,
        version=version,
        data=data,
        deleter=deleter,
        lazy_keys=lazy.raw_repr(),
        python_key=core.DispatchKeySet(core.DispatchKey.Python).raw_repr(),
    )
    others = probe.view(torch.float16), torch.empty(1, dtype=torch.int16, device="meta")
    dtype, device = (_words(each._cdata, keys)[-1] ^ body[layout.traits] for each in others)
    inline = body[layout.ndim] == 2 and layout.strides == sizes + _MOST_INLINE_AXES
    if not (inline and dtype & 0xFFFF and device & 0xFF0000 and not device & 0xFFFF):
        raise ValueError
    return layout


@functools.cache
def _layout() -> Layout | None:
    try:
        return _search(sys.modules["torch"])
    except Exception:  # It is another version of torch, or a mode is making fake tensors.
        return None


def layout_for(tensor: Any) -> Layout | None:
    """The layout, in which the usual tensors are those of the same sort as this one."""
    if (layout := _layout()) is None:
        return None
    body = _words(tensor._cdata, layout.keys + 1)
    # A subclass that dispatches in Python may have sizes of its own.
    if body[layout.ndim] > _MOST_INLINE_AXES or body[layout.keys] & layout.python_key:
        return layout
    return layout._replace(
        usual_traits=body[layout.traits] & DTYPE_AND_DEVICE,
        usual_keys=body[layout.keys],
        usual_deleter=_words(body[layout.storage], _STORAGE_WORDS)[layout.deleter],
    )
