"""`lanewise targets`."""

from __future__ import annotations

import json
from argparse import Namespace

from lanewise.backends.protocols import Gpu
from lanewise.display import tables
from lanewise.runtime import places
from lanewise.targets import all_targets, registry


def run(options: Namespace) -> int:
    chosen = options.targets or all_targets()
    found = places.local_devices()
    devices = {device.name: device.target.name for device in found}
    if options.json:
        described = {
            each.name: {
                "vendor": each.vendor,
                "generation": each.generation,
                "shared_bytes": each.shared_bytes,
                "warp_size": each.warp_size,
                "features": sorted(each.features),
            }
            for each in chosen
        }
        print(
            json.dumps(
                {"targets": described, "devices": devices, "problems": registry.problems()},
                indent=2,
            )
        )
        return 0
    rows = [["feature", *(each.name for each in chosen)]]
    vendors = {each.vendor for each in chosen}
    kin = [each.features for each in all_targets() if each.vendor in vendors]
    rows += [
        [name, *("x" if each.has(name) else "." for each in chosen)]
        for name in sorted(set().union(*kin))
    ]
    rows.append(["lanes in a warp", *(str(each.warp_size) for each in chosen)])
    rows.append(["shared KiB in a block", *(str(each.shared_bytes // 1024) for each in chosen)])
    print(tables.render(rows, gap=1))
    print("\nThis machine:")
    for place, name in devices.items():
        print(f"  {place} runs {name}")
    if not any(isinstance(each, Gpu) for each in found):
        print("  no GPU was found")
    for problem in registry.problems():
        print(f"\n{problem}")
    return 0
