"""`lanewise cache`."""

from __future__ import annotations

import json
from argparse import Namespace

from lanewise.compiler import cache


def run(options: Namespace) -> int:
    before = cache.entries()
    if options.action == "clear":
        cache.clear()
    entries = cache.entries()
    size = sum(entry_size for _, entry_size, _ in entries)
    if options.json:
        print(json.dumps({"directory": cache.directory(), "entries": len(entries), "bytes": size}))
    else:
        if options.action == "clear":
            print(f"Removed {len(before) - len(entries)} entries.")
        print(f"{cache.directory()}: {len(entries)} entries, {size:,} bytes")
    return int(options.action == "clear" and bool(entries))
