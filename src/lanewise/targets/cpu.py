"""This machine's processor."""

from lanewise.targets.plugins import Place, Plugin
from lanewise.targets.records import Target

CPU = Target(name="cpu", vendor="cpu", generation="this machine's processor", processors=16)

PLUGIN = Plugin(
    targets=[CPU],
    backend="lanewise.backends.cpu.backend:BACKEND",
    places=[Place("cpu", CPU, "lanewise.backends.strands.host_device:HostDevice", listed=True)],
)
