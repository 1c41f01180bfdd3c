"""What an assembler must be told and PTX has no directive for.

It is written as a comment on the first line. So ptxas, the linker and the driver all find it, and
whatever is cached under the text is kept apart by it.
"""

from __future__ import annotations

import re
from typing import NamedTuple

_HEADING = "// Assemble with "
_USUAL_LEVEL = 3


class Settings(NamedTuple):
    level: int | None = None
    lineinfo: bool = False

    @classmethod
    def of(cls, code: bytes) -> Settings:
        """Those that `code` was marked with. A cubin has none."""
        found = re.match(rb"%b(?:-O(\d))? ?(-lineinfo)?\n" % _HEADING.encode(), code)
        return cls(int(found[1]) if found[1] else None, bool(found[2])) if found else cls()

    @property
    def flags(self) -> list[str]:
        """As ptxas takes them."""
        level = [] if self.level in (None, _USUAL_LEVEL) else [f"-O{self.level}"]
        return level + ["-lineinfo"] * self.lineinfo

    def mark(self, ptx: str) -> str:
        return f"{_HEADING}{' '.join(self.flags)}\n{ptx}" if self.flags else ptx
