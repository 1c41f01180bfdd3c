"""The target and the place "portable": code that any processor of this architecture can run.

Lanewise imports this module whenever it lists targets, so it holds only data. The compiler and the
device are named by strings, and are imported when a kernel first needs them.
"""

from lanewise.extend import Place, Plugin, Target

__version__ = "1.0"

PORTABLE = Target(
    name="portable",
    vendor="example",
    generation="the first processor of this architecture",
    # Kernels can now say gpu.has("plain_instructions"), on any target, and so can `requires=`.
    features=frozenset({"plain_instructions"}),
    # Lanewise refuses a kernel or a launch that goes beyond a target's limits.
    shared_bytes=48 * 1024,
)

PLUGIN = Plugin(
    targets=[PORTABLE],
    backend="lanewise_portable.compiler:BACKEND",
    # The code is for this machine, so the device that runs the CPU's code can run it too.
    places=[Place("portable", PORTABLE, device="lanewise.extend:HostDevice")],
)
