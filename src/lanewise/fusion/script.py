"""Python source that is built up line by line. Objects get names in it, and are never spelt out."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

MISSED = object()  # What a replay gives for a call that it was not traced for.


class Script:
    """What a call of a fused function does: first its checks, and then its work."""

    def __init__(self) -> None:
        self.checks: list[str] = []  # They may raise, which counts as a miss.
        self.work: list[str] = []
        self._objects: dict[str, Any] = {"MISSED": MISSED}
        self._names: dict[int, str] = {}
        self._numbers = itertools.count()

    def name(self, item: Any) -> str:
        if id(item) not in self._names:
            self._objects[name := f"c{next(self._numbers)}"] = item
            self._names[id(item)] = name
        return self._names[id(item)]

    def variable(self, expression: str, lines: list[str] | None = None) -> str:
        """It is set among the checks, unless other `lines` are given."""
        name = f"v{next(self._numbers)}"
        (self.checks if lines is None else lines).append(f"{name} = {expression}")
        return name

    def require(self, condition: str) -> None:
        self.checks.append(f"if not ({condition}): return MISSED")

    def evaluate(self, expression: str, variables: dict[str, Any]) -> Any:
        """What `expression` gives if the variables have these values."""
        return eval(expression, self._objects | variables)

    def function(self) -> Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]:
        lines = ["def replay(function, arguments, keywords):", " try:"]
        lines += [f"  {line}" for line in self.checks]
        lines += [" except Exception: return MISSED", *(f" {line}" for line in self.work)]
        return self._defined("replay", lines)  # type: ignore[no-any-return]

    def subroutine(self, parameters: str, body: Sequence[str]) -> Any:
        """A function that sees the script's objects, but none of its variables."""
        return self._defined("run", [f"def run({parameters}):", *(f" {line}" for line in body)])

    def _defined(self, name: str, lines: Sequence[str]) -> Any:
        scope = dict(self._objects)
        exec(compile("\n".join(lines), "<a call of a fused function>", "exec"), scope)
        return scope.pop(name)
