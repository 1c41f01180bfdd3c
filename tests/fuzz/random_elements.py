"""Random kernels of about one element a thread, which read and write arrays that may overlap.

They have no races, because each array has a role. Of an *owned* one, a thread touches only its own
elements, through any of several views of them. A *table* is only read, and a *tally* only takes one
sort of atomic. So Python can run the threads in any order.
"""

import itertools
import math
import re
import traceback
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.passes import merging
from tests.fuzz import expressions
from tests.fuzz.expressions import INTEGERS, TYPES, Expressions, Term, kind, spelled
from tests.fuzz.kit import LAYOUTS, define, indented, laid_out, require_surroundings_intact

USUAL_TYPES = [np.float32, np.float32, np.int32, np.float16, np.float64, np.uint8, lw.bfloat16]
BLOCKS = {
    1: [(32,), (32,), (64,), (64,), (128,), (1,), (7,), (20,), (33,), (96,)],
    2: [(8, 4), (16, 2), (32, 2), (4, 8), (1, 16), (5, 3), (32, 1)],
    3: [(8, 2, 2), (4, 4, 2), (16, 1, 2), (3, 2, 3), (1, 1, 8)],
}
EXTENTS = {
    1: [(300,)] * 3 + [(1100,)],
    2: [(50, 14), (140, 5), (9, 70)],
    3: [(22, 6, 5), (40, 3, 9)],
}
# With these, a GPU makes the choices for small launches that it would for large ones.
THRESHOLDS = {"_MANY_THREADS": 64, "_MANY_LOOPING_THREADS": 128, "_LONG_ROW": 48, "_MANY_ROWS": 4}
NEIGHBOURS = ["{i}"] * 8 + ["{i} + 1", "{i} - 1", "{i} + 2", "{i} + 4", "{n} - {i}", "-1 - {i}"]
NEIGHBOURS += ["max({i} - 1, 0)", "min({i} + 2, {n} - 1)", "({i} + 1) % {n}", "{i} // 2", "{i} ^ 1"]
NEIGHBOURS += [
    "{i} & -4",
    "{i} % 3",
    "cast(np.uint8, {i})",
    "cast(np.int8, {i})",
    "np.int32({i}) + 1",
    "0",
]
# Where a thread's element lies along an axis, and how long that axis has to be.
POSITIONS = [("{i}", "{n}")] * 10 + [("{i} + 1", "{n} + 1"), ("{i} + 4", "{n} + 4")]
POSITIONS += [("{n} - 1 - {i}", "{n}"), ("3 * {i}", "3 * {n}"), ("{i} - 1", "{n}")]
ATOMICS = {"add": np.add, "min": np.minimum, "max": np.maximum}
ATOMICS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


class Array(NamedTuple):
    name: str
    type: type
    shape: tuple  # Of expressions in the extent.
    layout: str
    # Of an owned array: the indices of each of a thread's elements.
    places: tuple = ()
    # An expression that gives it as a view of an earlier array, for the launches that overlap them.
    view: str = ""


