"""The functions that users call: their declarations, and bodies that hand the arguments on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

from lanewise.backends.c import spelling
from lanewise.backends.c.spelling import Names, braces, comment, declaration, identifier
from lanewise.backends.exports import (
    ArrayParameter,
    Baked,
    Case,
    Derived,
    Fixed,
    Function,
    NumberParameter,
    Package,
    Passed,
    Temporary,
)
from lanewise.frontend.dtypes import DType, NumberType

Number = Passed | Fixed | Derived
_OPERATIONS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "truediv": "lanewise_divide({}, {}, &call)",
    "neg": "(- {})",
    "pos": "({})",
    "abs": "lanewise_absolute({})",
}


class Form(NamedTuple):
    """One way of launching: its parameters, and the fields of `lanewise_call` that they give."""

    parameters: Sequence[str]
    fields: dict[str, str]


_ON_STREAM, _STREAM = "void *stream", {"stream": "stream"}
_FORMS = {
    "fused": Form([_ON_STREAM], _STREAM),
    "tiles": Form(["lanewise_dims grid", _ON_STREAM], {"work": "&grid", **_STREAM}),
    "threads": Form(
        ["lanewise_dims grid", "lanewise_dims block", "int64_t shared_bytes", _ON_STREAM],
        {"grid": "&grid", "block": "&block", "shared_bytes": "shared_bytes", **_STREAM},
    ),
}
_OVER = Form(["lanewise_dims extent", _ON_STREAM], {"extent": "&extent", **_STREAM})


def _number_type(dtype: DType) -> str:
    """Of a complex number, that of each part. A narrow float is held as its bits."""
    if dtype.kind in "fc" and not dtype.narrow_float:
        return "float" if dtype.real.itemsize == 4 else "double"
    return "bool" if dtype.kind == "b" else f"{'u' * (dtype.kind != 'i')}int{8 * dtype.itemsize}_t"


def _element_type(dtype: DType) -> str:
    """Every library has its own type for these, and any pointer converts to void *."""
    return "void" if dtype.narrow_float or dtype.kind == "c" else _number_type(dtype)


class Entry:
    """One case of one function. Its arrays are the caller's arguments, and then the results."""

    def __init__(self, name: str, function: Function, cases: Sequence[Case], package: Package):
        self.name, self.function = name, function
        self.arrays: list[ArrayParameter] = []
        self.positions: dict[int, int] = {}  # From an argument's position to its array's.
        self.results: dict[int, int] = {}  # The same from a result's.
        self._names, self._parameters, self._notes = Names(), list[str](), list[str]()
        self._views: list[str] = []
        self._values: dict[int, list[str]] = {}
        self._numbers: dict[str, int] = {}
        self._returned: list[str] = []
        self._case = cases[0]
        for position, each in enumerate(self._case.parameters):
            if isinstance(each, NumberParameter):
                self._add_number(position, each)
                continue
            written = any(cast(ArrayParameter, case.parameters[position]).written for case in cases)
            self.positions[position] = self._add_array(each._replace(written=written))
        self._add_results(package)

    def _parameter(self, type_: str, name: str) -> str:
        """No keyword or macro ends with one underscore."""
        plain = identifier(name)
        spelled = self._names.take(f"n{plain}" if plain[0].isdigit() else plain) + "_"
        self._parameters.append(f"{type_}{' ' * (type_[-1] != '*')}{spelled}")
        return spelled

    def _add_number(self, position: int, parameter: NumberParameter) -> None:
        dtype = parameter.type.dtype
        parts = ("_real", "_imag") if dtype.kind == "c" else ("",)
        names = [self._parameter(_number_type(dtype), parameter.name + part) for part in parts]
        self._values[position] = names
        self._notes += [f"{names[0]}: the bits of a {dtype}"] * dtype.narrow_float
        if parameter.default is not None:
            self._notes.append(f"{names[0]}: in Python, {parameter.default} by default")

    def _add_array(self, array: ArrayParameter) -> int:
        pointer = f"{'const ' * (not array.written)}{_element_type(array.dtype)} *"
        name = self._parameter(pointer, array.name)
        sizes = [
            self._parameter("int64_t", f"{array.name}_size{axis}") if size is None else str(size)
            for axis, size in enumerate(array.shape)
        ]
        self._notes.append(
            f"{name}: {array.dtype}[{', '.join(sizes)}]{', written' * array.written}"
        )
        self._views.append(braces(f"(int64_t)(intptr_t){name}", *sizes)[1:-1])
        self.arrays.append(array)
        return len(self.arrays) - 1

    def _add_results(self, package: Package) -> None:
        seen: dict[Any, str] = {}
        for position, (name, item) in enumerate(self._case.results()):
            if isinstance(item, Fixed):
                self._notes.append(f"{name} is always {item.value!r}")
            elif isinstance(item, Passed):
                self._notes.append(f"{name} is {self._case.parameters[item.position].name}")
            elif isinstance(item, Derived):
                own = self._parameter("double *", name)
                self._notes.append(f"{own}: one number on the host, or NULL")
                self._returned.append(f"if ({own}) *{own} = {self._expression(item)};")
            elif (type(item), item) in seen:
                self._notes.append(f"{name} is {seen[type(item), item]}")
            else:
                seen[type(item), item] = name
                made = package.arrays[item.number] if isinstance(item, Baked) else item
                self.results[position] = self._add_array(
                    ArrayParameter(name, made.dtype, made.shape, True)
                )

    def outputs(self, case: Case) -> Iterator[tuple[Temporary | Baked, int]]:
        """What `case` leaves in the arrays that are results."""
        results = case.results()
        return ((results[position][1], at) for position, at in self.results.items())

    def _expression(self, number: Number) -> str:
        if isinstance(number, Passed):
            return f"(double){self._values[number.position][0]}"
        if isinstance(number, Fixed):
            return spelling.real(number.value)
        return _OPERATIONS[number.operation].format(*map(self._expression, number.operands))

    def number(self, source: Passed | Derived, type_: NumberType) -> int:
        """Where among the numbers of a call this one is."""
        dtype = type_.dtype
        if isinstance(source, Passed):
            parts = self._values[source.position]
        else:
            parts = [self._expression(source)]
        if dtype.kind not in "fc" or dtype.narrow_float:
            text = f"lanewise_integer((int64_t){parts[0]})"
        else:
            maker = "lanewise_single" if dtype.real.itemsize == 4 else "lanewise_double"
            text = f"{maker}({', '.join([*parts, '0'][:2])})"
        return self._numbers.setdefault(text, len(self._numbers))

    def _heading(self, name: str, form: Form) -> str:
        return declaration(f"int {name}", [*form.parameters, *self._parameters])

    def _forms(self, over: str) -> list[tuple[str, Form]]:
        return [(self.name, _FORMS[self.function.kind]), *[(over, _OVER)] * bool(over)]

    def declarations(self, over: str) -> str:
        """`over` names the form that takes an extent, if there is one."""
        block = self.function.block if self.function.kind == "threads" else None
        notes = [*self._notes, *[f"block: always {block}"] * bool(block)]
        parts = self.function.summary or self.function.name, "\n".join(notes)
        headings = (f"{self._heading(*each)};" for each in self._forms(over))
        return "\n".join([comment("\n\n".join(filter(None, parts))), *headings, ""])

    def definitions(self, over: str, table: str) -> Iterator[str]:
        """These come last, once `number` has been asked for all that launches take."""
        for name, form in self._forms(over):
            lines = [f"lanewise_call call = lanewise_begin({table});"]
            if self._views:
                lines.append(f"const int64_t arrays[] = {braces(*self._views)};")
            if self._numbers:
                lines.append(f"const lanewise_number numbers[] = {braces(*self._numbers)};")
            lines += [f"(void){each};" for names in self._values.values() for each in names]
            lines += ["call.arrays = arrays;"] * bool(self._views)
            lines += ["call.numbers = numbers;"] * bool(self._numbers)
            lines += [f"call.{field} = {value};" for field, value in form.fields.items()]
            lines += [*self._returned, "return lanewise_perform(&call);"]
            yield "\n    ".join([f"{self._heading(name, form)} {{", *lines]) + "\n}\n"
