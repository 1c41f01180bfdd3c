"""Sine, cosine and tangent of float32 or float64 values, accurate for arguments of any size.

An angle is reduced to a count of quarter turns and a rest within an eighth of a turn of zero.
"""

import numpy as np

from lanewise.language.math.coefficients import COS, HALF_PI, SIN, TAN, TURNS_PER_RADIAN
from lanewise.language.math.double_word import Pair, moderate_quotient, ordered_sum
from lanewise.language.math.formats import FORMATS, bits_of, flip_sign, nearest_integer
from lanewise.language.primitives import (
    Float,
    Integer,
    copied,
    fma,
    multiply_high,
    polynomial,
    select,
)

# Up to here, three words of pi / 2 leave the rest accurate and inside the polynomials' range.
MODEST_ANGLE = {np.float32: 2.0**17, np.float64: 2.0**40}


def _fraction_of_turn(size: Float, table: tuple[Integer, ...]) -> tuple[Integer, Integer]:
    """The first two words of the fraction of size * table, by Payne and Hanek's method."""
    form = FORMATS[type(size)]
    bits = size.view(form.unsigned)
    implicit = 1 << form.fraction_bits
    mantissa = (bits & (implicit - 1)) | implicit
    # Earlier bits of the table only add whole turns. The table opens with a word of zeros.
    position = (bits >> form.fraction_bits) - (form.bias + form.fraction_bits - form.width)
    index, shift = np.int32(position // form.width), position & (form.width - 1)
    first, second, third = table[index], table[index + 1], table[index + 2]
    back = shift ^ (form.width - 1)
    first = (first << shift) | (second >> 1 >> back)
    second = (second << shift) | (third >> 1 >> back)
    third = (third << shift) | (table[index + 3] >> 1 >> back)
    partial = mantissa * second
    low = partial + multiply_high(mantissa, third)
    return mantissa * first + multiply_high(mantissa, second) + form.unsigned(low < partial), low


def reduce_exactly(size: Float, table: tuple[Integer, ...]) -> tuple[Float, Integer]:
    """(rest in radians, quarter turns) of size >= 1 in the unit whose turns `table` spells out."""
    form = FORMATS[type(size)]
    width = form.width
    high, low = _fraction_of_turn(size, table)
    quarters = ((high + (1 << (width - 3))) >> (width - 2)).view(form.signed)
    # The signed rest goes into three floats exactly, since its leading bits may cancel.
    cut = width // 3
    top = form.real((high << 2).view(form.signed) >> (cut + 2))
    middle = form.real(((high & ((1 << cut) - 1)) << cut) | (low >> (width - cut)))
    bottom = form.real(low & ((1 << (width - cut)) - 1))
    rest, error = ordered_sum(top, middle * 2.0 ** (-2 * cut))
    error = fma(bottom, 2.0 ** -(width + cut), error)
    rest, error = ordered_sum(rest, error)
    half_pi = HALF_PI[type(size)]
    angle = fma(rest, half_pi[0], fma(rest, half_pi[1], error * half_pi[0]))
    return select(size < np.inf, angle * 2.0 ** (cut + 2 - width), np.nan), quarters


def _reduce(size: Float) -> tuple[Float, Integer]:
    count, quarters = nearest_integer(size, 2 / np.pi)
    rest = size
    for word in HALF_PI[type(size)]:
        rest = fma(count, -word, rest)
    if size > MODEST_ANGLE[type(size)]:
        rest, quarters = reduce_exactly(size, TURNS_PER_RADIAN[type(size)])
    return rest, quarters


def sincos_of_reduced(rest: Float, quarters: Integer, sign: Float) -> Pair:
    """The sine and cosine of ±(rest + quarters * pi / 2), negated if `sign` is."""
    square = rest * rest
    sine = fma(rest * square, polynomial(square, SIN[type(rest)]), rest)
    cosine = fma(square, polynomial(square, COS[type(rest)]), 1.0)
    odd = (quarters & 1) != 0
    to_sign = FORMATS[type(rest)].width - 2
    return (
        flip_sign(select(odd, cosine, sine), (quarters << to_sign) ^ bits_of(sign)),
        flip_sign(select(odd, sine, cosine), (quarters + 1) << to_sign),
    )


def sincos(x: Float) -> Pair:
    """The sine and the cosine, for little more than the cost of one."""
    rest, quarters = _reduce(abs(x))
    return sincos_of_reduced(rest, quarters, x)


def sin(x: Float) -> Float:
    """The sine."""
    return copied(sincos, x)[0]


def cos(x: Float) -> Float:
    """The cosine."""
    return copied(sincos, x)[1]


def tan(x: Float) -> Float:
    """The tangent."""
    rest, quarters = _reduce(abs(x))
    square = rest * rest
    tangent = fma(rest * square, polynomial(square, TAN[type(x)]), rest)
    steep = moderate_quotient(type(x)(-1), tangent)
    return flip_sign(select((quarters & 1) != 0, steep, tangent), bits_of(x))