class Program(Expressions):
    def __init__(self, seed):
        super().__init__(seed)
        rank = self.pick([1, 1, 1, 2, 2, 3])
        self.ids, self.sizes = "ijk"[:rank], ["nx", "ny", "nz"][:rank]
        self.order = self.pick([1, -1, -1])  # Whether x runs along the first axis or the last.
        self.types = self.pick([[self.pick(USUAL_TYPES)], USUAL_TYPES, TYPES])
        self.layouts = self.pick([["dense"], ["dense"], ["dense", "offset"], LAYOUTS])
        self.careless, self.windows = self.chance(0.15), self.pick([0, 0, 0, 0.2])
        self.arrays, self.owned, self.tables, self.tallies = [], [], [], {}
        self.variables, self.counters, self.helpers = [], [], []
        self.names = itertools.count()
        self.frame = self.pick(["over", "over", "guard", "guard", "return", "return", "strided"])
        for _ in range(self.pick([1, 1, 2])):
            self.own()
        self.steps = [self.store] * 5 + [self.assign] * 3 + [self.update, self.branch]
        extras = [self.loop, self.jump, self.atomic, self.tally, self.call, self.row, self.scratch]
        extras += [self.flag, self.ticket]
        self.steps += self.random.sample(extras, self.pick([0, 1, 2, 4])) * 2
        self.steps += [self.failure] * self.careless
        lines = self.framed([*self.block(2, self.pick([1, 2, 4])), *self.store(0)])
        self.options = self.thread_options()
        parameters = ", ".join([*(each.name for each in self.arrays), *self.sizes, "s"])
        notes = [
            f"# {x.name}: {x.layout} {spelled(x.type)}[{', '.join(x.shape)}] {x.view}".rstrip()
            for x in self.arrays
        ]
        head = [f"# {self.options}", *notes, *self.helpers, f"def kernel({parameters}):"]
        self.source = "\n".join([*head, *lines, ""])

    def array(self, group, type_, shape, *rest):
        layout = self.pick(self.layouts)
        self.arrays.append(Array(f"a{len(self.arrays)}", type_, tuple(shape), layout, *rest))
        group.append(self.arrays[-1])
        return self.arrays[-1]

    def own(self):
        """Add an owned array, and others that may be views of it."""
        # If the array is too short, the thread that counts from its end meets another.
        positions = POSITIONS[:-1] if self.careless else POSITIONS
        axes = [
            [text.format(i=i, n=n) for text in self.pick(positions)]
            for i, n in zip(self.ids, self.sizes, strict=True)
        ][:: self.pick([self.order] * 5 + [-self.order])]
        index, shape = map(list, zip(*axes, strict=True))
        if len(index) > 1 and self.chance(0.2):
            index, shape = (
                ["i + nx * j" + " + nx * ny * k" * (len(index) > 2)],
                [" * ".join(self.sizes)],
            )
        width, form = self.pick([2, 3, 4]), self.pick(["one", "one", "one", "row", "run"])
        if form == "row":
            places, shape = [[*index, str(c)] for c in range(width)], [*shape, str(width)]
        elif form == "run":
            places = [[*index[:-1], f"{width} * ({index[-1]}) + {c}"] for c in range(width)]
            shape[-1] = f"{width} * ({shape[-1]})"
        else:
            places = [index]
        first = self.array(self.owned, self.pick(self.types), shape, places)
        for _ in range(self.pick([0, 1, 1, 2])):
            views = [(first.type, shape, places, "")]
            if first.type in INTEGERS:
                other = np.dtype(f"{'iu'[kind(first.type) == 'i']}{first.type(0).itemsize}").type
                views.append((other, shape, places, f".view({spelled(other)})"))
            if kind(first.type) == "c":
                views.append((type(first.type(0).imag), shape, places, ".imag"))
            if form == "row":
                views.append((first.type, shape, places, "[..., ::-1]"))
            if form == "row" or (form == "run" and " - 1)" not in places[0][-1]):
                views.append(
                    (first.type, [*shape[:-1], f"{shape[-1]} - 1"], places[:-1], "[..., 1:]")
                )
            if len(shape) > 1:
                views.append((first.type, shape[::-1], [each[::-1] for each in places], ".T"))
            *traits, suffix = self.pick(views)
            self.array(self.owned, *traits, first.name + suffix)

    def framed(self, body):
        ids = ["gpu.global_id({0})", "gpu.block_id({0}) * gpu.block_dim({0}) + gpu.thread_id({0})"]
        form = self.pick(ids[: 1 if self.frame == "over" else 2])
        lines = [f"{i} = {form.format(axis)}" for axis, i in enumerate(self.ids)]
        inside = " and ".join(f"{i} < {n}" for i, n in zip(self.ids, self.sizes, strict=True))
        first = self.owned[0]
        if first.shape == tuple(self.sizes[:: self.order]) and self.frame != "over":
            if first.places == [list(self.ids[:: self.order])] and self.chance(0.5):
                inside += f" and {first.places[0][0]} < len({first.name})"
        if self.frame == "guard":
            body = [f"if {inside}:", *indented(body)]
        elif self.frame == "return":
            body = [f"if not ({inside}):", "    return", *body]
        elif self.frame == "strided":
            body = [
                f"if {inside}:",
                "    for i in range(i, nx, gpu.global_size(0)):",
                *indented(indented(body)),
            ]
        return indented(lines + body)

    def element(self, array=None):
        array = array or self.pick(self.owned)
        return Term(f"{array.name}[{', '.join(self.pick(array.places))}]", array.type)

    def table(self):
        if len(self.tables) < 3 and (not self.tables or self.chance(0.4)):
            self.array(
                self.tables, self.pick(self.types), [f"{n} + 4" for n in self.sizes[:: self.order]]
            )
        return self.pick(self.tables)

    def neighbour(self):
        forms = NEIGHBOURS + [f"{{i}} + {k} % 3" for k in self.counters] * 6
        forms += ["{i} + 6", "{i} - {n} - 5"] * 2 * self.careless
        pairs = list(zip(self.ids, self.sizes, strict=True))[:: self.order]
        table, index = self.table(), [self.pick(forms).format(i=i, n=n) for i, n in pairs]
        return Term(f"{table.name}[{', '.join(index)}]", table.type)

    def index(self, size):
        """Into an axis of that size, from data."""
        number = self.of_type(np.int32, 0).text
        if self.careless and self.chance(0.5):
            return f"{number} * 5"
        return self.pick([f"{number} % {size}", f"min(max({number}, -1), {size} - 1)"])

    def gather(self):
        table = self.table()
        index = [
            self.pick([self.index(f"{table.name}.shape[{axis}]"), "0", i])
            for axis, i in enumerate(self.ids[:: self.order])
        ]
        return Term(f"{table.name}[{', '.join(index)}]", table.type)

    def window(self):
        """A number from a view of a table, whose bounds are known only at run time."""

        def bound():
            return self.pick(["", "", "2", "-3", "i % 7", "i % 9 - 6", "nx - i", "i + 3", "i"])

        def part():
            return f"{bound()}:{bound()}:{self.pick(['', '', '2', '-1', '-3', 'i % 3 * 3 - 2'])}"

        table, rank = self.table(), len(self.ids)
        view = table.name
        for _ in range(self.pick([1, 2])):
            view += f"[{', '.join(part() for _ in range(self.random.randint(1, rank)))}]"
            view += self.pick(["", "", "", ".T", "[None][0]", "[..., None].swapaxes(0, -1)[0]"])
        name, view = f"look{next(self.names)}", f"{view}[{':3, ' * rank}]"
        forms = ["len(v)", "v.size", "v.flat[-1]", "v.flat[v.size // 2]", "np.count_nonzero(v)"]
        forms += ["v.any()", f"v[{'-1, ' * rank}]"] + ["v.sum()"] * (table.type is not lw.bfloat16)
        forms += ["v.max()", "v.argmin()"] * (kind(table.type) != "c")
        result = f"np.float64(np.real({self.pick(forms)}))"
        self.helpers += [f"def {name}(v):", f"    return {result} if v.size else np.float64(0)"]
        return Term(f"{name}({view})", np.float64)

    def atom(self):
        if self.chance(self.windows):
            return self.window()
        if self.chance(0.06):
            return self.gather()
        numbers = [Term(self.pick([*self.ids, *self.counters]), int), Term("s", float)]
        if self.frame != "over" and self.chance(0.3):
            name = self.pick(["thread_id", "block_id", "block_dim", "global_size"])
            numbers = [Term(f"gpu.{name}({self.pick(range(len(self.ids)))})", int)]
        makers = [self.element] * 3 + [self.neighbour] * 3 + [lambda: self.pick(numbers)]
        return self.pick(makers + [lambda: self.pick(self.variables)] * 4 * bool(self.variables))()

    def value(self, type_):
        """One that an assignment converts to that type."""
        return self.of_type(type_, self.pick([0, 1, 1, 2]), "becomes").text

    def block(self, depth, count=None):
        outer = list(self.variables)
        lines = [x for _ in range(count or self.pick([1, 2])) for x in self.pick(self.steps)(depth)]
        self.variables = self.variables if count else outer
        return lines

    def store(self, _):
        target = self.element()
        if self.chance(0.25):
            return [f"{target.text} += {self.of_type(target.type, 0).text}"]
        return [f"{target.text} = {self.value(target.type)}"]

    def assign(self, _, term=None):
        term = term or self.expression(self.pick([0, 0, 1]))
        self.variables.append(Term(f"v{next(self.names)}", term.type))
        return [f"{self.variables[-1].text} = {term.text}"]

    def update(self, depth):
        if not self.variables:
            return self.assign(depth)
        variable = self.pick(self.variables)
        return [f"{variable.text} = {self.of_type(variable.type, 1).text}"]

    def branch(self, depth):
        if not depth:
            return self.store(depth)
        lines = [f"if {self.condition()}:", *indented(self.block(depth - 1))]
        return lines + (["else:", *indented(self.block(depth - 1))] if self.chance(0.4) else [])

    def loop(self, depth):
        if not depth:
            return self.store(depth)
        name = f"t{next(self.names)}"
        trips = self.pick(["2", "3", "nx % 4", "i % 3", f"{self.of_type(np.uint8, 0).text} % 3"])
        head = [f"for {name} in range({trips}):"]
        if self.chance(0.3):
            head = [f"{name} = int({trips})", f"while {name} > 0:", f"    {name} -= 1"]
        self.counters.append(name)
        body = self.block(depth - 1)
        self.counters.pop()
        return head + indented(body)

    def jump(self, _):
        jump = self.pick(["return", *["break", "continue"] * bool(self.counters)])
        return [f"if {self.condition()}:", f"    {jump}"]

    def failure(self, _):
        test = f"i % {self.pick([7, 50, 200])} == 5 and {self.condition()}"
        if self.chance(0.5):
            return [f'assert not ({test}), f"at {{i}}."']
        return [f"if {test}:", '    raise ValueError(f"at {i}.")']

    def atomic(self, depth):
        """On the thread's own element, so that the old value is known."""
        array = self.pick(self.owned)
        if array.type not in INTEGERS or any(each.layout == "unaligned" for each in self.owned):
            return self.store(depth)
        name, index = self.pick([*ATOMICS, "exchange"]), ", ".join(self.pick(array.places))
        call = f"gpu.atomic_{name}({array.name}, ({index},), {self.value(array.type)})"
        return self.assign(depth, Term(call, array.type))

    def common(self, type_):
        """An array that all threads update."""
        self.arrays.append(Array(f"a{len(self.arrays)}", type_, ("5",), "dense"))
        return self.arrays[-1]

    def flag(self, _):
        """Threads may race to store the same bits."""
        array, index = self.common(self.pick(self.types)), self.pick(["0", "nx % 5", "i % 5"])
        test = self.pick([self.condition(), "i == 37", "i % 64 == 63"])
        return [f"if {test}:", f"    {array.name}[{index}] = 1"]

    def ticket(self, _):
        """Whichever thread draws a number, each is drawn once."""
        counter, seen = self.common(np.int32).name, self.common(np.int64).name
        name = f"v{next(self.names)}"
        draw = f"{name} = gpu.atomic_add({counter}, {self.pick(['0', 'i % 2'])}, 1)"
        return [draw, f"gpu.atomic_add({seen}, {name} % 5, {name})"]

    def tally(self, _):
        if not self.tallies or self.chance(0.3):
            name = self.pick(["add", "add", *ATOMICS])
            type_ = self.pick(INTEGERS + [np.float32, np.float64] * 3 * (name == "add"))
            self.tallies[self.common(type_)] = name
        array, name = self.pick(list(self.tallies.items()))
        value = self.value(array.type) if array.type in INTEGERS else self.of_type(np.int8, 0).text
        return [
            f"gpu.atomic_{name}({array.name}, {self.pick([self.index(5), '0', 'i % 5'])}, {value})"
        ]

    def call(self, depth):
        array, name = self.pick(self.owned), f"swap{next(self.names)}"
        body = ["old = array[at]", f"if old {self.pick(['==', '!='])} new:", "    return new"]
        self.helpers += [
            f"def {name}(array, at, new):",
            *indented([*body, "array[at] = new", "return old"]),
        ]
        index, value = ", ".join(self.pick(array.places)), self.of_type(array.type, 0).text
        return self.assign(depth, Term(f"{name}({array.name}, ({index},), {value})", array.type))

    def row(self, depth):
        rows = [x for x in self.owned if len(x.places) > 1 and x.places[0][-1] == "0"]
        if not rows:
            return self.store(depth)
        array = self.pick(rows)
        row = f"{array.name}[{', '.join(array.places[0][:-1])}]"
        values = ", ".join(self.of_type(array.type, 0).text for _ in array.places)
        forms = [
            f"{row} = {values}",
            f"{row} = {self.value(array.type)}",
            f"{row}[1:] = {row}[:-1]",
        ]
        return [self.pick(forms)]

    def scratch(self, depth):
        name, type_ = f"own{next(self.names)}", self.pick(self.types)
        lines = [f"{name} = gpu.local(3, {spelled(type_)})", f"{name}[:] = {self.value(type_)}"]
        lines.append(f"{name}[{self.index(3)}] = {self.value(type_)}")
        return lines + self.assign(depth, Term(f"{name}[{self.index(3)}]", type_))

    def launches(self):
        """Later ones meet code that rests on facts of earlier ones, and the native launcher."""
        chooser, rank = Expressions(-self.seed), len(self.ids)
        overlaps, block = chooser.chance(0.5), chooser.pick(BLOCKS[rank])
        for launch in range(chooser.pick([1, 2, 3])):
            extent = [chooser.random.randint(1, most) for most in chooser.pick(EXTENTS[rank])]
            if chooser.chance(0.4):
                extent = [-(-size // 16) * 16 if size > 8 else size for size in extent]
            if launch and chooser.chance(0.15):
                extent[chooser.pick(range(rank))] = 0
            grid = [
                -(-n // b) + chooser.pick([0, 0, 0, 1]) for n, b in zip(extent, block, strict=True)
            ]
            if self.frame == "strided":
                grid[0] = chooser.pick([1, 2, 3])
            shortfall = chooser.pick([0, 1, 5]) * self.careless
            geometry = (extent, [1] * rank) if self.frame == "over" else (grid, block)
            yield (*geometry, extent), (launch, overlaps, chooser.pick([0, 0, 3, 8]) - shortfall)
            overlaps ^= chooser.chance(0.3)

    def arguments(self, extent, launch, overlaps, spare):
        generator = np.random.default_rng([self.seed, launch])
        scope = {"np": np, **dict(zip(self.sizes, extent, strict=True))}
        for array in self.arrays:
            shape = [eval(size, scope) for size in array.shape]
            shape = [
                max(n + spare, 0) if "n" in text else n
                for n, text in zip(shape, array.shape, strict=True)
            ]
            values = expressions.samples(generator, shape, array.type, wild=False)
            is_view = overlaps and array.view
            scope[array.name] = (
                eval(array.view, scope) if is_view else laid_out(values, array.layout)
            )
        return [*(scope[each.name] for each in self.arrays), *extent, 1.5 + launch]

    def interpret(self, grid, block, arguments):
        """Run each thread, and give a pattern for the report of each that fails."""
        ids, reports = {}, set()
        model = SimpleNamespace(
            **{f"atomic_{name}": _atomic(each) for name, each in ATOMICS.items()},
            atomic_exchange=_atomic(lambda _, new: new),
            block_dim=block.__getitem__,
            block_id=lambda axis: ids[axis] // block[axis],
            thread_id=lambda axis: ids[axis] % block[axis],
            global_id=lambda axis: ids[axis],
            global_size=lambda axis: grid[axis] * block[axis],
            local=np.zeros,
        )
        kernel = define(self.source, "kernel", {**expressions.IN_PYTHON, "gpu": model})
        for ids in itertools.product(*(range(math.prod(n)) for n in zip(grid, block, strict=True))):  # noqa: B007
            try:
                kernel(*arguments)
            except (IndexError, AssertionError, ValueError) as error:
                frames = traceback.walk_tb(error.__traceback__)
                line = [n for frame, n in frames if "<random" in frame.f_code.co_filename][-1]
                text = re.escape(str(error).split(" for axis")[0])
                reports.add(f"{type(error).__name__}: {text}.*line {line},")
        return reports

    @mock.patch.multiple(merging, **THRESHOLDS)
    def check(self, place):
        function = define(self.source, "kernel", {**expressions.IN_KERNELS, "gpu": gpu})
        kernel = lw.kernel(function, **self.options).on(place)
        for (grid, block, extent), rest in self.launches():
            ours, theirs = (self.arguments(extent, *rest) for _ in range(2))
            what = f"In the launch {grid}, {block} over {extent}, with {rest}"
            with np.errstate(all="ignore"):
                reports = self.interpret(grid, block, theirs)
            launch = (
                kernel.over(tuple(grid)) if self.frame == "over" else kernel[tuple(grid), block]
            )
            try:
                launch(*ours)
            except lw.KernelError as error:
                if not any(re.search(each, str(error), re.DOTALL) for each in reports):
                    raise AssertionError(f"{what}, the faults are {reports}") from error
            else:
                assert not reports, f"{what}, nothing reported {reports}"
            # A fault also ends the threads that are merged with it, or are lanes beside it.
            if not reports or (self.options["merge"] == 1 and place not in ("cpu", "wasm")):
                for array, actual, expected in zip(self.arrays, ours, theirs, strict=False):
                    expressions.require_same(actual, expected, f"{what}, {array.name}")
            for array, actual in zip(self.arrays, ours, strict=False):
                if not (rest[1] and array.view):
                    require_surroundings_intact(actual)


def _atomic(combine):
    def update(array, index, value):
        old = array[index]
        array[index] = combine(old, value)
        return old

    return update
