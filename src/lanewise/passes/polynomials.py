"""Polynomials with integer coefficients. An unknown is an int, and a term a sorted tuple of them.

They are plain dicts, never changed once made, and hold no zero coefficient.
"""

from __future__ import annotations

from collections.abc import Mapping

Polynomial = dict[tuple[int, ...], int]
Frozen = tuple[tuple[tuple[int, ...], int], ...]
Interval = tuple[int, int]

ONE: Polynomial = {(): 1}


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def unknown(name: int) -> Polynomial:
    return {(name,): 1}


def add(left: Polynomial, right: Polynomial, scale: int = 1) -> Polynomial:
    """left + scale * right."""
    result = dict(left)
    for term, coefficient in right.items():
        if total := result.get(term, 0) + scale * coefficient:
            result[term] = total
        else:
            result.pop(term, None)
    return result


def shifted(polynomial: Polynomial, amount: int) -> Polynomial:
    return add(polynomial, ONE, amount)


def negated(polynomial: Polynomial) -> Polynomial:
    return add({}, polynomial, -1)


def gap(high: Polynomial, low: Polynomial, at_least: int = 0) -> Polynomial:
    """What is not negative exactly when high - low >= at_least."""
    difference = add(high, low, -1)
    return shifted(difference, -at_least) if at_least else difference


def multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    if left == ONE:
        return right
    result: Polynomial = {}
    for first, a in left.items():
        for second, b in right.items():
            term = tuple(sorted(first + second))
            result[term] = result.get(term, 0) + a * b
    return {term: coefficient for term, coefficient in result.items() if coefficient}


def last_unknown(polynomial: Polynomial) -> int:
    """The greatest unknown, or -1."""
    return max([term[-1] for term in polynomial if term], default=-1)


def isolate(polynomial: Polynomial, name: int) -> tuple[Polynomial, Polynomial] | None:
    """(a, b) such that it is a * name + b, if it is linear in `name`, its greatest unknown."""
    coefficient, rest = {}, {}
    for term, number in polynomial.items():
        if not term or term[-1] != name:
            rest[term] = number
        elif len(term) > 1 and term[-2] == name:
            return None
        else:
            coefficient[term[:-1]] = number
    return coefficient, rest


def interval_product(first: Interval, second: Interval) -> Interval:
    corners = (
        first[0] * second[0],
        first[0] * second[1],
        first[1] * second[0],
        first[1] * second[1],
    )
    return min(corners), max(corners)


def interval(polynomial: Polynomial, intervals: Mapping[int, Interval]) -> Interval:
    low = high = 0
    for term, coefficient in polynomial.items():
        part = intervals[term[0]] if term else (1, 1)
        for name in term[1:]:
            part = interval_product(part, intervals[name])
        low += coefficient * part[coefficient < 0]
        high += coefficient * part[coefficient > 0]
    return low, high


def frozen(polynomial: Polynomial) -> Frozen:
    return tuple(sorted(polynomial.items()))
