"""The CPU back end: strands, as wide as this machine's vectors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lanewise.backends.strands.backend import StrandBackend
from lanewise.frontend.overlays import Overlays
from lanewise.language import narrow_floats
from lanewise.language.primitives import Float, Integer
from lanewise.llvm import machine
from lanewise.version import __version__

if TYPE_CHECKING:
    from lanewise.backends.exports import Files, Package

OVERLAYS = Overlays()
_FEATURES = machine.host().features.split(",")
_HAS_FLOAT16 = "+f16c" in _FEATURES or machine.host().triple.startswith(("aarch64", "arm64"))
_VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
_VECTOR_REGISTERS = 16 if "+sse2" in _FEATURES and _VECTOR_BYTES < 64 else 32


@OVERLAYS.replace(narrow_floats.widen)
def widen(bits: Integer, name: str) -> Float:
    if name == "float16" and _HAS_FLOAT16:
        return narrow_floats.widen_in_hardware(bits, name)
    return narrow_floats.widen(bits, name)


@OVERLAYS.replace(narrow_floats.narrow)
def narrow(value: Float, name: str) -> Integer:
    if name == "float16" and _HAS_FLOAT16:
        return narrow_floats.narrow_in_hardware(value, name)
    return narrow_floats.narrow(value, name)


class CpuBackend(StrandBackend):
    def export(self, package: Package) -> Files:
        from lanewise.backends.cpu.export import files

        return files(package)


BACKEND = CpuBackend(
    "cpu", __version__, machine.host(), (_VECTOR_REGISTERS, _VECTOR_BYTES), OVERLAYS
)
