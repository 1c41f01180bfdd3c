"""The entry points of the back ends that come with Lanewise.

They are listed here, and not in the package's metadata, so that it works without being installed
and a launch never waits for a scan. A look-up imports them in this order until it finds its name.
"""

HOST = "cpu"  # The place and the target that are meant where none is named.

ENTRY_POINTS = {
    "cpu": "lanewise.targets.cpu:PLUGIN",
    "nvidia": "lanewise.targets.nvidia:PLUGIN",
    "amd": "lanewise.targets.amd:PLUGIN",
    "sim": "lanewise.targets.simulated:PLUGIN",
    "wasm": "lanewise.backends.wasm.plugin:PLUGIN",
}
