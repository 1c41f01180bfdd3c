"""numba's `types`, for the signatures of `lanewise.cuda`."""

from typing import Any

from lanewise.types import names as _names
from lanewise.types.classes import Array as Array
from lanewise.types.classes import Boolean as Boolean
from lanewise.types.classes import Complex as Complex
from lanewise.types.classes import CPointer as CPointer
from lanewise.types.classes import Float as Float
from lanewise.types.classes import Integer as Integer
from lanewise.types.classes import NoneType as NoneType
from lanewise.types.classes import NPDatetime as NPDatetime
from lanewise.types.classes import NPTimedelta as NPTimedelta
from lanewise.types.classes import Number as Number
from lanewise.types.classes import RawPointer as RawPointer
from lanewise.types.classes import Record as Record
from lanewise.types.classes import Signature as Signature
from lanewise.types.classes import Tuple as Tuple
from lanewise.types.classes import Type as Type
from lanewise.types.classes import UniTuple as UniTuple
from lanewise.types.classes import as_dtype as as_dtype
from lanewise.types.classes import from_dtype as from_dtype
from lanewise.types.classes import signature as signature
from lanewise.types.names import *  # noqa: F403
from lanewise.types.reading import typeof as typeof

__all__ = [name for name, item in vars(_names).items() if isinstance(item, Type) and name != "bool"]


def __getattr__(name: str) -> Any:
    """bfloat16, which is slow to import."""
    if name != "bfloat16":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import ml_dtypes

    return from_dtype(ml_dtypes.bfloat16)
