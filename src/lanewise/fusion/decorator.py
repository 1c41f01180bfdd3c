"""The `fuse` decorator, and `conv2d`, which NumPy has no name for."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any, cast, overload

from lanewise import targets
from lanewise.backends.protocols import Device
from lanewise.compiler import collector
from lanewise.diagnostics import CompileError, LanewiseError, PromotionWarning
from lanewise.frontend.options import Options
from lanewise.fusion.numpy_api import convolution
from lanewise.fusion.plans import Plan, traced_call
from lanewise.fusion.replays import Replay, device_for, never_matches, replay_for
from lanewise.fusion.script import MISSED
from lanewise.fusion.strategies.choice import STRATEGIES
from lanewise.fusion.tracing.recording import ACTIVE, location_of
from lanewise.fusion.tracing.trace import Trace
from lanewise.kernels.options import changed_options
from lanewise.kernels.placing import Placed
from lanewise.runtime import dynamo
from lanewise.runtime.arrays import is_tracer
from lanewise.targets import Target
from lanewise.targets.plugins import resolve
from lanewise.targets.records import unknown_name

_MOST_SHAPES, _MOST_REPLAYS = 1024, 32
_FOR_TRACERS = "lanewise.integrations.jax_calls.fused:replay_for"
_KERNEL_OPTIONS = frozenset(
    {"overlays", "hooks", "forbid", "cache", "fastmath", "opt_level", "max_registers", "lineinfo"}
)


def _missing(*_: Any) -> Any:
    return MISSED


class Fused(Placed):
    """A function of arrays that runs as a few kernels. It is traced for each kind of call."""

    is_fused = True

    def __init__(
        self,
        function: Callable[..., Any],
        strategy: str | None,
        options: dict[str, Any],
        place: str | None = None,
        unbound: Fused | None = None,
    ) -> None:
        super().__init__(function, place, unbound)
        self.function, self.strategy = function, strategy
        self.options = options  # Those of its kernels.
        self._latest: Replay = _missing
        self._replays: dict[Hashable, list[Replay]] = {}
        self._warned: set[Hashable] = set()

    def _at(self, place: str, unbound: Fused) -> Fused:
        return Fused(self.function, self.strategy, self.options, place, unbound)

    def _parts(self) -> tuple[Any, ...]:
        return self.function, self.strategy, self.options, self.place

    def __get__(self, owner: Any, cls: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    @dynamo.hidden
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._latest(self.function, arguments, keywords)
        return self._search(arguments, keywords) if result is MISSED else result

    @dynamo.hiding
    def _search(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if ACTIVE.get() is not None:  # It is called by another, and becomes part of that.
            return self.function(*arguments, **keywords)
        shapes = (getattr(each, "shape", None) for each in (*arguments, *keywords.values()))
        key = tuple(each if isinstance(each, tuple) else None for each in shapes)
        known = self._replays.get(key, [])
        for replay in known:
            if (result := replay(self.function, arguments, keywords)) is not MISSED:
                self._latest = replay
                return result
        replay = self._new_replay(arguments, keywords)
        if (result := replay(self.function, arguments, keywords)) is MISSED:
            raise self._for_the_user(never_matches())
        if len(self._replays) >= _MOST_SHAPES:
            self._replays = {}
        self._replays[key], self._latest = [replay, *known[: _MOST_REPLAYS - 1]], replay
        return result

    def _new_replay(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Replay:
        with self._tracing(arguments, keywords) as traced:
            if any(is_tracer(each.item) for each in traced.recording.inputs):
                return cast(Replay, resolve(_FOR_TRACERS)(self, traced))
            device = device_for(traced, self.place)
            plan = Plan(traced, device.target, self.strategy, self.options)
            return replay_for(traced, plan, device, self.place)

    @contextmanager
    def _tracing(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Iterator[Trace]:
        try:
            with collector.paused():
                traced = traced_call(self.function, arguments, keywords, self.strategy)
                yield traced
        except LanewiseError as error:
            raise self._for_the_user(error) from error.__cause__
        traced.recording.inputs.clear()  # A trace has cycles, and an array must not wait for them.
        for message, location in traced.recording.warnings:
            if (place := (location.source.file, location.line)) not in self._warned:
                warnings.warn_explicit(message, PromotionWarning, *place)
                self._warned.add(place)

    def _for_the_user(self, error: LanewiseError) -> LanewiseError:
        error.locate(location_of(self.function))
        return error.with_traceback(None)

    def explain(self, *arguments: Any, target: str | Target | None = None, **keywords: Any) -> Plan:
        """What a call with these arguments runs, and why. It needs no GPU, and launches nothing.

        Without `target`, that is the one where the call would run.
        """
        with self._tracing(arguments, keywords) as traced:
            chosen = targets.target(target) if target else device_for(traced, self.place).target
            return Plan(traced, chosen, self.strategy, self.options)

    def planned(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Plan, Device]:
        """The plan of such a call, and where it would run."""
        with self._tracing(arguments, keywords) as traced:
            device = device_for(traced, self.place)
            return Plan(traced, device.target, self.strategy, self.options), device

    def _repr_html_(self) -> str:
        forced = {"strategy": self.strategy} if self.strategy else {}
        return self._card("Fused function", self.function, forced | self.options)

    def __repr__(self) -> str:
        name = getattr(self, "__name__", "function")
        return f"<fused {name}{f' on {self.place}' if self.place else ''}>"


@overload
def fuse(
    function: Callable[..., Any], /, *, strategy: str | None = None, **options: Any
) -> Fused: ...
@overload
def fuse(
    *, strategy: str | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Fused]: ...
def fuse(function: Any = None, /, *, strategy: str | None = None, **options: Any) -> Any:
    """Compile a function that is written with NumPy. It gives arrays of the kind that it is given.

    strategy: "TileAndFuse", "VectorDistribute" or "Distribute", for every dispatch. By default each
    takes the first of those that can take it.
    overlays, hooks, forbid, cache, fastmath, opt_level, max_registers, lineinfo: as for
    `lanewise.kernel`, for each of its kernels.
    """
    if strategy is not None and (not isinstance(strategy, str) or strategy not in STRATEGIES):
        raise unknown_name("strategy", strategy, frozenset(STRATEGIES))
    for name in sorted(options.keys() - _KERNEL_OPTIONS):
        raise unknown_name("option of fuse", name, _KERNEL_OPTIONS | {"strategy"})
    checked = changed_options(Options(), options)
    options = {name: getattr(checked, name) for name in sorted(options)}

    def decorate(item: Any) -> Fused:
        if not callable(item):
            raise CompileError(
                f"@fuse takes a function, not {item!r}.", "Give its options by keyword."
            )
        return Fused(item.function if isinstance(item, Fused) else item, strategy, options)

    return decorate if function is None else decorate(function)


@fuse
def conv2d(
    x: Any, w: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Any:
    """Slide filters over images, without flipping them, as neural networks do.

    `x` is (images, channels, height, width). `w` is (filters, channels // groups, height, width).
    `stride`, `padding` and `dilation` are each a number or a pair.
    """
    return convolution.conv2d(x, w, stride, padding, dilation, groups)
