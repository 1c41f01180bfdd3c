"""`cuda.jit`."""

from __future__ import annotations

from typing import Any

from lanewise.cuda import settings
from lanewise.cuda.dispatcher import Dispatcher
from lanewise.types.reading import as_signature, is_signature


def jit(func_or_sig: Any = None, device: bool = False, **options: Any) -> Any:
    """Make a kernel or a device function, with numba's rules. It takes a signature, or a list.

    debug: report exceptions and bad indices as soon as a launch ends.
    link: what defines the functions that `declare_device` declared without any.
    fastmath, lineinfo, max_registers, launch_bounds, requires, boundscheck, overlays, hooks,
    forbid: as for `lanewise.kernel`.
    inline, forceinline, opt, cache, lto and shared_memory_carveout are taken, and change nothing.
    """
    options["device"] = device
    settings.options_of(options)
    is_lone = is_signature(func_or_sig)
    is_direct = not (is_lone or isinstance(func_or_sig, list) or func_or_sig is None)
    declared = (
        []
        if is_direct
        else list(map(as_signature, [func_or_sig] if is_lone else func_or_sig or ()))
    )

    def decorate(function: Any) -> Dispatcher:
        return Dispatcher(getattr(function, "py_func", function), options, declared, is_lone)

    return decorate(func_or_sig) if is_direct else decorate
