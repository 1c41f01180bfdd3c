"""Seeded random tile kernels.

All their values are small whole numbers, so that NumPy's results are exact in any order.
"""

import math
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import gpu, tile
from tests.fuzz.kit import LAYOUTS, Chooser, Unfit, define, laid_out
from tests.tiles.tile_kit import check, numbers

SIZES = [1, 2, 3, 4, 7, 8, 12, 16, 16, 24, 32, 32, 33, 48, 64, 64, 80, 128]
TYPES = ["int8", "int16", "int32", "int64", "float16", "float32", "float32", "float64"]
STORED_TYPES = ["float32", "float16", "int32"] * 2 + ["int16", "int64", "float64"]
FACTORS = ["float16", "float16", "bfloat16", "int8", "float8_e4m3fn", "float32", "float64"]
OPTIONS = {
    "warps": [None, None, None, 1, 2, 3, 4, 4, 6, 8, 8, 12],
    "stages": [None, None, 1, 2, 3],
    "copy": [None, None, None, "async", "plain"],
    "matrix": [None, None, None, None, "warp", "scalar"],
    "blocks": [None, None, 1, 2],
}
GRID, MOST_ELEMENTS = (2, 2), 4096
BLOCK = "gpu.block_id(0), gpu.block_id(1)"


class Variable(NamedTuple):
    name: str
    shape: tuple


