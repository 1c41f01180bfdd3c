"""Derive the math library's coefficients and tables, and write them to `coefficients.py`.

Takes no arguments and needs mpmath. Each polynomial is a weighted least-squares fit at Chebyshev
nodes, which is close to minimax. Its coefficients are rounded lowest first, and the higher ones
make up for each rounding. The worst weighted error is printed in units of 2**-precision.
"""

import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpmath import mp

mp.prec = 640  # The normal equations square the condition number.
OUTPUT = Path(__file__).parent.parent / "src/lanewise/language/math/coefficients.py"
TYPES = (np.float32, np.float64)
HEADER = '''"""The math library's constants, by float type. Polynomials are lowest degree first.

Written by tools/fit_polynomials.py: change that script, not this file.
"""

import numpy as np

# fmt: off
'''


class Fit(NamedTuple):
    """The polynomial P(v) close to `target`, whose error counts `weight` times in the result."""

    name: str
    meaning: str
    terms: tuple[int, int]
    start: Any
    stop: Any
    target: Callable[[Any], Any]
    weight: Callable[[Any], Any]
    words: int = 1


def exponential(name: str, base: Any, terms: tuple[int, int]) -> Fit:
    reach = 0.5001 / mp.log(base, 2)
    meaning = f"{name.lower()}(v) = 1 + v P(v)"
    return Fit(
        name, meaning, terms, -reach, reach, lambda v: (base**v - 1) / v, lambda v: v / base**v
    )


def series(
    name: str, terms: tuple[int, int], reach: Any, function: Any, head: Any, power: int
) -> Fit:
    """Fit function(v) = head(v) + v**power P(v**2), to a relative error."""
    return Fit(
        name,
        f"the terms from v**{power} on, as v**{power} P(v**2)",
        terms,
        0,
        reach**2,
        lambda z: (function(mp.sqrt(z)) - head(mp.sqrt(z))) / mp.sqrt(z) ** power,
        lambda z: mp.sqrt(z) ** power / function(mp.sqrt(z)),
    )


def scaled_erfc(v: Any) -> Any:
    x = 3 * (1 + v) / (1 - v)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def stirling_rest(z: Any) -> Any:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def twice_atanh(v: Any) -> Any:
    return 2 * mp.atanh(v / 2)


HALF_LN2, EIGHTH_TURN, LOG_REACH = 0.5001 * mp.ln2, 1.008 * mp.pi / 4, mp.mpf("0.3432")
FITS = (
    exponential("EXP", mp.e, (6, 11)),
    exponential("EXP2", mp.mpf(2), (6, 11)),
    exponential("EXP10", mp.mpf(10), (6, 11)),
    Fit("EXPM1", "expm1(v) = v + v**2 P(v)", (6, 11), -HALF_LN2, HALF_LN2,
        lambda v: (mp.expm1(v) - v) / v**2, lambda v: v**2 / mp.expm1(v)),
    Fit("LOG1P", "log1p(v) = v + v**2 P(v)", (9, 0), mp.sqrt(0.5) - 1, mp.sqrt(2) - 1,
        lambda v: (mp.log1p(v) - v) / v**2, lambda v: v**2 / mp.log1p(v)),
    series("TWICE_ATANH_OF_HALF", (0, 7), LOG_REACH, twice_atanh, lambda v: v, 3),
    series("TWICE_ATANH_OF_HALF_TAIL", (3, 7), LOG_REACH, twice_atanh, lambda v: v + v**3 / 12, 5),
    series("SIN", (3, 6), EIGHTH_TURN, mp.sin, lambda v: v, 3),
    series("COS", (4, 7), EIGHTH_TURN, mp.cos, lambda v: 1, 2),
    series("TAN", (6, 14), EIGHTH_TURN, mp.tan, lambda v: v, 3),
    series("ASIN", (5, 12), 0.5, mp.asin, lambda v: v, 3),
    series("ATAN", (8, 20), 1, mp.atan, lambda v: v, 3),
    series("SINH", (3, 5), HALF_LN2, mp.sinh, lambda v: v, 3),
    series("COSH", (3, 5), HALF_LN2, mp.cosh, lambda v: 1, 2),
    series("TANH", (5, 0), 0.7, mp.tanh, lambda v: v, 3),
    series("SINC_PI", (5, 8), 0.5, mp.sincpi, lambda v: 1, 2),
    series("ERF_MINUS_IDENTITY", (7, 12), 1, mp.erf, lambda v: v, 1),
    Fit("LOG2_ERFC", "log2(erfc(1 + v)) = P(v)", (7, 18), 0, 5,
        lambda v: mp.log(mp.erfc(1 + v), 2), lambda v: mp.erfc(1 + v)),
    Fit("SCALED_ERFC", "(1 + 2 x) exp(x**2) erfc(x) = 1 + P((x - 3) / (x + 3))", (11, 23),
        -1, 0.81, lambda v: scaled_erfc(v) - 1, lambda v: 1 / scaled_erfc(v)),
    Fit("LOG_GAMMA", "lgamma(2 + v) = (1 - euler) v + v**2 P(v)", (8, 18), -0.5, 0.5,
        lambda v: (mp.loggamma(2 + v) - (1 - mp.euler) * v) / v**2, lambda v: 2 * v),
    Fit("STIRLING", "lgamma(x) = Stirling's formula + P(1 / x**2) / x", (2, 6), 0, mp.mpf(1) / 64,
        stirling_rest, mp.sqrt),
    Fit("RECIPROCAL_GAMMA", "1 / gamma(1 + v) = 1 + v P(v), as high and low words", (15, 28),
        -0.5, 0.5, lambda v: (mp.rgamma(1 + v) - 1) / v, lambda v: v, words=2),
)  # fmt: skip
SPLIT_CONSTANTS = {
    "LN_2": (mp.ln2, 2),
    "LOG2_E": (1 / mp.ln2, 2),
    "LOG10_2": (mp.log10(2), 2),
    "LOG10_E": (1 / mp.ln10, 2),
    "HALF_PI": (mp.pi / 2, 3),
    "TWELFTH": (mp.mpf(1) / 12, 2),
    "ONE_MINUS_EULER": (1 - mp.euler, 2),
    "STIRLING_OFFSET": ((mp.log(2 * mp.pi) - 1) / 2, 2),
}


