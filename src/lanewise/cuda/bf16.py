"""The intrinsics for bfloat16. Arguments of other types are converted, as in C."""

import numpy as np

from lanewise.cuda.device import halves
from lanewise.frontend import dtypes

bfloat16 = dtypes.BY_NAME["bfloat16"].scalar_type
_OTHERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_NAMES = {getattr(np, name): name for name in (*_OTHERS, "float32", "float64")}
_ALL = (*halves.arithmetic(bfloat16), *halves.conversions(bfloat16, "bfloat16", "_to_", _NAMES))

globals().update({each.name: each for each in _ALL})
__all__ = sorted(["bfloat16", *(each.name for each in _ALL)])
