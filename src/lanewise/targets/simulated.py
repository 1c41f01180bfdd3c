"""The simulator's places. It has no targets of its own, and runs the final IR of the GPUs'."""

from lanewise.targets import amd, nvidia
from lanewise.targets.plugins import Place, Plugin

PLUGIN = Plugin(
    places=[
        Place(f"sim:{each}", each, "lanewise.backends.sim.device:SimulatedDevice")
        for each in (*nvidia.PLUGIN.targets, *amd.PLUGIN.targets)
    ]
)
