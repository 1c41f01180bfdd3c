"""Seeded arguments for the math tests, as arrays of the float or complex type asked for."""

import itertools
import zlib

import numpy as np


def generator(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def any_finite(rng, kind, count):
    """Random bit patterns: every exponent is as likely as another."""
    values = np.frombuffer(rng.bytes(count * np.dtype(kind).itemsize), kind).copy()
    values[~np.isfinite(values)] = 1
    return values


def signs(rng, count):
    return rng.choice([-1.0, 1.0], count)


def near(rng, kind, count, centres):
    """Values from one ulp to a factor of two away from the centres."""
    distance = signs(rng, count) * 2 ** rng.uniform(-np.finfo(kind).nmant - 1, -1, count)
    return (rng.choice(centres, count) * (1 + distance)).astype(kind)


def neighbours(centres, kind, reach):
    """Every float within `reach` steps of each centre."""
    bits = np.array(centres, kind).view(f"i{np.dtype(kind).itemsize}")
    return (bits[:, None] + np.arange(-reach, reach + 1, dtype=bits.dtype)).view(kind).ravel()


def spread(rng, kind, count):
    """The whole range, with more weight where functions change form, overflow or underflow."""
    info, share = np.finfo(kind), count // 8
    landmarks = [0.5, 1, 2, 8, np.pi / 2, np.pi, np.log(info.max), np.log(info.tiny), info.maxexp]
    parts = [
        any_finite(rng, kind, share),
        signs(rng, share) * 2 ** rng.uniform(-30, 60, share),
        signs(rng, share) * near(rng, kind, share, landmarks),
        signs(rng, share) * info.tiny * 2 ** rng.uniform(-info.nmant, 2, share),
        *(rng.uniform(-end, end, share) for end in (1, 4, 30, 1.2 * info.maxexp)),
    ]
    return rng.permutation(np.concatenate(parts).astype(kind))


def pairs(rng, kind, count):
    """Unrelated pairs, and pairs of about the same size."""
    x, y = spread(rng, kind, count), spread(rng, kind, count)
    with np.errstate(over="ignore"):
        similar = (x * rng.uniform(-2, 2, len(x))).astype(kind)
    return x, np.where((rng.random(len(x)) < 0.4) & np.isfinite(similar), similar, y)


def power_pairs(rng, kind, count):
    """Bases and exponents whose powers cover the whole range; negative bases get integers."""
    x, info = spread(rng, kind, count), np.finfo(kind)
    x[abs(x) == 1] = 3
    octaves = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x))
    y = octaves / np.log2(abs(x).astype(np.float64))
    return x, np.where(x < 0, np.rint(y), y).astype(kind)


def special_values(kind):
    info = np.finfo(kind)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, info.max, np.inf]
    return np.array([*sizes, *(-kind(size) for size in sizes), np.nan], kind)


def grid(*axes):
    """Every combination, as one array for each axis."""
    return tuple(np.array(column) for column in zip(*itertools.product(*axes), strict=True))


def as_complex(real, imaginary):
    """Unlike `real + 1j * imaginary`, this keeps infinities and signed zeros."""
    return np.stack([real, imaginary], axis=-1).view(np.result_type(real, np.complex64)).ravel()


def plane(rng, kind, count):
    """Complex values of every size, with more near the unit circle. `kind` is a part's type."""
    x, y = pairs(rng, kind, count)
    turn = rng.uniform(-np.pi, np.pi, count // 8)
    radius = near(rng, np.float64, len(turn), [1])
    x[: len(turn)], y[: len(turn)] = radius * np.cos(turn), radius * np.sin(turn)
    swapped = rng.random(len(x)) < 0.5
    return as_complex(np.where(swapped, y, x), np.where(swapped, x, y))
