"""Checks that kernels mean on some place what they mean in NumPy. It needs no test framework.

`lanewise conform PLACE` runs it. A back end's own tests can be parametrised over `cases()`.
"""

from __future__ import annotations

import importlib
from fnmatch import fnmatchcase

from lanewise.conformance.running import CASES, Case, Mismatch, Result, run

__all__ = ["GROUPS", "Case", "Mismatch", "Result", "cases", "run"]

GROUPS = "numbers", "functions", "control", "memory", "threads", "tiles", "fusion"


def cases(*patterns: str) -> list[Case]:
    """All cases, or those that a group's name, a case's name or a shell pattern selects."""
    for group in GROUPS:
        importlib.import_module(f"{__name__}.{group}")
    known = sorted(CASES, key=lambda each: GROUPS.index(each.group))

    def selects(pattern: str, case: Case) -> bool:
        return fnmatchcase(case.name, pattern) or fnmatchcase(case.name, f"{pattern}.*")

    for pattern in patterns:
        if not any(selects(pattern, each) for each in known):
            raise ValueError(f"no case matches {pattern!r}. The groups are {', '.join(GROUPS)}.")
    return [each for each in known if any(selects(p, each) for p in patterns or GROUPS)]
