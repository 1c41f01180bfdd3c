"""NVIDIA's chips, and the features that ptxas accepts for each.

A chip has up to three targets. Code for the plain one runs on every later chip, code for the
family one (`f`) on later chips with the same major version, and code for the architecture one
(`a`) on that chip alone.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from lanewise.targets.plugins import NumberedPlace, Plugin
from lanewise.targets.records import Target


class Chip(NamedTuple):
    generation: str
    shared_kib: int
    suffixes: str
    ptx: int  # The first PTX version that knows all of the chip's targets, times ten.
    processors: int  # The multiprocessors of a common large card.


CHIPS = {
    75: Chip("Turing", 64, "", 63, 40),
    80: Chip("Ampere", 163, "", 70, 108),
    86: Chip("Ampere", 99, "", 71, 82),
    87: Chip("Ampere", 163, "", 74, 16),
    88: Chip("Ampere", 99, "", 90, 12),
    89: Chip("Ada", 99, "", 78, 128),
    90: Chip("Hopper", 227, "a", 80, 132),
    100: Chip("Blackwell", 227, "af", 88, 148),
    103: Chip("Blackwell", 227, "af", 88, 148),
    110: Chip("Blackwell", 227, "af", 90, 20),
    120: Chip("Blackwell", 99, "af", 88, 170),
    121: Chip("Blackwell", 99, "af", 88, 48),
}

# Features of every target from a chip on.
_SINCE = {
    75: "baseline ldmatrix movmatrix mma_f16_m16n8k8 mma_int8_m8n8k16 tanh_approx_f32 atom_f16x2",
    80: """redux_int mbarrier_init mbarrier_test_wait mma_f16_m16n8k16 mma_bf16 mma_tf32
        mma_f64_m8n8k4 mma_int8_m16n8k32 mma_sparse_f16 cvt_bf16 cvt_tf32 bf16_fma cp_async""",
    89: "mma_fp8 mma_sparse_fp8 cvt_fp8",
    90: """stmatrix elect mbarrier_try_wait mbarrier_expect_tx mma_f64_m16n8k8 bf16_add_mul
        tanh_approx_bf16 atom_bf16 atom_vector_f32 atom_b128 multimem cp_async_bulk
        cp_async_bulk_tensor cp_async_bulk_tensor_multicast cp_async_bulk_tensor_im2col
        cp_reduce_async_bulk fence_proxy_async clusterid barrier_cluster mapa griddepcontrol""",
    100: "f32x2_fma ld_256bit cp_async_bulk_tensor_gather4 clusterlaunchcontrol",
}
# Features of certain targets. An `f` target passes them on to the `f` and `a` targets of its family
# that are not older.
_ONLY = {
    "90a": "wgmma_f16 wgmma_fp8",
    "90a 100f 110f 120f": "tensormap_replace setmaxnreg",
    "100f 110f 120f": """ldmatrix_b8 stmatrix_b8 cvt_fp6 cvt_fp4 cvt_ue8m0
        clusterlaunchcontrol_multicast""",
    "100f": "redux_f32",
    "100f 110f": "tcgen05_alloc tcgen05_mma_f16 tcgen05_mma_block_scale tcgen05_ld",
    "100f 110f 120a 121a": "multimem_fp8",
    "100a 103a": "cvt_stochastic",
    "100a 110a": "tcgen05_mma_int8",
    "103f 110f": "tcgen05_ld_red",
    "120f": "mma_f8f6f4 mma_block_scale_mxf8f6f4 mma_block_scale_mxf4 mma_block_scale_nvf4",
    "120a 121a": "mma_sparse_block_scale_mxf4",
}


class Architecture(NamedTuple):
    """A target's name taken apart: sm_90a is (90, "a")."""

    number: int
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> Architecture:
        text = name.removeprefix("sm_")
        digits = text.rstrip("af")
        return cls(int(digits), text[len(digits) :])

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}"

    def fits_in(self, other: Architecture) -> bool:
        """Whether PTX written for this target may be part of a build for `other`."""
        if self.suffix == "a":
            return self == other
        if self.suffix == "f" and not (other.suffix and self.number // 10 == other.number // 10):
            return False
        return self.number <= other.number


class NvidiaTarget(Target):
    def runs_on(self, chip: str, *, as_ptx: bool = False) -> bool:
        if not re.fullmatch(r"sm_\d+", chip):
            return chip == self.name
        built, number = Architecture.parse(self.name), Architecture.parse(chip).number
        same_major = built.number // 10 == number // 10
        return built.fits_in(Architecture(number, "a")) and (as_ptx or same_major)


def _target(architecture: Architecture) -> Target:
    groups = [names for first, names in _SINCE.items() if first <= architecture.number]
    if architecture.suffix:
        for owners, names in _ONLY.items():
            if any(Architecture.parse(owner).fits_in(architecture) for owner in owners.split()):
                groups.append(names)
    chip = CHIPS[architecture.number]
    return NvidiaTarget(
        name=str(architecture),
        vendor="nvidia",
        generation=chip.generation,
        features=frozenset(" ".join(groups).split()),
        shared_bytes=chip.shared_kib * 1024,
        local_bytes=480 * 1024,
        stack_bytes=8 * 1024,
        processors=chip.processors,
        register_bytes=256 * 1024,
        simulated=True,
        block_limits=(1024, 1024, 64),
        grid_limits=(2**31 - 1, 65535, 65535),
    )


def targets() -> list[Target]:
    return [
        _target(Architecture(number, suffix))
        for number, chip in CHIPS.items()
        for suffix in ("", *chip.suffixes)
    ]


def targets_of_chip(number: int) -> list[str]:
    """The targets of one chip, from the most portable to the least."""
    return [str(Architecture(number, suffix)) for suffix in ("", *CHIPS[number].suffixes[::-1])]


def best_for_device(number: int) -> str | None:
    """The most specific target that a device runs. An unknown chip gets portable PTX."""
    if number in CHIPS:
        return str(Architecture(number, CHIPS[number].suffixes[:1]))
    older = [known for known in CHIPS if known < number]
    return str(Architecture(max(older))) if older else None


PLUGIN = Plugin(
    targets=targets(),
    backend="lanewise.backends.nvidia.backend:BACKEND",
    places=[NumberedPlace("cuda", "lanewise.backends.nvidia.driver:DRIVER", dlpack={2: 1, 13: 1})],
    chips={f"sm_{number}": targets_of_chip(number) for number in CHIPS},
    since={name: f"sm_{number}" for number, names in _SINCE.items() for name in names.split()},
    families={"baseline": "an NVIDIA GPU"},
    stages={"ptx": "asm", "sass": "disassembly"},
)