class Program(Chooser):
    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.arrays, self.tiles, self.counters, self.depth = [], [], [], [], 1
        self.options = {name: self.pick(values) for name, values in OPTIONS.items()}
        self.steps = [self.elementwise, self.reduce, self.view, self.join, self.along_an_axis]
        self.steps += [self.view, self.loop, self.branch, self.through_memory, self.indexed]
        self.steps += [self.other_types, self.scattered]
        self.steps += [self.through_threads] * self.chance(0.3) + [self.product] * self.pick([0, 3])
        # A tidy program keeps to what copy engines and tensor cores take.
        self.tidy = self.chance(0.5)
        self.steps += [self.products] * 16 * self.tidy
        self.factor_type, self.factors = self.pick(FACTORS[:5] * 2 + FACTORS), []
        self.new(self.shape())
        self.statements(self.random.randint(1, 3 if self.tidy else 6))
        for each in self.tiles[-3:]:
            self.store(each)
        names = ", ".join(f"x{number}" for number in range(len(self.arrays)))
        head = [f"# {self.options}", f"def program(trips, {names}):"]
        self.source = "\n".join([*head, *self.lines, ""])

    def emit(self, line):
        self.lines.append("    " * self.depth + line)

    def define(self, expression, shape):
        self.tiles.append(Variable(f"t{len(self.lines)}", tuple(shape)))
        self.emit(f"{self.tiles[-1].name} = {expression}")
        return self.tiles[-1]

    @contextmanager
    def inside(self, header):
        self.emit(header)
        outer, self.depth = (list(self.tiles), list(self.factors)), self.depth + 1
        yield
        (self.tiles, self.factors), self.depth = outer, self.depth - 1

    def shape(self):
        rank = self.pick([1, 2, 2, 2, 3, 4])
        while math.prod(shape := [self.pick(SIZES) for _ in range(rank)]) > MOST_ELEMENTS:
            pass
        return tuple(shape)

    def array(self, shape, dtype, aligned=False):
        values = numbers(shape, getattr(lw, dtype), len(self.arrays))
        layouts = ["dense"] * (30 if self.tidy else 6) + ["fortran"] * 4
        self.arrays.append(
            laid_out(values, self.pick(layouts + LAYOUTS[: -1 if aligned else None]))
        )
        return f"x{len(self.arrays) - 1}"

    def load(self, shape, dtype=None):
        tidy = self.chance(0.95 if self.tidy else 0.5)
        sizes = [size + (-size % 16 + 16 if tidy else self.pick([0, 0, 1, 5])) for size in shape]
        if self.chance(0.1):  # The array is smaller than the tile, or empty.
            axis = self.random.randrange(len(shape))
            sizes[axis] = self.pick([0, 1, shape[axis] // 2])
        moving = ["gpu.block_id(0)", "gpu.block_id(1)", *self.counters * 2]
        starts = [
            self.pick(["0", f"16 * {self.pick(moving)}"] if tidy else [*moving, "-1", "0", "2"])
            for _ in shape
        ]
        array, fill = (
            self.array(sizes, dtype or self.pick(TYPES)),
            int(not tidy and self.chance(0.5)),
        )
        return f"tile.load({array}, ({', '.join(starts)},), {tuple(shape)}, {fill})"

    def new(self, shape):
        if self.chance(0.15):
            flat = f"tile.arange({math.prod(shape)}, np.int32)"
            return self.define(f"{flat}.reshape({shape}) % 5 - 2", shape)
        return self.define(self.load(shape), shape)

    def some(self):
        return self.pick(self.tiles[-2:] if self.chance(0.7) else self.tiles)

    def of_shape(self, shape):
        fitting = [each for each in self.tiles if each.shape == tuple(shape)]
        return self.pick(fitting) if fitting and self.chance(0.8) else self.new(tuple(shape))

    def small(self, expression, dtype=None):
        return f"(({expression}).astype(np.int32) % 7 - 3).astype(lw.{dtype or self.pick(TYPES)})"

    def store(self, t):
        sizes = [size + self.pick([0, -size % 16 if self.tidy else 3]) for size in t.shape]
        array = self.array((*GRID, *sizes), self.pick(STORED_TYPES))
        start = ", ".join(self.pick(["0"] * 6 + ["1", "-2"]) for _ in t.shape)
        mask = f", mask={self.of_shape(t.shape).name} > 0" if self.chance(0.2) else ""
        if self.chance(0.5):
            self.emit(f"tile.store({array}[{BLOCK}], ({start},), {t.name}{mask})")
        else:
            self.emit(f"tile.store({array}, ({BLOCK}, {start}), {t.name}{mask})")
        return f"{array}[{BLOCK}]"

    def statements(self, count):
        for _ in range(count):
            self.pick(self.steps)(self.some())

    def elementwise(self, t):
        shape = [self.pick([size, size, 1]) for size in t.shape][self.pick([0, 0, -1]) :]
        forms = ["{0} + {1}", "{1} * {0}", "np.maximum({0}, {1})", "np.where({1} > 0, {0}, {1})"]
        self.define(self.small(self.pick(forms).format(t.name, self.of_shape(shape).name)), t.shape)

    def reduce(self, t):
        name, rank = self.pick(["sum", "max", "min", "argmax", "argmin", "any"]), len(t.shape)
        count = 1 if name.startswith("arg") else self.random.randint(1, rank)
        axes = tuple(self.random.sample(range(rank), count))
        keep = count == rank or self.chance(0.5)
        shape = np.zeros(t.shape).sum(axes, keepdims=keep).shape
        call = f"{t.name}.astype(np.float32).{name}({axes if count > 1 else axes[0]}, {keep=})"
        result = self.define(self.small(call.replace("keep", "keepdims")), shape)
        if keep and self.chance(0.5):
            self.define(self.small(f"{t.name} - {result.name}"), t.shape)
        elif self.chance(0.2):
            self.define(self.small(f"{t.name} + {result.name}.max()"), t.shape)

    def view(self, t):
        def part(size):
            first = self.pick([0, size // 2, self.random.randrange(size)])
            last = self.pick([size, self.random.randint(first + 1, size)])
            return self.pick([":", f"{first}:{last}", f"{first}::2", f"{first}::-1", "::3"])

        rank, size = len(t.shape), math.prod(t.shape)
        divisor = self.pick([n for n in range(1, 129) if size % n == 0])
        suffix = self.pick(
            [
                f".transpose({self.random.sample(range(rank), rank)})",
                f".reshape({self.pick([(divisor, -1), (-1, divisor), -1, t.shape[::-1]])})",
                f"[{', '.join(map(part, t.shape))}]",
                f"[..., {self.random.randrange(t.shape[-1])}, None]",
            ]
        )
        self.define(t.name + suffix, eval(f"t{suffix}", {"t": np.zeros(t.shape)}).shape)

    def join(self, t):
        axis, shape = self.random.randrange(len(t.shape)), list(t.shape)
        shape[axis] = self.pick([shape[axis], self.pick(SIZES)])
        if math.prod(shape) + math.prod(t.shape) <= MOST_ELEMENTS:
            other = self.of_shape(shape)
            shape[axis] += t.shape[axis]
            parts = f"{t.name}.astype(np.int16), {other.name}.astype(np.int8)"
            self.define(f"np.concatenate(({parts}), {axis})", shape)

    def along_an_axis(self, t):
        axis = self.random.randrange(len(t.shape))
        forms = ["{}.astype(np.int32).cumsum({})"] * 3
        forms += ["np.sort({}, {})", "np.argsort({}, {}, kind='stable')"]
        self.define(self.small(self.pick(forms).format(t.name, axis)), t.shape)

    def through_memory(self, t):
        array, corner = self.store(t), (0,) * len(t.shape)
        if self.chance(0.4):  # It is read back through another argument.
            self.arrays.append(self.arrays[int(array[1 : array.index("[")])])
            array = f"x{len(self.arrays) - 1}[{BLOCK}]"
        if self.chance(0.5):
            self.emit(f"{array}[{corner}] += {array}[{(-1,) * len(t.shape)}]")
        self.define(f"tile.load({array}, {corner}, {t.shape})", t.shape)

    def through_threads(self, t):
        name = f"s{len(self.lines)}"
        self.emit(f"{name} = gpu.shared({t.shape}, np.float32)")
        self.emit(f"tile.store({name}, {(0,) * len(t.shape)}, {t.name})")
        with self.inside(f"for k in range(gpu.thread_id(0), {name}.size, gpu.block_dim(0)):"):
            self.emit(f"{name}.ravel()[k] += k % 2")
        self.define(f"tile.load({name}, {(0,) * len(t.shape)}, {t.shape})", t.shape)

    def indexed(self, t):
        index, mask = f"{t.name}.astype(np.int32)", self.pick(["None", f"{t.name} != 1"])
        if self.chance(0.5):
            table = self.array((7,), self.pick(TYPES))
            self.define(f"tile.gather({table}, {index}, 2, mask={mask})", t.shape)
        else:
            table = self.array((7,), "int32", aligned=True)
            self.emit(f"tile.atomic_add({table}, {index} % 7 - 3, 1, mask={mask})")

    def other_types(self, t):
        type_ = self.pick(["bool", "uint8", "uint16", "uint32", "uint64", "complex64", "bfloat16"])
        other, own = self.load(t.shape, type_), f"abs({t.name}).astype(lw.{type_})"
        forms = ["({} + {})", "({} * {})", "({} == {})", "np.flip({}, 0) * {}"]
        forms += ["({} ^ {})", "({} // {})", "({} << {})", "({} - {})"] * type_.startswith("u")
        value = self.pick(forms).format(other, own)
        if type_ != "bfloat16" and self.chance(0.4):
            method = self.pick(["sum(-1, keepdims=True)", "cumsum(0)"])
            value = f"({value}).{method} + {own}"
        self.define(self.small(f"({value}).real"), t.shape)

    def scattered(self, t):
        size, mask = math.prod(t.shape), self.pick(["None", f"{t.name} != 1"])
        array = f"{self.array((*GRID, size), 'int32', aligned=True)}[{BLOCK}]"
        order = self.pick(["{0}", "-1 - {0}", "({0} + 5) % {1}"]).format(
            f"tile.arange({size})", size
        )
        name = self.pick(["scatter", "atomic_add", "atomic_min", "atomic_max"])
        indices, values = f"({order}).reshape({t.shape})", f"{t.name}.astype(np.int32)"
        call = f"tile.{name}({array}, {indices}, {values}, mask={mask})"
        self.emit(call) if name == "scatter" else self.define(call, t.shape)
        self.define(f"tile.load({array}, 0, {size}).reshape({t.shape})", t.shape)

    def factor(self, shape, dtype):
        turned = self.chance(0.3)
        shape = shape[::-1] if turned else shape
        if self.chance(0.7):
            return self.define(self.load(shape, dtype), shape).name + ".T" * turned
        return f"{self.of_shape(shape).name}.astype(np.float32).astype(lw.{dtype})" + ".T" * turned

    def dot(self, m, n, k, addend):
        dtype = self.pick(FACTORS)
        a, b = self.factor((m, k), dtype), self.factor((k, n), dtype)
        call = f"tile.dot({a}, {b}, {addend}, precision={self.pick([None, 'tf32', 'fast'])!r})"
        # The tiles that other statements take must have types that NumPy promotes.
        self.tiles = [t for t in self.tiles if t.name not in (a.rstrip(".T"), b.rstrip(".T"))]
        return call, "int32" if dtype == "int8" else "float64" if dtype == "float64" else "float32"

    def product(self, t):
        m, k = t.shape if len(t.shape) == 2 and max(t.shape) <= 128 else (64, self.pick(SIZES))
        m = self.pick([m, m, 64, 128])
        n = self.pick([size for size in SIZES if size * m <= 2 * MOST_ELEMENTS])
        if self.chance(0.5):
            result = self.define(self.dot(m, n, k, None)[0], (m, n))
        else:
            result, line = self.define("", (m, n)), len(self.lines) - 1
            with self.repeated():
                call, dtype = self.dot(m, n, k, result.name)
                self.emit(f"{result.name} = {call}")
            self.lines[line] += f"tile.zeros({(m, n)}, lw.{dtype})"
        self.tiles.remove(result)
        if self.chance(0.3):
            self.store(result)
        self.define(self.small(result.name), (m, n))

    def shared_factor(self, shape):
        """One that other products may use too, either way round."""
        known = [each.name for each in self.factors if each.shape == shape]
        known += [f"{each.name}.T" for each in self.factors if each.shape == shape[::-1]]
        if known and self.chance(0.6):
            return self.pick(known)
        if self.chance(0.15):
            return self.small(self.of_shape(shape).name, self.factor_type)
        turned = self.chance(0.3)
        shape = shape[::-1] if turned else shape
        self.define(self.load(shape, self.factor_type), shape)
        self.factors.append(self.tiles.pop())
        return self.factors[-1].name + ".T" * turned

    def accumulate(self, sums, depth):
        def add():
            total = self.pick(sums)
            a, b = map(self.shared_factor, [(total.shape[0], depth), (depth, total.shape[1])])
            addend = self.pick([total.name] * 8 + ["None", f"-{total.name}"])
            precision = self.pick([None, "fast", "fast"])
            self.emit(f"{total.name} = tile.dot({a}, {b}, {addend}, {precision=})")

        def within(construct):
            with construct:
                self.accumulate(sums, depth)

        def jump():
            with self.inside(f"if {self.condition()}:"):
                self.emit(self.pick(["break", "continue", "return"] if self.counters else ["pass"]))

        def look():
            self.define(self.small((total := self.pick(sums)).name), total.shape)

        steps = [add] * 6 + [jump, look, lambda: self.store(self.pick(sums))]
        if self.depth < 4:
            steps += [lambda: within(self.repeated())] * (1 if self.counters else 16)
            steps += [lambda: within(self.inside(f"if {self.condition()}:"))]
        for _ in range(self.pick([1, 1, 2, 3])):
            self.pick(steps)()

    def products(self, _):
        m, n = self.pick([16, 64, 64, 128, 128, 192]), self.pick([16, 32, 48, 64, 64, 96])
        kind = {"int8": "int32", "float64": "float64"}.get(self.factor_type, "float32")
        shapes = [(m, n), (m, self.pick([n, 32]))][: self.pick([1, 1, 2])]
        sums = [self.define(f"tile.zeros({shape}, lw.{kind})", shape) for shape in shapes]
        del self.tiles[-len(sums) :]
        self.accumulate(sums, self.pick([16, 32, 32, 64, 64, 96]))
        for total in sums:
            self.store(total)
        if self.chance(0.5):
            self.pick(self.steps[:5])(self.define(self.small(sums[0].name), sums[0].shape))

    def condition(self):
        known = ["gpu.block_id(0) == 1", "trips > 1", *(f"{k} == 1" for k in self.counters)]
        return self.pick([*known, f"{self.some().name}.astype(np.int32).sum() % 2 == 0"])

    @contextmanager
    def repeated(self):
        name = f"k{len(self.lines)}"
        stops = ["trips", "trips", "2", "trips - 3", "gpu.block_id(1) + 1"]
        stop = self.pick([*stops, f"abs({self.array(GRID, 'int32')}[{BLOCK}])"])
        if self.chance(0.8):
            header = f"for {name} in range({stop}):"
        else:
            self.emit(f"{name} = -1")
            header = f"while ({name} := {name} + 1) < {stop}:"
        with self.inside(header):
            self.counters.append(name)
            yield
            self.counters.pop()

    def update(self, *carried):
        self.statements(self.pick([0, 1, 2]))
        values = [self.of_shape(each.shape).name for each in carried]
        values = [f"{name}.astype(np.float32)" for name in values]
        if self.chance(0.6):
            values[0] = self.small(f"{carried[0].name} + {values[0]}", "float32")
        self.emit(f"{', '.join(each.name for each in carried)} = {', '.join(values)}")

    def carried(self, t):
        return self.define(f"{t.name}.astype(np.float32)", t.shape)

    def loop(self, t):
        if self.depth < 3:
            carried = self.carried(t), self.carried(self.pick([t, self.some()]))
            with self.repeated():
                self.update(*carried)
                if self.chance(0.4):
                    with self.inside(f"if {self.condition()}:"):
                        self.emit(self.pick(["break", "continue", "break", "continue", "return"]))
                    self.update(*carried[::-1])

    def branch(self, t):
        if self.depth < 3:
            carried = self.carried(t)
            for header in [f"if {self.condition()}:", "else:"][: self.pick([1, 2])]:
                with self.inside(header):
                    self.update(carried)

    def check(self, place):
        function = define(self.source, "program", {"np": np, "lw": lw, "gpu": gpu, "tile": tile})
        try:
            check(place, function, GRID, 3, *self.arrays, **self.options)
        except lw.CompileError as error:
            if "would fit" in str(error):
                raise Unfit from error
            raise
