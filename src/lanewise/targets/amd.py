"""AMD's chips: CDNA with 64 lanes and mfma, and RDNA with 32 lanes and wmma.

Code for one chip runs on no other, so each has one target.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.layout.banks import Banks
from lanewise.layout.instructions import MatrixInstruction
from lanewise.targets.plugins import NumberedPlace, Plugin
from lanewise.targets.records import Target


class Chip(NamedTuple):
    generation: str
    lanes: int
    shared_kib: int
    processors: int  # The compute units of a common large card.
    features: str


_CDNA = "mfma dpp_across_rows buffer_add_float64"
_RDNA = "wmma dpp_row_xmask buffer_range_modes"
CHIPS = {
    "gfx90a": Chip("CDNA 2", 64, 64, 104, f"{_CDNA} mfma_int8_half_depth"),
    "gfx942": Chip(
        "CDNA 3", 64, 64, 304, f"{_CDNA} mfma_int8 mfma_tf32 mfma_fp8_fnuz convert_fp8_fnuz"
    ),
    "gfx950": Chip(
        "CDNA 4",
        64,
        160,
        256,
        f"{_CDNA} mfma_int8 mfma_double_depth mfma_fp8 convert_fp8 convert_bf16",
    ),
    "gfx1100": Chip("RDNA 3", 32, 64, 96, f"{_RDNA} wmma_whole_rows"),
    "gfx1201": Chip(
        "RDNA 4", 32, 64, 64, f"{_RDNA} wmma_half_rows wmma_fp8 convert_fp8 buffer_scopes"
    ),
}
# ds_read_b128 serves lanes 0-3 with 20-23, and so on. CDNA 4 adds 12-15 and 24-27 to those.
# docs/simulator.md says which of these figures are published and which are assumed.
_CROSSED = Banks(wide_read_passes=(0, 1, 2, 3, 1, 0, 3, 2))
_BANKS = {
    "CDNA 2": _CROSSED,
    "CDNA 3": _CROSSED,
    "CDNA 4": Banks(for_reads=64, wide_read_passes=(0, 1, 1, 0, 1, 0, 0, 1)),
    "RDNA 3": _CROSSED,
    "RDNA 4": Banks(),
}
EVERY_CHIP = "amdgpu buffer_access"

# gfx942 has its own float8 types, with another bias and no negative zero. The same instruction
# names mean those there, and the common ones on later chips.
_FP8, _FP8_FNUZ = "float8_e4m3fn float8_e5m2", "float8_e4m3fnuz float8_e5m2fnuz"

# The feature, the inputs and the sum, and the depth of the 16 x 16 form. The 32 x 32 has half.
_MFMA = [
    ("mfma", "float16", "float32", 16),
    ("mfma", "bfloat16", "float32", 16),
    ("mfma", "float32", "float32", 4),
    ("mfma_int8_half_depth", "int8", "int32", 16),
    ("mfma_int8", "int8", "int32", 32),
    ("mfma_tf32", "float32", "float32", 8),
    ("mfma_fp8_fnuz", _FP8_FNUZ, "float32", 32),
    ("mfma_fp8", _FP8, "float32", 32),
    ("mfma_double_depth", "float16", "float32", 32),
    ("mfma_double_depth", "bfloat16", "float32", 32),
    ("mfma_double_depth", "int8", "int32", 64),
]
# The same, and then the runs of an operand and of the sum.
_WMMA = [
    ("wmma_whole_rows", "float16", "float32", 16, 1),
    ("wmma_whole_rows", "bfloat16", "float32", 16, 1),
    ("wmma_whole_rows", "int8 uint8", "int32", 16, 1),
    ("wmma_half_rows", "float16", "float32", 4, 8),
    ("wmma_half_rows", "bfloat16", "float32", 4, 8),
    ("wmma_half_rows", "int8 uint8", "int32", 8, 8),
    ("wmma_fp8", _FP8, "float32", 8, 8),
]


def _instructions() -> list[MatrixInstruction]:
    found = [MatrixInstruction("mfma", "mfma", 16, 4, ("float64",), "float64", 64, 1, 1)]
    for feature, inputs, sum_, depth in _MFMA:
        rest = tuple(inputs.split()), sum_, 64, depth // 4, 4, feature == "mfma_tf32"
        found.append(MatrixInstruction("mfma", feature, 16, depth, *rest))
        found.append(MatrixInstruction("mfma", feature, 32, depth // 2, *rest))
    for feature, inputs, sum_, operand_run, sum_run in _WMMA:
        types = tuple(inputs.split()), sum_
        found.append(MatrixInstruction("wmma", feature, 16, 16, *types, 32, operand_run, sum_run))
    return found


INSTRUCTIONS = _instructions()


def _target(name: str, chip: Chip) -> Target:
    features = frozenset(f"{EVERY_CHIP} {chip.features}".split())
    return Target(
        name=name,
        vendor="amd",
        generation=chip.generation,
        features=features,
        shared_bytes=chip.shared_kib * 1024,
        local_bytes=96 * 1024,  # A wave can have just under 128 KiB for each lane.
        stack_bytes=8 * 1024,
        processors=chip.processors,
        warp_size=chip.lanes,
        register_bytes=256 * 1024,
        grid_limits=(2**31 - 1, 65535, 65535),
        banks=_BANKS[chip.generation],
        simulated=True,
        in_lockstep=True,
        matrix_instructions=tuple(each for each in INSTRUCTIONS if each.feature in features),
    )


PLUGIN = Plugin(
    targets=[_target(name, chip) for name, chip in CHIPS.items()],
    backend="lanewise.backends.amd.backend:BACKEND",
    places=[NumberedPlace("hip", "lanewise.backends.amd.driver:DRIVER", dlpack={10: 0})],
    families={"amdgpu": "an AMD GPU"},
)
