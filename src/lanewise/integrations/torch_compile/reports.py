"""Runs a partitioned graph, and on request times what is fused and what has stayed in PyTorch."""

from __future__ import annotations

import operator
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import fx

from lanewise.fusion.plans import Plan
from lanewise.integrations.torch_compile.regions import ON_SIZES, Region
from lanewise.targets import Target

_UNSAFE_VIEW = torch.ops.aten._unsafe_view.default
# Not a context variable, since backward graphs run on autograd's own threads.
_open_reports: list[Report] = []


class Fallback(NamedTuple):
    """One of torch's operators that stayed in PyTorch. `share` is of the time of all graphs."""

    name: str
    calls: int
    seconds: float
    share: float


class Report:
    """Where the time of compiled graphs went. Print it, or read it."""

    def __init__(self, target: str | Target | None) -> None:
        self.target = target
        self.plans: list[Plan] = []  # That of each call of a region, as `explain` gives it.
        self.fused_seconds = 0.0
        self._calls, self._seconds = Counter[str](), dict[str, float]()

    @property
    def seconds(self) -> float:
        return self.fused_seconds + sum(self._seconds.values())

    @property
    def fallbacks(self) -> list[Fallback]:
        """The slowest first."""
        slowest = sorted(self._seconds.items(), key=lambda pair: -pair[1])
        return [Fallback(name, self._calls[name], t, t / self.seconds) for name, t in slowest]

    def add(self, name: str, seconds: float) -> None:
        self._calls[name] += 1
        self._seconds[name] = self._seconds.get(name, 0) + seconds

    def __repr__(self) -> str:
        if not self.seconds:
            return "No graph of the back end has run."
        dispatches = sum(len(each.dispatches) for each in self.plans)
        share = self.fused_seconds / self.seconds
        fused = Fallback(f"Lanewise ({dispatches} dispatches)", len(self.plans), 0, share)
        rows = [fused._replace(seconds=self.fused_seconds), *self.fallbacks]
        lines = (f"{r.share:6.1%} {r.seconds * 1e3:9.3f} {r.calls:6}  {r.name}" for r in rows)
        return "\n".join([" share        ms  calls  what ran", *lines])


@contextmanager
def report(target: str | Target | None = None) -> Iterator[Report]:
    """Time each step of the compiled graphs that run inside this block, waiting for each.

    With `target`, the report's plans are those for that chip. It needs no GPU.
    """
    _open_reports.append(found := Report(target))
    try:
        yield found
    finally:
        _open_reports.remove(found)


def _now() -> float:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    return time.perf_counter()


class _Timed(fx.Interpreter):
    def __init__(self, module: fx.GraphModule, found: Report) -> None:
        super().__init__(module)
        self._report = found

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        is_free = target is operator.getitem or target in ON_SIZES
        start = _now()
        result = target(*args, **kwargs)
        if not (is_free or getattr(target, "is_view", False) or target is _UNSAFE_VIEW):
            self._report.add(str(target), _now() - start)
        return result

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        region, *given = args
        if not isinstance(region, Region):
            return super().call_method(target, args, kwargs)
        region.run(*given)  # It has no effects, and a first run may compile.
        start = _now()
        results = region.run(*given)
        seconds = _now() - start
        if region.refusal:
            self._report.add(f"a region that was refused: {region.refusal.message}", seconds)
        else:
            self._report.fused_seconds += seconds
            self._report.plans.append(region.explain(*given, target=self._report.target))
        return results


class Program:
    """It empties the list of its arguments, so that a backward graph frees what it is done with."""

    def __init__(self, module: fx.GraphModule) -> None:
        module.graph.set_codegen(fx.graph._BoxedCodeGen())
        module.recompile()
        self.module = module
        self._boxed_call = True  # Torch's wrappers copy only the attributes of the instance.

    def __call__(self, arguments: list[Any]) -> Any:
        if _open_reports:
            return _Timed(self.module, _open_reports[-1]).boxed_run(arguments)
        return self.module.forward(arguments)
