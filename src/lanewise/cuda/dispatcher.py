"""What `cuda.jit` makes of a function: a kernel to launch, and a function for kernels to call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any, TextIO

from lanewise import types
from lanewise.cuda import captures, launches, settings, signatures
from lanewise.cuda.host import devices
from lanewise.cuda.overloads import Overload, Overloads, Types
from lanewise.diagnostics import LaunchError
from lanewise.frontend import calls, either
from lanewise.frontend.context import Macro, current
from lanewise.kernels.kernel import Kernel, device
from lanewise.kernels.placing import Shipped
from lanewise.runtime import dynamo, places
from lanewise.types import Signature
from lanewise.types.reading import as_signature

_THREADS_OF_FORALL = 256  # A block of these fits, however many registers a thread takes.


class NotConfigured(LaunchError, ValueError, RuntimeError):
    """A launch lacks its grid and block, or is that of a device function."""


def _query(name: str) -> Any:
    """A method that gives something of one overload, or of each by its types."""

    def query(self: Dispatcher, signature: Any = None) -> Any:
        def of(overload: Overload) -> Any:
            found = getattr(overload, name)
            return found() if callable(found) else found

        if self.targetoptions.get("device") and name == "inspect_asm":
            return self._own_ptx(signature)
        if signature is not None:
            return of(self.compile(signature))
        if self.specialized and not name.startswith("inspect"):
            return of(*self.overloads.values())
        return {key: of(overload) for key, overload in self.overloads.items()}

    return query


class Dispatcher(Shipped):
    """Launch it as `kernel[grid, block]`, `kernel[grid, block, stream, shared_bytes]`, or with
    `forall`. With `declared` signatures it takes no others.
    """

    # As for a Kernel: once this is the launcher's built-in, a launch runs no Python code.
    __slots__ = ("__dict__", "__getitem__", "__weakref__")
    __iter__ = None
    is_kernel = True

    if TYPE_CHECKING:

        def __getitem__(self, subscript: Any, /) -> Callable[..., None]: ...

    def __init__(
        self,
        function: FunctionType,
        options: Mapping[str, Any],
        declared: Sequence[Signature] = (),
        specialized: bool = False,
    ) -> None:
        needs = options.get("requires") or getattr(function, "lanewise_requires", ())
        self.py_func = device(function, requires=needs)
        if options.get("inline") in (True, "always"):  # Each call has its own shared arrays then.
            vars(self.py_func)["lanewise_inlined"] = True
        functools.update_wrapper(self, function, updated=())
        self.targetoptions, self.specialized = dict(options), specialized
        self.specializations: dict[Types, Dispatcher] = {}
        self.extensions = list(options.get("extensions") or ())
        self._declared = list(declared)
        self._start()

    def _start(self) -> None:
        self._overloads = Overloads(self.py_func, settings.options_of(self.targetoptions))
        self._overloads.declared = self._declared
        self._overloads.checks_without_gpu = self.targetoptions.get("boundscheck") is not False
        self.kernel = Kernel(self._overloads)
        self._bind_by(self._first_configuration)
        self._callee: Any = self.py_func
        if self._declared:
            self._as_declared = captures.frozen_copy(self.py_func, self)
            self._callee = Macro(self._call_as_declared, self.__name__)
        for signature in () if self.targetoptions.get("device") else self._declared:
            self._overloads.compile_for(signature, places.device(devices.place()))

    def _bind_by(self, binder: launches.Binder) -> None:
        self.__getitem__ = binder  # type: ignore[method-assign]

    @dynamo.hiding
    def _first_configuration(self, subscript: Any) -> Callable[..., None]:
        self._require_kernel()
        place = devices.place()
        bind: launches.Binder = self.kernel.on(place).__getitem__
        bind = launches.extended(bind, self.extensions) if self.extensions else bind
        self._bind_by(launches.reporting(bind, place) if self.targetoptions.get("debug") else bind)
        return self[subscript]

    def _require_kernel(self) -> None:
        if self.targetoptions.get("device"):
            raise NotConfigured(
                f"Cannot compile a device function as a kernel: `{self.__name__}` has device=True.",
                "Call it from a kernel, or give it to cuda.compile().",
                self._overloads.location(),
            )

    def _own_ptx(self, signature: Any) -> Any:
        """A device function's, as it would be if it were not inlined."""
        from lanewise.cuda.compiling import compile_ptx_for_current_device

        if signature is None:
            return {each.args: self._own_ptx(each) for each in self._declared}
        return compile_ptx_for_current_device(self, signature, device=True)[0]

    def as_callee(self) -> Any:
        """What a kernel sees in its place."""
        return self._callee

    def _call_as_declared(self, *arguments: Any, **keywords: Any) -> Any:
        bound = calls.bind(calls.body_of(current(), self._as_declared), arguments, keywords)
        if keywords or len(arguments) < len(bound):
            code = self.py_func.__code__
            arguments = tuple(bound[name] for name in code.co_varnames[: code.co_argcount])
        return either.applied(self._call_converted, arguments)

    def _call_converted(self, *arguments: Any) -> Any:
        signature = signatures.choose(self.__name__, self._declared, arguments)
        result = current().call(self._as_declared, *signatures.all_converted(signature, arguments))
        return signatures.converted(result, signature.return_type, f"The result of {self.__name__}")

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise NotConfigured(
            f"Kernel launch configuration was not specified for `{self.__name__}`.",
            f"Write {self.__name__}[blocks, threads](...). Only kernels can call device functions.",
            self._overloads.location(),
        )

    def configure(self, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> Any:
        return self[griddim, blockdim, stream, sharedmem]

    def forall(self, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Any:
        """A launch of at least `ntasks` threads along x. The kernel must skip the surplus."""
        if operator.index(ntasks) < 0:
            raise ValueError(f"Can't create ForAll with negative task count: {ntasks}")
        threads = tpb or min(_THREADS_OF_FORALL, *self.kernel.options.launch_bounds[:1], 1024)
        return self[-(-ntasks // threads), threads, stream, sharedmem]

    def specialize(self, *arguments: Any) -> Dispatcher:
        """A dispatcher that takes only the types of these arguments."""
        if self.specialized:
            raise RuntimeError("Dispatcher already specialized")
        key = tuple(map(types.typeof, arguments))
        if key not in self.specializations:
            declared = [Signature(None, key)]
            self.specializations[key] = Dispatcher(self.py_func, self.targetoptions, declared, True)
        return self.specializations[key]

    def compile(self, sig: Any) -> Overload:
        self._require_kernel()
        signature = as_signature(sig)
        if self._declared and signature.args not in self.overloads:
            if self.specialized:
                return next(iter(self.overloads.values()))
            raise RuntimeError(f"{self.__name__} was not declared for {signature.args}.")
        return self._overloads.compile_for(signature, places.device(devices.place()))

    def recompile(self) -> None:
        """Compile again, with today's globals."""
        known = self.signatures
        self._start()
        for each in () if self._declared else known:
            self.compile(each)

    def disable_compile(self, val: bool = True) -> None:
        """Take only the types that it has been compiled for so far."""
        self._declared[:] = [Signature(None, each) for each in self.overloads] if val else []

    @property
    def overloads(self) -> dict[Types, Overload]:
        return self._overloads.by_types

    @property
    def signatures(self) -> list[Types]:
        return [each.args for each in self._declared] or list(self.overloads)

    @property
    def nopython_signatures(self) -> list[Signature]:
        return self._declared or [each.signature for each in self.overloads.values()]

    get_regs_per_thread = _query("regs_per_thread")
    get_shared_mem_per_block = _query("shared_mem_per_block")
    get_local_mem_per_thread = _query("local_mem_per_thread")
    get_const_mem_size = _query("const_mem_size")
    get_max_threads_per_block = _query("max_threads_per_block")
    inspect_llvm = _query("inspect_llvm")
    inspect_asm = inspect_lto_ptx = _query("inspect_asm")
    inspect_sass = _query("inspect_sass")

    def inspect_types(self, file: TextIO | None = None) -> None:
        for overload in self.overloads.values():
            overload.inspect_types(file)

    def _parts(self) -> tuple[Any, ...]:
        return self.py_func, self.targetoptions, self._declared, self.specialized

    def _repr_html_(self) -> str:
        given = {name: item for name, item in self.targetoptions.items() if item}
        return self._card("cuda.jit", self.py_func, given)

    def __repr__(self) -> str:
        return f"<cuda.jit {self.__qualname__}>"


CUDADispatcher = Dispatcher  # numba's name, for programs that test with isinstance.
