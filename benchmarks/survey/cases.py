"""What a case is, how a seed gives cases, and their arguments."""

import itertools
import math
from collections.abc import Callable
from random import Random
from typing import NamedTuple

import torch

from benchmarks.survey import shapes

HALVES = ("float16", "bfloat16")
FLOATS = (*HALVES, "float32", "float64")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
# In the 2-norm.
_TOLERANCES = {"bfloat16": 2**-7, "float16": 2**-10, "float64": 1e-13, "complex128": 1e-13}


class Program(NamedTuple):
    sizes: Callable  # One of those in `shapes`.
    # A letter for each axis of each. "b<r" has integers below r, and "nk:int8" its own type.
    operands: str
    ours: Callable
    theirs: Callable  # In torch. It also gives the expected result.
    dtypes: tuple = FLOATS


class Case(NamedTuple):
    interface: str
    program: str
    kind: str
    dtype: str
    sizes: dict
    layouts: list  # Of each operand.


class Trial(NamedTuple):
    """Timers, by name. Each side counts with its fastest."""

    ours: dict
    peers: dict


def draw(seed, interface, programs, count, scale=1, kinds=shapes.KINDS):
    """Programs and kinds take turns, so that each seed covers them evenly."""
    random = Random(f"{seed} {interface}")
    turns = {name: itertools.cycle(random.sample(kinds, len(kinds))) for name in programs}
    order = itertools.cycle(random.sample(list(programs), len(programs)))
    for name in itertools.islice(order, count):
        program, kind = programs[name], next(turns[name])
        layouts = ["dense"] * len(program.operands.split())
        if kind in shapes.LAYOUTS:
            is_image = kind == "transposed" and program.sizes is shapes.images
            layout = "channels last" if is_image else kind
            layouts = [layout, *(random.choice((layout, "dense")) for _ in layouts[1:])]
        sizes = program.sizes(random, kind, scale)
        yield Case(interface, name, kind, random.choice(program.dtypes), sizes, layouts)


def _laid_out(make, shape, layout):
    *outer, last = shape
    if layout == "transposed" and len(shape) == 4:  # As tokens of several heads are stored.
        return make([shape[0], shape[2], shape[1], last]).transpose(1, 2)
    if layout == "channels last" and len(shape) == 4:
        return make([shape[0], *shape[2:], shape[1]]).permute(0, 3, 1, 2)
    if layout == "transposed" and outer:
        return make([*outer[:-1], last, outer[-1]]).mT
    if layout == "stepped":
        return make([*outer, 2 * last])[..., ::2]
    if layout == "misaligned":
        return make([math.prod(shape) + 1])[1:].view(shape)
    return make(shape)


def arguments(case, program, device):
    def operand(text, layout):
        text, _, name = text.partition(":")
        letters, _, below = text.partition("<")
        dtype = torch.int64 if below else getattr(torch, name or case.dtype)

        def make(shape):
            if dtype.is_floating_point or dtype.is_complex:
                return torch.randn(shape, dtype=dtype, device=device)
            return torch.randint(case.sizes.get(below, 25), shape, dtype=dtype, device=device)

        return _laid_out(make, [case.sizes[each] for each in letters], layout)

    torch.manual_seed(0)
    return list(map(operand, program.operands.split(), case.layouts))


def _widened(array):
    if array.is_floating_point():
        return array.float() if array.itemsize == 2 else array.double()
    return array.cdouble() if array.is_complex() else array


def checker(case, program, given):
    """A function that refuses a wrong result.

    Integers must equal torch's. Floats are compared with torch's in a wider type, and where a sum
    cancels they may err twice as much as torch does in their own.
    """
    exact = program.theirs(*map(_widened, given))

    def error(result):
        return float(torch.linalg.vector_norm(result - exact) / torch.linalg.vector_norm(exact))

    def require_right(result):
        if result.shape != exact.shape:
            raise AssertionError(f"The shape is {result.shape}, and should be {exact.shape}.")
        if not (exact.is_floating_point() or exact.is_complex()):
            if not torch.equal(result.to(exact.dtype), exact):
                raise AssertionError("The result differs from torch's.")
        elif not (own := error(result)) <= _TOLERANCES.get(case.dtype, 1e-5):
            if not own <= 2 * (allowed := error(program.theirs(*given))):
                raise AssertionError(f"The error is {own:.1e}, and torch's is {allowed:.1e}.")

    return require_right
