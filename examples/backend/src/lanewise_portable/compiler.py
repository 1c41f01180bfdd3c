"""The compiler: Lanewise's own for processors, with another machine and one function replaced."""

from lanewise import gpu
from lanewise.extend import Overlays, StrandBackend, machine
from lanewise_portable import __version__

OVERLAYS = Overlays()


@OVERLAYS.replace(gpu.popcount, when="plain_instructions")
def popcount(x):
    """The first processors had no instruction for this.

    An overlay is kernel code. It serves users' calls, and those inside Lanewise's own library too.
    """
    count = x & 0  # A zero of the same type.
    while x != 0:
        x &= x - 1
        count += 1
    return count


BACKEND = StrandBackend(
    "portable",
    __version__,  # It is in every cache key.
    machine.host()._replace(processor="generic", features=""),
    vectors=(16, 16),  # How many vector registers there are, and the bytes of each.
    overlays=OVERLAYS,
)
