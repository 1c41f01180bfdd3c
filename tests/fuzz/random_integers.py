"""Random kernels, and what each gives when Python runs it one thread at a time.

The source suits both. Sums, products and the like are calls, so that Python can wrap them.
"""

import operator
from types import SimpleNamespace

import numpy as np

import lanewise as lw
from lanewise import gpu
from tests.fuzz.kit import LAYOUTS, Chooser, Unfit, define, indented, laid_out

EXTREMES = [2**30, 2**31 - 1, 2**31, 2**32, 2**32 + 1, 2**62, 2**63 - 1, -(2**31), -(2**63)]
UFUNCS = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "floordiv": np.floor_divide},
    **{"mod": np.mod, "lshift": np.left_shift, "rshift": np.right_shift},
}
CASTS = {to.__name__: to for to in (np.int8, np.uint8, np.int16, np.int32, np.uint32)}
SIZES = ["len(a)", "len(b)", "m.shape[0]", "m.shape[1]"]
ARRAYS = [("a[{}]", "len(a)"), ("b[{}]", "len(b)"), ("own[{}]", "4"), ("view[{}]", "len(view)")]
ARRAYS += [("m[{}, -1]", "m.shape[0]"), ("m[0][{}]", "m.shape[1]")]


class Program(Chooser):
    """Most accesses are guarded and most guards are right, so proofs are often close calls."""

    def __init__(self, seed):
        super().__init__(seed)
        self.variables = ["p", "q", "r"]
        self.counters = []
        self.wild = self.pick([0, 0, 0.05, 0.2])
        self.source = self.function()
        self.options = self.thread_options()
        self.layouts = [self.pick(["dense"] * 6 + LAYOUTS) for _ in "abm"]

    def atom(self):
        if self.chance(self.wild):
            return str(self.pick(EXTREMES))
        small = str(self.random.randint(-2, 8))
        launch = self.pick([*SIZES, "n", "w", "gpu.block_dim(0)"])
        ids = self.pick(["i", "i", "gpu.thread_id(0)", "gpu.block_id(0)"])
        return self.pick([small, launch, ids, self.pick(self.variables), *self.counters])

    def number(self, depth=2):
        if depth == 0 or self.chance(0.3):
            return self.atom()
        a, b, small = self.number(depth - 1), self.number(depth - 1), self.random.randint(1, 4)
        # Two constants would be folded with Python's unbounded integers.
        a = f"add({a}, n)" if a.lstrip("-").isdigit() else a
        return self.pick(
            [
                *(f"{name}({a}, {self.pick([b, small])})" for name in [*UFUNCS, "add", "sub"]),
                *(f"{name}({a}, {b})" for name in ("min", "max", "add", "sub")),
                f"({a} {self.pick('&&|^')} {b})",
                f"({a} if {self.condition(0)} else {b})",
                f"absolute({a})",
                f"{self.pick(list(CASTS))}({a})",
            ]
        )

    def condition(self, depth=1):
        if depth and self.chance(0.3):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick([f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"({a} & {b})"])
        test = self.pick(["<", "<", "<=", ">", ">=", "==", "!="])
        return f"({self.pick([*self.variables, 'i', *self.counters])} {test} {self.number(depth)})"

    def access(self):
        array, size = self.pick(ARRAYS)
        index = self.pick([self.number(), self.number(1), *self.counters])
        size = self.pick(SIZES) if self.chance(0.1) else size
        target = self.pick(self.variables)
        use = self.pick([f"{target} = int({array})", f"total = mix(total, int({array}))"])
        if array.startswith("own") and self.chance(0.5):
            use = f"{array} = {self.number(1)}"
        shown = f"add(k, {self.pick([-1, 1])})" if self.chance(0.1) else "k"
        guard = self.pick([f"0 <= k < {size}"] * 6 + [f"k < {size}", f"-{size} <= k < {size}"])
        return self.pick(
            [[f"k = {index}", f"if {guard}:", "    " + use.format(shown)]] * 5
            + [[use.format(f"max(min({index}, {size} - 1), 0)")]]
            + [[use.format(f"mod({index}, {size})")], [use.format(index)]]
        )

    def loop(self, depth):
        name = f"j{len(self.counters)}"
        start, stop = self.pick(["0", "i", self.number(1)]), self.pick([*SIZES, self.number(1)])
        step = self.pick(
            ["1", "1", "2", "3", "-1", "-2", "gpu.block_dim(0)", f"({self.atom()} or 1)"]
        )
        start, stop = (stop, start) if step[0] == "-" else (start, stop)
        head = [f"for {name} in range({start}, {stop}, {step}):"]
        if self.chance(0.3):
            test = self.pick(["<", "<=", "!=", ">"])
            head = [f"{name} = {start}", f"while {name} {test} {stop}:"]
            head += [f"    {name} = add({name}, {step})"]
        self.counters.append(name)
        body = ["fuel -= 1", "if fuel < 0:", "    break", *self.block(depth - 1)]
        self.counters.pop()
        return head + indented(body)

    def statement(self, depth):
        kind = self.pick(
            ["set", "step", "access", "access", "view"] + ["if", "loop", "jump"] * depth
        )
        variable = self.pick(self.variables)
        if kind == "set":
            return [f"{variable} = {self.number()}", f"total = mix(total, {variable})"]
        if kind == "step":
            name = self.pick(["add", "add", "sub", "mul", "floordiv"])
            return [f"{variable} = {name}({variable}, {self.pick(['1', '2', self.atom()])})"]
        if kind == "view":
            start, stop = (self.pick(["", self.number(1)]) for _ in range(2))
            return [f"view = {self.pick('ab')}[{start}:{stop}:{self.pick([1, 1, 2, -1, -3])}]"]
        if kind == "jump":
            jump = self.pick(["return total", *["break", "continue"] * bool(self.counters)])
            return [f"if {self.condition()}:", f"    {jump}"]
        if kind == "if":
            otherwise = ["else:", *indented(self.block(depth - 1))] if self.chance(0.4) else []
            return [f"if {self.condition()}:", *indented(self.block(depth - 1)), *otherwise]
        return self.loop(depth) if kind == "loop" else self.access()

    def block(self, depth):
        return [line for _ in range(self.random.randint(1, 3)) for line in self.statement(depth)]

    def function(self):
        work = [*self.block(2), *self.block(3), "return mix(mix(mix(total, p), q), r)"]
        lines = ["p, q, r, total, fuel, view = i, 0, n, i, 30, a"]
        lines += ["own[:] = 3"] * any("own" in line for line in work) + work
        return "\n".join(["def body(i, a, b, m, n, w, own):", *indented(lines), ""])

    def check(self, place, count=5):
        run = compiled(self.source).with_options(**self.options).on(place)
        for grid, block, *arrays, n, w in launches(self.seed, count):
            arguments = *map(laid_out, arrays, self.layouts), n, w
            out = np.zeros(grid * block, np.int64)
            try:
                run[grid, block](*arguments, out)
                results = out.tolist()
            except lw.KernelError:
                results = None
            except lw.CompileError as error:  # Variables that are still constants fold unbounded.
                if "out of bounds for int64" in str(error):
                    raise Unfit from error
                raise
            assert results == interpreted(self.source, grid, block, *arguments), (block, arguments)


