"""Python's data as JavaScript's literals, laid out to be read."""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

_WIDTH, _LARGEST_EXACT = 100, 2**53 - 1


def key(name: object) -> str:
    """As the name of a property."""
    return str(name) if re.fullmatch(r"[A-Za-z]\w*", str(name), re.ASCII) else json.dumps(str(name))


def literal(item: Any, indent: str = "") -> str:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, complex):
        item = {"re": item.real, "im": item.imag}
    inner = indent + "  "
    if isinstance(item, dict):
        parts = [f"{key(name)}: {literal(each, inner)}" for name, each in item.items()]
        brackets, line = "{}", f"{{ {', '.join(parts)} }}" if parts else "{}"
    elif isinstance(item, list | tuple):
        parts = [literal(each, inner) for each in item]
        brackets, line = "[]", f"[{', '.join(parts)}]"
    else:
        return json.dumps(item) + "n" * (type(item) is int and abs(item) > _LARGEST_EXACT)
    if "\n" not in line and len(indent) + len(line) <= _WIDTH - len("parameters: ,"):
        return line
    return "\n".join([brackets[0], *(f"{inner}{part}," for part in parts), indent + brackets[1]])
