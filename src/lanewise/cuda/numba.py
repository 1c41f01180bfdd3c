"""The names at the top of numba that its CUDA programs use, for `import numba as nb` and the like.

They differ from those at the top of Lanewise, where `float32` is NumPy's class and has no `[:]`.
"""

from typing import Any

from lanewise import cuda as cuda
from lanewise import types as types
from lanewise.cuda import config as config
from lanewise.cuda import errors as errors
from lanewise.cuda.captures import literal_unroll as literal_unroll
from lanewise.cuda.errors import *  # noqa: F403
from lanewise.cuda.ufuncs.on_host import guvectorize as guvectorize
from lanewise.cuda.ufuncs.on_host import vectorize as vectorize
from lanewise.types import *  # noqa: F403
from lanewise.types import from_dtype as from_dtype
from lanewise.types import typeof as typeof


def __getattr__(name: str) -> Any:
    raise AttributeError(
        f"{__name__} has no {name!r}. What compiles for the host, such as njit, stays numba's."
    )
