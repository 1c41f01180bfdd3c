"""Runs scalar functions in kernels, and holds the results to the bounds in docs/math.md."""

import functools
import re
from pathlib import Path

import numpy as np
from mpmath import mp

import lanewise as lw
from lanewise import gpu

MANUAL = Path(__file__).parents[2] / "docs" / "math.md"
KINDS = (np.float32, np.float64)


def stated_bounds(heading):
    section = MANUAL.read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.+`) \| (\d+) \|$", section, re.MULTILINE)
    return {name: int(bound) for names, bound in rows for name in re.findall(r"`(\w+)`", names)}


REAL_BOUNDS, COMPLEX_BOUNDS = stated_bounds("Real functions"), stated_bounds("Complex functions")
HARDWARE_BOUND = int(re.search(r"Their bound there is (\d+)", MANUAL.read_text())[1])


@functools.cache
def _kernel(function, inputs, outputs):
    def unary(x, out):
        i = gpu.global_id(0)
        out[i] = function(x[i])

    def binary(x, y, out):
        i = gpu.global_id(0)
        out[i] = function(x[i], y[i])

    def splitting(x, first, second):
        i = gpu.global_id(0)
        first[i], second[i] = function(x[i])

    return lw.kernel({(1, 1): unary, (2, 1): binary, (1, 2): splitting}[inputs, outputs])


def run(place, function, *arguments, returns=None):
    """The function of each element. `returns` lists the results' types, if not the argument's."""
    count = len(arguments[0])
    results = [np.empty(count, kind) for kind in returns or [arguments[0].dtype]]
    _kernel(function, len(arguments), len(results)).on(place).over(count)(*arguments, *results)
    return results[0] if len(results) == 1 else results


class Truth:
    """True values as a float64 and a remainder, which is counted in that float64's last place."""

    def __init__(self, rounded, remainder=0.0):
        self.rounded, self.remainder = np.asarray(rounded, np.float64), np.asarray(remainder)

    @classmethod
    def from_mpmath(cls, values):
        rounded = np.array([_nearest_float(value) for value in values])
        units = _unit(rounded, np.float64)
        remainder = [
            float((value - near) / unit) if np.isfinite(near) else 0.0
            for value, near, unit in zip(values, rounded.tolist(), units.tolist(), strict=True)
        ]
        return cls(rounded, remainder)


def _nearest_float(value):
    # Values far out of range can have exponents that are too large to convert.
    if mp.isfinite(value) and abs(mp.mag(value)) > 2000:
        return float(mp.sign(value)) * (np.inf if abs(value) > 1 else 0.0)
    return float(value)


def _unit(size, kind):
    """One ulp of `kind` at this size."""
    info = np.finfo(kind)
    size = np.clip(np.nan_to_num(abs(size)), float(info.tiny), float(info.max))
    return np.ldexp(1.0, np.frexp(size)[1] - info.nmant - 1)


@np.errstate(all="ignore")
def errors_in_ulp(got, truth, size=None):
    """Infinity counts as the float after the largest, so overflow has to begin where it should."""
    kind = got.dtype.type
    largest = float(np.finfo(kind).max)
    unit = _unit(truth.rounded if size is None else size, kind)
    wide = got.astype(np.float64)
    gap = (np.clip(wide, -largest, largest) - np.clip(truth.rounded, -largest, largest)) / unit
    remainder = np.where(abs(truth.rounded) <= largest, truth.remainder, 0)
    gap -= remainder * (_unit(truth.rounded, np.float64) / unit)
    errors = abs(gap) + (np.isinf(got) != np.isinf(truth.rounded.astype(kind)))
    return np.where(np.isnan(got) & np.isnan(truth.rounded), 0, np.nan_to_num(errors, nan=np.inf))


def assert_within(errors, bound, function, arguments):
    worst = np.argmax(errors)
    where = ", ".join(repr(argument[worst]) for argument in arguments)
    assert errors[worst] <= bound, f"{function}({where}) is off by {errors[worst]:.3g} ulp"


def identical(got, wanted):
    """Equal with the same sign, or both NaN."""
    same = (got == wanted) & (np.signbit(got) == np.signbit(wanted))
    return same | (np.isnan(got) & np.isnan(wanted))


def assert_all(passed, function, arguments, got, wanted):
    failures = [
        f"{function}({', '.join(repr(a[i]) for a in arguments)}) = {got[i]!r}, not {wanted[i]!r}"
        for i in np.flatnonzero(~passed)[:10]
    ]
    assert not failures, "\n".join(failures)
