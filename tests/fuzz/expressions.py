"""Random expressions over every type of number, whose values plain Python and NumPy give exactly.

Where the language knowingly differs from them, the text calls a function with two meanings:

| Call | In a kernel | In Python |
|---|---|---|
| `cast(T, x)` | `T(x)` | converts, wrapping and saturating |
| `becomes(T, x)` | `x`, which the compiler must convert by itself | the same |
| `typed(T, x)` | `x`, after asserting that its type is `T` | the same |
| `unknown(c)` | `c`, which cannot be folded to spare a join | `c` |

No product of floats meets a sum, since the two may be fused, and the sign of a NaN is never read.
"""

import math
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import gpu
from tests.fuzz.kit import Chooser

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
EXOTIC = [lw.bfloat16, lw.float8_e4m3fn, lw.float8_e5m2, lw.float8_e4m3fnuz, lw.float8_e5m2fnuz]
TYPES = [np.bool, *INTEGERS, np.float16, np.float32, np.float64, np.complex64, np.complex128]
STRONG = {bool: np.bool, int: np.int64, float: np.float64, complex: np.complex128}
LITERALS = [0, 1, 1, 2, 3, 7, 31, 64, 100, 255, -1, -3, 2**31, 2**40, 0.5, 0.1, -2.0, 1e6, True, 2j]

# The kinds of the type that the operands promote to, and what takes them.
ARITHMETIC = {
    "biufc": ["({} + {})"] * 2,
    "iufc": ["({} - {})"] * 2,
    "biu": ["({} * {})"] * 2 + ["({} & {})", "({} | {})", "({} ^ {})"],
    "iu": ["({} << {})", "({} >> {})", "({} // {})", "({} % {})", "divmod({}, {})[1]"],
    "f": ["({} / {})", "({0} * {1} / {1})", "({0} * {1} / {0})", "({} // {})", "({} % {})"],
}
UFUNCS = {
    "iuf": ["(np.minimum({}, {}) + 0)", "(np.fmax({}, {}) + 0)", "np.fmod({}, {})"],
    "iu": ["np.gcd({}, {})", "np.floor_divide({}, {})", "np.true_divide({}, {})"],
    "f": ["np.nextafter({}, {})", "np.heaviside({}, {})"],
    "biufc": ["np.logical_xor({}, {})", "np.add({}, {})"],
}
UNARY = {
    "biufc": ["(not {})", "np.isnan({})", "np.isfinite({})"],
    "iufc": ["(-{})", "(-{})"],
    "iuf": ["abs({})", "np.sign({})"],
    "iu": ["(~{})", "({} ** 3)", "np.bitwise_count({})", "np.square({})"],
    "f": [*(f"np.{name}({{}})" for name in ("floor", "ceil", "trunc", "rint", "sqrt", "isinf"))],
    "c": ["{}.real", "{}.imag", "{}.conjugate()", "{}.real"],
}


def kind(type_):
    return "f" if type_ in EXOTIC else np.dtype(type_).kind


def spelled(type_):
    return ("" if type_ in STRONG else "lw." if type_ in EXOTIC else "np.") + type_.__name__


def promoted(first, second):
    """The rules of docs/language.md, by way of NumPy's own."""
    if first is second:
        return first
    narrow = [each for each in (first, second) if each in (np.float16, *EXOTIC)]
    if len(narrow) == 2:
        return np.float32
    both = (np.float16 if each in EXOTIC else each for each in (first, second))
    result = np.result_type(*(each(1) if each in STRONG else each for each in both)).type
    if first in STRONG and second in STRONG:
        return type(result(1).item())
    return narrow[0] if result is np.float16 else result


def converted(to, x):
    if type(x) is to:
        return x
    if to in STRONG:
        return converted(STRONG[to], x).item()
    x = np.float32(x) if type(x) in EXOTIC else STRONG.get(type(x), type(x))(x)
    if to in INTEGERS and x.dtype.kind == "f":
        x, limits = float(x), np.iinfo(to)
        return to(0 if math.isnan(x) else int(min(max(x, limits.min), limits.max)))
    if to in EXOTIC:  # ml_dtypes rounds twice, which is harmless once the first is to odd.
        exact, x = x.item(), np.float32(x)
        if float(x) != exact and x == x and not x.view(np.uint32) & 1:
            x = np.nextafter(x, np.float32(np.inf if exact > float(x) else -np.inf))
    return x.astype(to)


