"""A package as the data that `calls.js` runs from, and the constants that it puts in memory."""

from __future__ import annotations

import array
import math
from collections.abc import Sequence
from typing import Any

from lanewise.backends.wasm.export.kinds import array_class, is_number
from lanewise.extend import CompileError, DType, exports

_ALIGNMENT = 16


class Description:
    def __init__(self, package: exports.Package) -> None:
        self._package = package
        self._offsets: dict[bytes, int] = {}
        self.constants = bytearray()
        self.types: dict[str, Any] = {}
        self.functions = list(map(self._function, package.functions))

    def _place(self, content: bytes) -> int:
        if content not in self._offsets:
            self.constants += bytes(-len(self.constants) % _ALIGNMENT)
            self._offsets[content] = len(self.constants)
            self.constants += content
        return self._offsets[content]

    def _words(self, words: Sequence[int]) -> int:
        return self._place(array.array("q", words).tobytes())

    def _type(self, dtype: DType) -> str:
        described = {"kind": dtype.kind, "itemsize": dtype.itemsize, "array": array_class(dtype)}
        self.types[dtype.name] = described
        return dtype.name

    def _function(self, function: exports.Function) -> dict[str, Any]:
        block = {"block": function.block} if function.block else {}
        cases = list(map(self._case, function.cases))
        return {"name": function.name, "kind": function.kind, **block, "cases": cases}

    def _case(self, case: exports.Case) -> dict[str, Any]:
        launches = list(map(self._launch, case.launches))
        returned = [item for _, item in case.results()]
        for temporary, (_, last) in case.lifetimes().items():
            if temporary not in returned:
                launches[last].setdefault("releases", []).append(temporary.number)
        found = {"parameters": list(map(self._parameter, case.parameters)), "launches": launches}
        overlaps = [{"written": a, "other": b, "copyWillDo": will} for a, b, will in case.overlaps]
        optional = {"overlaps": overlaps, "result": case.returns and self._result(case.result)}
        return found | {key: item for key, item in optional.items() if item}

    def _parameter(self, parameter: exports.ArrayParameter | exports.NumberParameter) -> Any:
        if isinstance(parameter, exports.ArrayParameter):
            name, dtype, shape, written = parameter
            return {"name": name, "type": self._type(dtype), "shape": shape, "written": written}
        name, (dtype, _), default = parameter
        if dtype.narrow_float:
            raise CompileError(f"JavaScript has no {dtype} for `{name}`.", "Make it a float.")
        found = {"name": name, "type": self._type(dtype)}
        return found if default is None else {**found, "default": default}

    def _launch(self, launch: exports.Launch) -> dict[str, Any]:
        routines = {"byGrid": launch.by_grid, "byExtent": launch.by_extent}
        return {
            "record": [self._words(launch.words), 8 * len(launch.words)],
            "addresses": [
                [word, self._source(source), offset]
                for word, (source, offset) in launch.addresses.items()
            ],
            "numbers": [
                [word, self._source(source), self._type(own.dtype)]
                for word, (source, own) in launch.numbers.items()
            ],
            "shapes": [[word, passed.position] for word, passed in launch.shapes.items()],
            **{name: self._routine(each) for name, each in routines.items() if each},
        }

    def _routine(self, routine: exports.Routine) -> dict[str, Any]:
        table = self._words(routine.table)
        return {"variants": routine.variants, "table": table, "sharedBytes": routine.shared_bytes}

    def _source(self, source: Any) -> dict[str, Any]:
        match source:
            case exports.Passed(position):
                return {"passed": position}
            case exports.Fixed(value):
                return {"fixed": value}
            case exports.Derived(operation, operands):
                return {"operation": operation, "operands": list(map(self._source, operands))}
            case exports.Baked(index):
                return {"baked": self._place(self._package.arrays[index].content)}
        found = {"temporary": source.number, "bytes": source.nbytes}
        return {**found, "zeroed": True} if source.zeroed else found

    def _result(self, item: Any) -> dict[str, Any]:
        if isinstance(item, list):
            return {"list": list(map(self._result, item))}
        if isinstance(item, dict):
            return {"entries": [[key, self._result(each)] for key, each in item.items()]}
        own = self._package.arrays[item.number] if isinstance(item, exports.Baked) else item
        if not isinstance(own, exports.BakedArray | exports.Temporary):
            return self._source(item)
        return self._source(item) | {
            "type": self._type(own.dtype),
            "shape": own.shape,
            "bytes": math.prod(own.shape) * own.dtype.itemsize,
            "isNumber": is_number(own.dtype, own.shape),
        }
