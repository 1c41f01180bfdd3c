"""numba's path to the hints."""

from lanewise.cuda.hints import ArgumentHint as ArgHint
from lanewise.cuda.hints import In, InOut, Out, wrap_arg

__all__ = ["ArgHint", "In", "InOut", "Out", "wrap_arg"]
