"""Branches and loops, with every thread taking its own path."""

import numpy as np
import pytest
from language_checks import assert_like_python, define, run

import lanewise as lw

VALUES = np.random.default_rng(0).integers(-9, 30, 23)
WEIGHTS = tuple(k * k % 17 for k in range(100))


def branches(n, x):
    if n < 0:
        return -1, 0, 0
    if n % 3 == 0:
        a, b = n, 2.5
    elif n % 3 == 1:
        a, b = -n, n
    else:
        a = b = 7
    c = 1 if n > 20 else 2 if n > 10 else 3
    return a, b, c


def short_circuits(n, x):
    guarded = 0 <= n < len(x) and x[n] > 5
    return guarded, n and 5, n % 2 or n % 3 or -4, not n, 3 < n <= 10 != n, None or n


def ranges(n, x):
    up = down = stepped = backward = 0
    for k in range(n):
        up += k
    for k in range(n, 2, -3):
        down = down * 3 + k
    for k in range(-n, 20, n or 1):
        stepped += k * k
    for k in reversed(range(1, n, 4)):
        backward = backward * 5 + k
    for k in range(n, 9) if n % 2 else range(n, 0, -2):
        up = up * 2 + k
    return up, down, stepped, backward, len(range(3, n, 2)), n in range(2, 30, 7), bool(range(n))


def iterators(n, x):
    a = b = c = d = 0
    for k, value in enumerate(x[:n], 2):
        a += k * value
    for left, right, k in zip(x, x[::-1], range(n), strict=False):
        b += left * right - k
    for value in reversed(x[n:]):
        c = c * 2 + value
    for k, (weight, value) in enumerate(zip((1, 2.5, n), x, strict=False)):
        d += k * weight * value
    for weight in WEIGHTS:
        d += weight * n
    return a, b, c, d, sum(map(lambda u, v: u * v, x, range(n)))


def breaks_and_else(n, x):
    for position, value in enumerate(x):  # noqa: B007
        if value == n:
            break
    else:
        position = -1
    total, k = 0, n
    while k > 0:
        k -= 1
        if k % 2:
            continue
        if total > 90:
            break
        total += k
    else:
        total = -total
    for step in (1, 2, 3, 4):
        if step == n:
            continue
        if step + 4 == n:
            break
        total += step
    else:
        total *= 2
    return position, total, k


def nested_jumps(n, x):
    count = 0
    for a in range(n):
        for b in range(a):
            if a * b == 91:
                return a, b
            if (a + b) % 7 == 6:
                break
            count += 1
        else:
            continue
        if count > 50 and n % 2:
            break
        count += 2
    return count, -1


def endless_loop(n, x):
    steps, n = 0, abs(n) + 1
    while True:
        if n == 1:
            return steps
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1