def _typed(type_, x):
    assert type(x) is type_, f"{type(x)} should be {type_}"
    return x


IN_PYTHON = {"np": np, "lw": lw, "cast": converted, "becomes": converted, "typed": converted}
IN_PYTHON["unknown"] = bool
IN_KERNELS = IN_PYTHON | {"cast": lambda to, x: to(x), "becomes": lambda _, x: x, "typed": _typed}
IN_KERNELS["unknown"] = lambda condition: bool(condition) != (gpu.global_id(0) < 0)


class Term(NamedTuple):
    text: str
    type: type
    literal: bool = False

    def call(self, name, type_):
        return Term(f"{name}({spelled(type_)}, {self.text})", type_)


def samples(generator, shape, type_, wild):
    """Small numbers. If `wild`, also those at the ends of the type's range, and any bits at all."""
    dtype, sort = np.dtype(type_), kind(type_)
    if sort == "c":
        return samples(generator, (*shape, 2), type(type_(0).real), wild).view(type_)[..., 0]
    if sort == "b":
        return generator.integers(0, 2, shape).astype(bool)
    small = generator.integers(0 if sort == "u" else -9, 10, shape)
    values = np.array(small / 2 if sort == "f" else small).astype(type_)
    if not wild:
        return values
    if sort == "f":
        ends = np.array([np.nan, np.inf, -np.inf, -0.0, 2.0**31, 2.0**63, 2.0**64, 255.5, 1e-40])
    else:
        low, high = np.iinfo(type_).min, np.iinfo(type_).max
        ends = np.array([low, low + 1, high, high - 1, high // 2 + 1, dtype.itemsize * 8], type_)
    bits = generator.integers(0, 256, (*shape, dtype.itemsize), np.uint8).view(type_)[..., 0]
    # A signalling NaN is not ignored by every fmax.
    bits = np.where(bits == bits, bits, values)
    which = generator.integers(0, 4, shape)
    values = np.where(which == 0, generator.choice(ends, shape).astype(type_), values)
    return np.where(which == 1, bits, values)


def require_same(actual, expected, what):
    """The signs of zeros count, and any NaN is as good as another."""
    if actual.dtype.kind == "c":
        require_same(actual.real, expected.real, what)
        require_same(actual.imag, expected.imag, what)
        return
    if kind(actual.dtype.type) == "f":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        wrong = (actual.view(np.int64) != expected.view(np.int64)) & ~(
            np.isnan(actual) & np.isnan(expected)
        )
    else:
        wrong = actual != expected
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(f"{what}{list(at)} is {actual[at]!r}, and should be {expected[at]!r}")


class Expressions(Chooser):
    """A subclass gives the `atom()`s, which must be known only at run time."""

    def expression(self, depth):
        if depth <= 0:
            return self.atom()
        makers = [self.arithmetic] * 5 + [self.ufunc, self.unary, self.unary, self.comparison]
        makers += [self.conversion, self.conversion, self.choice, self.bits, self.complex_product]
        while not (term := self.pick(makers)(depth - 1)):
            pass
        return term

    def real(self, depth):
        term = self.expression(depth)
        return term if kind(term.type) != "c" else self.applied("{}.imag", term)

    def of_type(self, type_, depth, how="cast"):
        term = self.expression(depth) if kind(type_) in "bc" else self.real(depth)
        return term if term.type is type_ else term.call(how, type_)

    def condition(self, depth=0):
        while not (term := self.comparison(depth)):
            pass
        if self.chance(0.2):
            return f"({term.text} {self.pick(['and', 'or'])} {self.condition()})"
        return term.text

    def operands(self, depth):
        first = self.expression(depth)
        if self.chance(0.3):
            literal = self.pick(LITERALS)
            second = Term(f"({literal})", type(literal), literal=True)
        else:
            second = self.expression(self.random.randint(0, depth))
        pair = self.random.sample([first, second], 2)
        return *pair, promoted(first.type, second.type)

    def form(self, table, type_):
        forms = [form for kinds, some in table.items() if kind(type_) in kinds for form in some]
        return self.pick(forms) if forms else None

    def applied(self, form, *terms, common=None):
        """None if NumPy refuses it. The operands meet in the type `common`."""
        if form is None:
            return None
        stand_ins = [t.text if t.literal else f"{spelled(common or t.type)}(1)" for t in terms]
        try:
            with np.errstate(all="ignore"):
                type_ = type(eval(form.format(*stand_ins), dict(IN_PYTHON)))
        except (TypeError, ValueError, ArithmeticError):
            return None
        type_ = np.dtype(np.dtype(type_).name).type if type_ not in STRONG else type_
        # Python's numbers neither wrap nor divide by zero, and ml_dtypes promotes in its own way.
        if common and any(t.type in EXOTIC or (t.type in STRONG and not t.literal) for t in terms):
            terms = [t.call("becomes", STRONG.get(common, common)) for t in terms]
            type_ = common if common in EXOTIC and kind(type_) == "f" else type_
        elif common in (np.complex128, np.float64) and terms[0].type is complex:
            terms = [terms[0].call("becomes", common), terms[1]]  # A float64 is a Python float too.
        term = Term(form.format(*(t.text for t in terms)), type_)
        return term.call("typed", type_) if type_ in STRONG or self.chance(0.1) else term

    def arithmetic(self, depth):
        first, second, common = self.operands(depth)
        form = self.form(ARITHMETIC, common)
        if common is bool or (common in EXOTIC and ("//" in form or "%" in form)):
            return None
        if common is int and "<<" in form and second.literal and len(second.text) > 5:
            return None  # Python would make an enormous integer.
        return self.applied(form, first, second, common=common)

    def ufunc(self, depth):
        first, second, common = self.operands(depth)
        if common in EXOTIC or (form := self.form(UFUNCS, common)) is None:
            return None
        if common is np.float16 and "nextafter" in form:  # It is refused.
            return None
        if "logical" in form or "true" in form:  # These have loops of their own for weak numbers.
            return (
                None if {first.type, second.type} - {*TYPES} else self.applied(form, first, second)
            )
        return self.applied(form, first, second, common=common)

    def comparison(self, depth):
        first, second, common = self.operands(depth)
        tests = ["==", "!="] + ["<", "<=", ">", ">=", "<", ">"] * (kind(common) != "c")
        exact = all(kind(each.type) in "biu" for each in (first, second))
        form = f"({{}} {self.pick(tests)} {{}})"
        return self.applied(form, first, second, common=None if exact else common)

    def unary(self, depth):
        term = self.expression(depth)
        if term.type in EXOTIC:
            return self.applied(self.pick(["(-{})", "abs({})", "np.isnan({})"]), term)
        return self.applied(self.form(UNARY, term.type), term, common=term.type)

    def conversion(self, depth):
        return self.of_type(self.pick([*TYPES, int, float, bool, self.pick(EXOTIC)]), depth)

    def joined(self, first, second):
        """The type of a variable that is either. None if a constant does not fit it."""
        common = promoted(first.type, second.type)
        return common if self.applied("{} + {}", first, second, common=common) else None

    def choice(self, depth):
        first, second, _ = self.operands(depth)
        if (common := self.joined(first, second)) is None:
            return None
        text = f"({first.text} if unknown({self.condition()}) else {second.text})"
        if common in INTEGERS and {first.type, second.type} <= {*INTEGERS} and self.chance(0.5):
            text = f"{self.pick(['min', 'max'])}({first.text}, {second.text})"
        return Term(text, common).call("typed", common)

    def bits(self, depth):
        term = self.of_type(self.pick(INTEGERS), depth)
        size = np.dtype(term.type).itemsize
        to = self.pick([each for each in INTEGERS if np.dtype(each).itemsize == size])
        return Term(f"{term.text}.view({spelled(to)})", to)

    def complex_product(self, depth):
        """Of small whole numbers, so that it is exact."""
        if self.chance(0.6):
            return None
        type_ = self.pick([np.complex64, np.complex128])
        a, b, c = (self.of_type(np.int8, depth - 1).call("cast", type_).text for _ in range(3))
        return Term(f"(({a} + {b} * 1j) * ({c} - 2j))", type_)
