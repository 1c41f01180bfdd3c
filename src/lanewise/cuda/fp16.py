"""The intrinsics for float16. Arguments of other types are converted, as in C."""

import numpy as np

from lanewise.cuda.device import halves

_C_NAMES: dict[type, str] = {
    **{np.int8: "char", np.int16: "short", np.int32: "int", np.int64: "ll"},
    **{np.uint8: "uchar", np.uint16: "ushort", np.uint32: "uint", np.uint64: "ull"},
    **{np.float32: "float", np.float64: "double"},
}
_ARITHMETIC = {each.name: each for each in halves.arithmetic(np.float16)}
_ALL = (*_ARITHMETIC.values(), *halves.conversions(np.float16, "half", "2", _C_NAMES))
_TABLE = {**_ARITHMETIC, **{f"__{each.name}": each for each in _ALL}, "__half": np.float16}

globals().update(_TABLE)
__all__ = sorted(_TABLE)