def compiled(source):
    add, mul = operator.add, operator.mul
    names = {name: getattr(operator, name) for name in UFUNCS}
    names |= {name: lambda x, to=to: int(to(np.int64(x))) for name, to in CASTS.items()}
    names |= {"gpu": gpu, "absolute": abs, "mix": lambda total, x: add(mul(total, 31), x)}
    body, has_own = define(source, "body", names), "own[" in source

    @lw.kernel
    def run(a, b, m, n, w, out):
        i = gpu.global_id(0)
        out[i] = body(i, a, b, m, n, int(w), gpu.local(4, np.int64) if has_own else None)

    return run


def interpreted(source, grid, block, a, b, m, n, w):
    """Each thread's result, or None if one of them indexes out of range."""
    names = {
        name: lambda x, y, ufunc=ufunc: int(ufunc(np.int64(x), np.int64(y)))
        for name, ufunc in UFUNCS.items()
    }
    names |= {name: lambda x, to=name: int(np.int64(x).astype(to)) for name in CASTS}
    names["mix"] = lambda total, x: names["add"](names["mul"](total, 31), x)
    names["absolute"] = lambda x: int(np.abs(np.int64(x)))
    body, results = define(source, "body", names), []
    for i in range(grid * block):
        ids = {"thread_id": i % block, "block_id": i // block, "block_dim": block}
        names["gpu"] = SimpleNamespace(**{key: lambda _, x=x: x for key, x in ids.items()})
        try:
            with np.errstate(all="ignore"):
                results.append(body(i, a, b, m, n, int(w), np.zeros(4, np.int64)))
        except IndexError:
            return None
    return results


def launches(seed, count):
    """Ordinary ones come first, so that the later ones meet code that rests on launch facts."""
    generator = np.random.default_rng(seed)
    for launch in range(count):
        least = 12 if launch == 0 else int(launch < count - 1)
        shapes = generator.integers(least, 20, 4)
        a, b = (generator.integers(-3, 20, size) for size in shapes[:2])
        m = generator.integers(0, 256, shapes[2:]).astype(np.uint8)
        n, w = generator.integers(1 if launch == 0 else -3, 12, 2).tolist()
        if launch >= count - 3:
            n, w = int(generator.choice([n, *EXTREMES])), generator.choice([w, 2**31 - 1, -(2**31)])
        grid, block = generator.integers(1, (3, 6 if launch % 2 == 0 else 20)).tolist()
        yield grid, block, a, b, m, n, np.int32(w)
