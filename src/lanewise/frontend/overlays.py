"""Tables that give a function another body on some targets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import Body
from lanewise.frontend.hooks import name_of
from lanewise.targets import Target
from lanewise.targets.table import require


class Overlays:
    """Replacements for functions. Inside a replacement, the original keeps its usual meaning."""

    def __init__(self) -> None:
        # By identity, since callables need not be hashable. An entry keeps its function alive.
        self.entries: dict[int, list[tuple[Any, str | None, Any]]] = {}
        self.revision = [0]  # Launches check this, so a later replacement takes effect.

    def replace(self, function: Any, when: str | None = None) -> Callable[[Body], Body]:
        """Use the decorated body for `function`: on a target, with a feature, or for a vendor."""
        if when is not None:
            require(when, "target", "feature", "vendor")

        def register(body: Body) -> Body:
            self.entries.setdefault(id(function), []).append((function, when, body))
            self.revision[0] += 1
            return body

        return register

    def names(self) -> list[tuple[str, str | None, str]]:
        entries = (entry for group in self.entries.values() for entry in group)
        return [(name_of(function), when, name_of(body)) for function, when, body in entries]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The functions have other ids after pickling."""
        groups = state["entries"].values()
        vars(self).update(state, entries={id(group[0][0]): group for group in groups})

    def __contains__(self, function: Any) -> bool:
        return id(function) in self.entries

    def find(self, function: Any, target: Target) -> Any:
        """The most specific replacement that applies to `target`, or None."""
        entries = self.entries.get(id(function), ())
        for conditions in ({target.name}, target.features, {target.vendor}, {None}):
            found = [(when, body) for _, when, body in entries if when in conditions]
            if len(found) > 1:
                rivals = " and ".join(f"{name_of(body)} (when={when!r})" for when, body in found)
                raise CompileError(
                    f"The overlays {rivals} tie on {target}.",
                    f"Remove one, or add one with when={target.name!r}.",
                )
            if found:
                return found[0][1]
        return None
