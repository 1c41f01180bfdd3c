"""How JavaScript holds each dtype."""

from __future__ import annotations

from lanewise.extend import DType

ARRAY_CLASSES = {
    "bool": "Uint8Array",
    **{
        f"{sign}int{bits}": f"{sign}int{bits}".title() + "Array"
        for sign in ("", "u")
        for bits in (8, 16, 32)
    },
    "int64": "BigInt64Array",
    "uint64": "BigUint64Array",
    "float32": "Float32Array",
    "float64": "Float64Array",
}


def array_class(dtype: DType) -> str:
    """A narrow float is held as its bits, and a complex number as two floats."""
    return ARRAY_CLASSES[f"uint{8 * dtype.itemsize}" if dtype.narrow_float else dtype.real.name]


def is_number(dtype: DType, shape: tuple[int, ...]) -> bool:
    """Whether such a result is given as a plain value."""
    return not shape and dtype.name in ARRAY_CLASSES
