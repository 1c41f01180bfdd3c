"""What a kernel cannot do is refused with its line. Large kernels work, and absurd ones fail."""

import dataclasses
import random
from typing import NamedTuple

import numpy as np
import pytest
from language_checks import assert_like_python, define, refusal

import lanewise as lw
from lanewise.frontend import limits


class Pair(NamedTuple):
    a: int
    b: int


@dataclasses.dataclass(frozen=True)
class Box:
    size: int


class Plain:
    pass


def counting(n):
    yield n


def forever(n):
    return forever(n + 1)


@lw.kernel
def other_kernel(x):
    pass


NAMES = {
    **{each.__name__: each for each in (Pair, Box, Plain, counting, forever, other_kernel)},
    **{"random": random, "dataclasses": dataclasses, "TABLE": {"a": 1}, "ITEMS": [1, 2]},
}
ARGUMENTS = (np.zeros(4, np.float32), np.zeros((4, 4), np.int8), 3)

# Each is the body of f(x, m, n), and a part of its message. The last line is the one at fault.
CASES = """
try: pass\\nfinally: pass @1 => `try` statement
with x: pass => `with` statement
import os => Import at the top
class A: pass => outside the kernel
match n:\\n case 1: pass @1 => elif
global g; g = 1 => global `g`
def g():\\n nonlocal n\\ng() @2 => Return the new value
async def g(): pass => not supported
del x[0] => Only a variable
return 1 => cannot return a value
yield 1 => Generators
for k in counting(n): pass @0 => Generators
forever(n) @0 => every path
{k for k in (1, 2)} => Use a tuple
missing => `missing` is not defined
y = y + 1 => before it is assigned
del n; n => before it is assigned
y = x if n else 0 => on one path
y = None\\nif n: y = 1\\nx[0] = y => None on another
y = x\\nfor k in range(n): y = m\\ny[0] => `y` is a 1-D array of float32 on one path
y = ()\\nfor k in range(n): y += (k,) => a tuple of 0
if n: g = lambda: 1\\nelse: g = lambda: 2\\ng() => on one path
m[0, 0] + 300 => out of bounds for int8
m[0, 0] = 128 => out of bounds for int8
np.uint64(n) ^ np.int64(n) => uint64 and int64
n + 2**70 => out of bounds for int64
x[0] = 10**400 => too large for a float
x[0] = 1j => .real
x[0] = None => None
x[0] = "one" => str
x[0] = (1, 2) => tuple
x[0] << 1 => float32
~x[0] => float32
-(x[0] > 0) => not
m[0, 0] ** -1 => negative power
2**2**100 => bits
x[0] * 1j < 1 => no order
x + 1 => index the array
x == 0 => index the array
m @ m => does not take
-x => Index it
if x: pass => no truth value
np.exp(x) => Index it
float(x) => Index it
x[0.5] => integers
x[n / 2] => Use //
x[x] => integers
x[x[0] > 0] => integers
x["a"] => integers
m[[0, 1]] => list
x[0, 0] => too many
m[..., ...] => one ellipsis
x[:0.5] => integers
x[0][0] => cannot be indexed
n[0] = 1 => cannot change
x.base => has no attribute
x.shape[1] => out of range
x.shape = (2, 2) => attribute
x.sum(axis=0) => axis
x.reshape(2.0, 2) => integers
m.transpose(0, 0) => each axis
x.view("nonsense") => element type
x.view(object) => element type
x.view(n) => element type
x[0].view(np.int8) => another size
x[0].astype(x) => element type
x.imag => imaginary
x.item() => number is needed
np.dot(x, 1) => cannot loop
np.sum(n) => array is needed
np.zeros(3) => gpu.local
np.linalg.norm(x) => not available
np.add(1, 2, out=n) => out
np.float32(1, 2) => argument
np.float32("many") => ValueError
np.longdouble(1) => element type
np.str_(n) => element type
np.where(n) => missing
np.finfo(n) => constants
np.iinfo(np.float32) => ValueError
random.random() => not available
open("file") => not available
math.sqrt() => takes 1
math.sqrt("4") => number is needed
math.sqrt(1j) => cmath
math.floor(1j) => complex
math.factorial(n) => constants
math.factorial("3") => integer
math.gcd(1.5, n) => integer
math.ldexp(1.0, 0.5) => integer
round(x[0], 0.5) => integer
round(1j) => complex
pow(n, 2, 5) => modulus
divmod(n) => missing
int("x") => ValueError
complex("1j") => number is needed
abs() => argument
len(n) => len()
len(k for k in x if k) => len()
max() => argument
max(n) => cannot loop
max(x, m) => does not take
max(k for k in x if k) => known at compile time
sum(n) => cannot loop
sorted((n, 1)) => constants
isinstance(n, 1) => TypeError
getattr(x, n) => constant string
type(n, 1, 2) => argument
range() => argument
range(1, 2, 0) => zero
range(x[0]) => integers
range(n).start => no attribute
range(n)[1:] => integers
slice() => TypeError
for k in n: pass => cannot loop
for a, b in x: pass => unpack
a, b = 1, 2, 3 => 3 values
a, *b = x => known at compile time
[k for k in range(n)] => known at compile time
[k for k in (1, 2) if n] => filter
[(j := k) for k in (1, 2)] => outside the comprehension
(1, 2)[2] => IndexError
()[n] => empty tuple
(1, x)[n] => chosen at run time
(1, 2)[n:] => known at compile time
(1, 2) * n => known at compile time
(1,) * 10**9 => at most
(1, 2) + 1 => TypeError
y = [1, 2]; y[0] = n => gpu.local
y = []; y.append(n) => gpu.local
ITEMS.append(n) => gpu.local
TABLE["b"] => KeyError
TABLE[n] => known at compile time
TABLE["a"] = 2 => cannot change
TABLE.update(a=2) => no attribute
{n: 1} => known at compile time
dict([1]) => unpack
dict(**n) => dict is needed
dict(a=1, **TABLE) => twice
n() => Only a function
(lambda: 1)(2) => takes 0
(lambda a: 1)() => missing
(lambda a: 1)(1, a=2) => twice
(lambda a: 1)(b=2) => no parameter
other_kernel(x) => plain function
other_kernel[1, 1](x) => kernel
Pair(1) => missing
Pair(1, n).c => no attribute
Pair(1, n)._replace(c=1) => no field
Box(n).size = 2 => attribute
Box(n) + 1 => does not take
Box(n) < Box(1) => does not take
Box(n)[0] => subscriptable
dataclasses.replace(n) => dataclass
Plain() => named tuple
super() => not available
"%d" % n => f-string
"{}".format(n) => f-string
"abc"[n] => known at compile time
f"{n}".upper() => no attribute
f"{x[0]:d}" => formatted
print(x) => cannot print
print(n, file=None) => file
print(*[n] * 1000) => at most
raise n => exception
raise => exception
n is len(x) => Use ==
x is m => arrays
1 in n => cannot loop
"""