def split(value: Any, kind: Any, words: int) -> list[float]:
    """Floats of type `kind`, largest first, whose sum is closest to `value`."""
    parts: list[float] = []
    for _ in range(words):
        parts.append(float(kind(float(value - mp.fsum(parts)))))
    return parts


def solve(fit: Fit, kind: Any, terms: int) -> list[float]:
    count = 6 * terms
    middle, radius = mp.mpf(fit.start + fit.stop) / 2, mp.mpf(fit.stop - fit.start) / 2
    nodes = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * count)) for i in range(count)]
    # Highest degree first, so that back substitution meets the lowest coefficient first.
    basis = mp.matrix([[fit.weight(v) * v**k for k in reversed(range(terms))] for v in nodes])
    wanted = mp.matrix([fit.weight(v) * fit.target(v) for v in nodes])
    lower = mp.cholesky(basis.T * basis)
    projected = mp.lu_solve(lower, basis.T * wanted)
    solution = mp.zeros(terms, 1)
    coefficients = []
    for row in reversed(range(terms)):
        rest = projected[row] - mp.fdot(lower[:, row], solution)
        parts = split(rest / lower[row, row], kind, fit.words)
        solution[row] = mp.fsum(parts)
        coefficients += parts
    precision = fit.words * (np.finfo(kind).nmant + 1)
    error = mp.norm(basis * solution - wanted, mp.inf) * 2**precision
    print(f"{fit.name:26}{kind.__name__} {terms:3} terms, error {float(error):.2g}")
    return coefficients


def fraction_words(value: Callable[[], Any], kind: Any) -> list[int]:
    """One word of zeros, then as many words of a fraction as the largest float can call for."""
    width = np.finfo(kind).bits
    with mp.workprec(1600):
        count = np.finfo(kind).maxexp // width + 4
        return [int(mp.ldexp(value(), width * i)) % 2**width for i in range(count + 1)]


def render(name: str, meaning: str, rows: dict[Any, list[Any]], table: str = "") -> str:
    """A dict of tuples. The items of a run-time table are typed: `table` is "float" or "uint"."""
    lines = [f"# {name}: {meaning}.", f"{name} = {{"]
    for kind, values in rows.items():
        items = [hex(value) if table == "uint" else str(kind(value)) for value in values]
        opening, closing = "(", "),"
        if table:
            opening, closing = f"tuple(map(np.{table}{np.finfo(kind).bits}, (", "))),"
        text = f"np.{kind.__name__}: {opening}{', '.join(items)}{closing}"
        lines += textwrap.wrap(text, 100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    return "\n".join([*lines, "}\n"])


def main() -> None:
    blocks = [HEADER]
    for name, (value, words) in SPLIT_CONSTANTS.items():
        rows = {kind: split(value, kind, words) for kind in TYPES}
        blocks.append(render(name, f"a sum of {words} words", rows))
    for fit in FITS:
        rows = {kind: solve(fit, kind, n) for kind, n in zip(TYPES, fit.terms, strict=True) if n}
        blocks.append(render(fit.name, fit.meaning, rows, "float" if fit.words > 1 else ""))
    for name, meaning, fraction in (
        ("TURNS_PER_RADIAN", "the bits of 1 / (2 pi)", lambda: 1 / (2 * mp.pi)),
        ("TURNS_PER_OCTAVE", "the bits of log(2) / (2 pi)", lambda: mp.ln2 / (2 * mp.pi)),
    ):
        bits = {kind: fraction_words(fraction, kind) for kind in TYPES}
        blocks.append(render(name, meaning, bits, "uint"))
    OUTPUT.write_text("".join(blocks))


if __name__ == "__main__":
    main()
