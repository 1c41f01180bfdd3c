"""Where the tests of AMD's own instructions run, and how they read the ISA."""

import re

import pytest

import lanewise as lw
from lanewise.runtime import places
from tests.machine import GPUS

CDNA, RDNA = ["gfx90a", "gfx942", "gfx950"], ["gfx1100", "gfx1201"]
CHIPS = CDNA + RDNA
CARD = places.device("hip").target.name if "hip" in GPUS else None


def places_of(chip):
    """The simulator, and a card of that chip if there is one."""
    return [f"sim:{chip}", *["hip"] * (chip == CARD)]


def on_chips(*chips):
    """The test takes a `chip` and a place `where` it runs. A card is used whatever its chip."""
    wanted = dict.fromkeys([*chips, *[CARD] * (CARD is not None)])
    cases = [(chip, where) for chip in wanted for where in places_of(chip)]
    return pytest.mark.parametrize(("chip", "where"), cases, ids=[where for _, where in cases])


def lanes_of(chip):
    return 64 if chip in CDNA else 32


def instructions(kernel, *arguments, chip):
    """The lines of the ISA that are instructions, without their indentation."""
    return re.findall(r"(?m)^\t([a-z].*)", lw.compile(kernel, *arguments, target=chip).asm)


def mnemonics(kernel, *arguments, chip):
    return [line.split()[0] for line in instructions(kernel, *arguments, chip=chip)]


def refusal(kernel, *arguments, chip, line):
    """The feature that `chip` lacks. The error must show the user's `line`."""
    with pytest.raises(lw.UnsupportedFeature) as caught:
        lw.compile(kernel, *arguments, target=chip)
    assert line in str(caught.value)
    assert str(caught.value.target) == chip
    return caught.value.feature