@pytest.mark.parametrize("case", CASES.strip().splitlines())
def test_refused(case):
    body, message = case.split(" => ")
    body, marked, line = body.rpartition(" @") if body[-2] == "@" else (body, "", "")
    lines = body.split("\\n")
    function = define("\n    ".join(["def f(x, m, n):", *lines]), **NAMES)
    error = refusal(function, *ARGUMENTS)
    assert message in f"{error.message} {error.remedy}"
    if line != "0":
        assert error.location.chain()[-1].line == 1 + (int(line) if marked else len(lines))


def test_an_error_shows_the_chain_of_calls():
    text = """
    def helper(größe):
        return größe + größe.nothing

    def f(x):
        x[0] = helper(x[1])
    """
    lines = str(refusal(define(text), np.zeros(2))).splitlines()
    assert lines[1].endswith("line 5, in f") and lines[4].endswith("line 2, in helper")
    assert lines[2:4] + lines[5:7] == [
        "    x[0] = helper(x[1])",
        "           ^^^^^^^^^^^^",
        "    return größe + größe.nothing",
        "                   ^^^^^^^^^^^^^",
    ]


def test_long_code(place):
    lines = [f"v{k + 1} = (v{k} * 3 + {k}) % 1001 if n != {k} else 1" for k in range(250)]
    total = " + ".join(f"v{k}" for k in range(250))
    text = "\n    ".join(["def f(n):", "v0 = n", *lines, f"return {total}"])
    assert_like_python(place, define(text), inputs=range(8))


def test_deep_nesting(place):
    branches = [f"{' ' * k}if n > {k}:\n{' ' * k}     n += 1" for k in range(40)]
    helpers = [f"def g{k + 1}(n): return g{k}(n) + 1" for k in range(50)]
    body = "\n    ".join(["def f(n):", *branches, "return g50(n)"])
    text = "\n".join(["def g0(n): return n", *helpers, body])
    assert_like_python(place, define(text), inputs=range(-2, 4))


def test_nested_loops_are_not_walked_exponentially(monkeypatch):
    depth = 14
    opening = [f"{' ' * k}s{k} = 0\n{' ' * k} for i{k} in range(n):" for k in range(depth)]
    closing = [f"{' ' * (k + 1)}s{k} += s{k + 1}" for k in reversed(range(depth))]
    lines = ["def f(x, n):", *opening, f"{' ' * depth}s{depth} = x[0]", *closing, "x[0] = s0"]
    monkeypatch.setattr(limits, "STEPS", 2000)
    assert lw.compile(define("\n ".join(lines)), ARGUMENTS[0], 2).ir.count(" for ") == depth


def test_an_endless_loop_that_needs_a_constant_is_refused():
    error = refusal(define("def f(x):\n while True: (1, x)[len(x)]"), ARGUMENTS[0])
    assert "chosen at run time" in error.message
