"""New ops that a package declares, with their type rule, their lowerings and their simulation."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from lanewise.diagnostics import CompileError, NeedsConstant, UnsupportedFeature
from lanewise.frontend import dtypes, hooks
from lanewise.frontend.context import Macro, current
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.reads import Step
from lanewise.frontend.values import MAKE_CONSTANT, Number, is_constant, known
from lanewise.ir import Effect, Op, OpKind
from lanewise.language.conversions import as_number, convert
from lanewise.language.primitives import common_type
from lanewise.targets.table import feature_set

_Function = TypeVar("_Function", bound=Callable[..., Any])
_IMPURE = Effect.READS | Effect.WRITES | Effect.ORDERS | Effect.PER_THREAD


def _real(dtype: DType, name: str) -> DType:
    if dtype.kind == "c":
        raise CompileError(f"{name} cannot take or give {dtype}.", "Use .real and .imag.")
    return dtype


class Operation(Macro):
    """Kernels call it on numbers. Its keywords are constants, and become the op's attributes.

    `rule` takes the NumPy dtype of each operand, and those keywords. It gives the dtype of the
    result, a tuple of them, or None, and may raise `CompileError`. Unless the op is `pure`, it is
    neither moved nor removed. `requires` are the features that it needs.
    """

    def __init__(
        self,
        name: str,
        rule: Callable[..., Any],
        *,
        pure: bool = True,
        requires: Iterable[str] = (),
    ) -> None:
        def body(*operands: Any, **attributes: Any) -> Any:
            return self._emit(operands, {key: known(item) for key, item in attributes.items()})

        body.__name__ = body.__qualname__ = name
        super().__init__(body)
        self._rule, self._requires = rule, feature_set(requires)
        self._effects = 0 if pure else _IMPURE
        self._lowerings, self._simulation = Overlays(), list[Callable[..., Any]]()

    def lowering(self, when: str | None = None) -> Callable[[_Function], _Function]:
        """`lower(out, op, **attributes)` emits LLVM for one thread, and names the results.

        `when` is a target, a feature or a vendor, as for an overlay.
        """
        return self._lowerings.replace(self, when)

    def simulation(self, function: _Function) -> _Function:
        """`function(*operands, **attributes)` takes and gives an array, with an item for a lane."""
        self._simulation[:] = [function]
        self._lowerings.revision[0] += 1
        return function

    def _lowering(self) -> Callable[..., Any]:
        tracer = current()
        tracer.recorder.read(self._lowerings.revision, Step.ITEM, 0)
        tracer.require(self._requires, self.name)
        lower = self._lowerings.find(self, tracer.target)
        # A feature that is missing is reported later, along with any others.
        if lower is None and all(map(tracer.target.has, self._requires)):
            raise UnsupportedFeature(
                f"{self.name} has no lowering for {tracer.target}.",
                "Give it one, or give it a body in Python with lanewise.Overlays.",
                feature=self.name,
                target=tracer.target,
            )
        return lower or _unlowered

    def _emit(self, items: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
        if not is_constant(attributes):
            raise NeedsConstant(f"The keywords of {self.name} must be constants.", MAKE_CONSTANT)
        types = (as_number(item)[1] for item in items)
        inputs = [_real((common_type(items) if t.weak else t).dtype, self.name) for t in types]
        given = hooks.run(
            self._rule, *(np.dtype(each.scalar_type) for each in inputs), **attributes
        )
        specs = given if isinstance(given, tuple) else [given] * (given is not None)
        outputs = [_real(dtypes.parse(spec), self.name) for spec in specs]
        kind, lower = OpKind(self.name, "*", "?", self._effects), self._lowering()
        kind.lowering = lambda out, op: _lowered(lower, out, op, attributes)
        for simulate in self._simulation:
            kind.simulation = _simulated(simulate, inputs, outputs, attributes)
        pairs = zip(items, inputs, strict=True)
        operands = [convert(item, NumberType(dtype)).value for item, dtype in pairs]
        op = current().build.emit(kind, operands, [each.part for each in outputs])
        results = tuple(map(Number, map(NumberType, outputs), op.results))
        return results if isinstance(given, tuple) else next(iter(results), None)


def _unlowered(*_: Any) -> None:
    raise AssertionError("The op's features were not checked.")


def _lowered(lower: Callable[..., Any], out: Any, op: Op, attributes: dict[str, Any]) -> list[str]:
    try:
        given = hooks.run(lower, out, op, **attributes)
        names = [given] if isinstance(given, str) else given or ()
        if not isinstance(names, list | tuple) or len(names) != len(op.results):
            raise CompileError(
                f"{hooks.name_of(lower)} gave {given!r} for the {len(op.results)} results of "
                f"{op.kind.name}.",
                "Give what out.emit() gave for each.",
            )
    except CompileError as error:
        error.locate(op.location)
        raise
    return list(names)


def _simulated(
    simulate: Callable[..., Any],
    inputs: list[DType],
    outputs: list[DType],
    attributes: dict[str, Any],
) -> Callable[..., list[Any]]:
    """The simulator keeps a narrow float as its bits."""

    def run(lanes: int, *operands: Any) -> list[Any]:
        pairs = zip(operands, inputs, strict=True)
        given = simulate(*(np.array(x).view(d.scalar_type) for x, d in pairs), **attributes)
        results = given if isinstance(given, tuple) else [given] * bool(outputs)
        made = (np.full(lanes, x, d.scalar_type) for x, d in zip(results, outputs, strict=True))
        return [
            x.view(dtypes.OF_PART[d.part].scalar_type) for x, d in zip(made, outputs, strict=True)
        ]

    return run