def walrus(n, x):
    total = 0
    while (n := n - 3) > 0:
        total += n
    if total > 4 and (half := total // 2) > 9:
        total = half
    return total, n, (m := total + 1) * m


def assigned_on_some_paths(n, x):
    if n > 4:
        late, row = n * 2, x[n % 5 :]
    for k in range(n):
        last = k * k
    return (late + row[0] if n > 4 else 0), (last + k if n > 0 else 0)


def temporaries_may_differ(n, x):
    if n % 2:
        scratch = (n, n)
        result = scratch[0]
    else:
        scratch = x
        result = scratch[3]
    del scratch
    return result


def swapped_in_a_loop(n, x):
    a, b, front, back = 0, 1, x[:10], x[::-2]
    for _ in range(n):
        a, b = b, a + b
        front, back = back, front
    return a, b, front[1], len(back)


def unrolled_when_needed(n, x):
    mixed, total, k = (n, (1, 2), 0.5), 0, 0
    for position in range(3):
        item = mixed[position]
        total += item[1] if isinstance(item, tuple) else item
    while k < 3:
        item = mixed[k]
        total += len(item) if isinstance(item, tuple) else item
        k += 1
    return total


def loop_variable_is_a_copy(n, x):
    total = 0
    for k in range(n):
        k += 5
        n = 0
        total += k
    for _ in range(0):
        total = None
    return total


def generators(n, x):
    return (
        sum(x[k] * k for k in range(min(n, len(x)))),
        sum(value for value in x if value > n if value % 2),
        sum(a * b for a in range(n) if a % 3 for b in range(a) if b != 2),
        sum(sum(a + b for b in range(a)) for a in range(n)),
        any(value == n for value in x if value > 3),
        all(value != n for value in x if value % 2),
        any(x[k] > -100 for k in (0, 1000)),
        max(value * n for value in x),
        min(abs(n - k) for k in (3, 17, 30) if k > 3),
    )


def loop_over_a_filter(n, x):
    total = 0
    for value in (a * b for a in range(n) for b in (1, 2) if a % 4):
        if value == 18:
            continue
        if value > 50:
            break
        total += value
    else:
        total = -total
    return total


@pytest.mark.parametrize(
    "function",
    [
        *(branches, short_circuits, ranges, iterators, breaks_and_else, nested_jumps),
        *(endless_loop, walrus, assigned_on_some_paths, temporaries_may_differ),
        *(swapped_in_a_loop, unrolled_when_needed, loop_variable_is_a_copy),
        *(generators, loop_over_a_filter),
    ],
)
def test_gives_what_python_gives(place, function):
    assert_like_python(place, function, VALUES)


def test_reading_a_variable_that_this_thread_never_assigned(place):
    def f(out, n):
        if n > 0:
            late = 1
        out[0] = late

    out = np.zeros(1)
    run(place, f, out, 1)
    assert out[0] == 1
    with pytest.raises(lw.KernelError, match="`late` is read before it is assigned"):
        run(place, f, out, 0)


def test_a_loop_reads_what_its_earlier_trips_assigned(place):
    def f(out, first):
        for row in range(3):
            for k in range(2):
                if row > first:
                    out[0] += previous * k  # noqa: F821
            previous = row + 0.5  # noqa: F841

    def never(out, n):
        for k in range(n):
            total += k  # noqa: F821
        out[0] = total

    out = np.zeros(1)
    run(place, f, out, 0)
    assert out[0] == 0.5 + 1.5
    with pytest.raises(lw.KernelError, match="`previous` is read before it is assigned"):
        run(place, f, out, -1)
    with pytest.raises(lw.CompileError, match=r"(?s)`total` is read before.*total \+= k"):
        run(place, never, out, 2)


def test_a_step_of_zero(place):
    def f(out, step):
        for k in range(0, 3, step):
            out[k] = 1

    with pytest.raises(lw.KernelError, match="step of a range is zero"):
        run(place, f, np.zeros(3), 0)


def test_a_long_elif_chain(place):
    clauses = "".join(
        f"    elif n == {k}:\n        {'return 1, 2' if k % 50 == 7 else f'a = {k * k} + n'}\n"
        for k in range(1, 250)
    )
    text = f"def f(n):\n    a = b = 0\n    if n < 0:\n        b = 1\n{clauses}    return a, b"
    assert_like_python(place, define(text), inputs=range(-2, 255))


def _random_block(random, depth, in_loop):
    def term():
        first, second = random.choice(list("abcn"), 2)
        return f"({first} * {random.integers(1, 9)} + {second})"

    for _ in range(random.integers(1, 4)):
        sort = random.integers(0, 6) if depth else 0
        test = f"{term()} % {random.integers(2, 5)} == 0"
        if sort < 2:
            yield f"{random.choice(list('abc'))} = {term()} % 101"
        elif sort == 2:
            yield f"if {test}:"
            jumps = ["return a, b, c", *["break", "continue"] * 2 * int(in_loop)]
            yield f"    {random.choice(jumps)}"
        else:
            if sort == 4:
                yield f"for k{depth} in {random.choice([f'range({term()} % 4)', '(1, 2)'])}:"
            elif sort == 5:
                yield f"left{depth} = {term()} % 4"
                yield f"while (left{depth} := left{depth} - 1) >= 0:"
            else:
                yield f"if {test}:"
            yield from (f"    {s}" for s in _random_block(random, depth - 1, in_loop or sort > 3))
            if random.integers(2):
                yield "else:"
                yield from (f"    {s}" for s in _random_block(random, depth - 1, in_loop))


@pytest.mark.parametrize("seed", range(6))
def test_random_programs(place, seed):
    lines = ["a, b, c = n, 1, 2", *_random_block(np.random.default_rng(seed), 3, False)]
    text = "\n    ".join(["def f(n):", *lines, "return a, b, c"])
    assert_like_python(place, define(text))
