"""Random array programs, as source text.

Their floats are small whole numbers, infinities or NaN, so that every order of summing gives the
very same result, and any difference from NumPy is a fault.
"""

import itertools
import math
import re
import warnings

import numpy as np

import lanewise as lw
from tests.fuzz import expressions
from tests.fuzz.kit import LAYOUTS, Chooser, Unfit, laid_out, require_surroundings_intact

SIZES = [1, 2, 3, 4, 6, 7, 12, 20, 33, 130]
LARGE_SIZES = [1, 2, 5, 16, 64, 136, 300, 1100, 9000, 40_000]
TYPES = ["float32", "float64", "int32", "int64", "float16", "int8", "int16", "complex64"]
TYPES += ["uint8", "uint32", "uint64", "bool", "complex128"]
# NumPy rounds each partial sum of a float16, which is exact up to here.
LARGEST = 2**11


class Program(Chooser):
    def __init__(self, seed):
        super().__init__(seed)
        self.sizes = self.pick([SIZES] * 7 + [[0, *SIZES[:5]], LARGE_SIZES])
        self.types = self.pick([[self.pick(TYPES[:4])], [self.pick(TYPES)], TYPES])
        self.wild = self.chance(0.3)  # Whether integers have any bits, or floats are not finite.
        if self.wild:
            integers = [each.__name__ for each in expressions.INTEGERS]
            self.types = self.random.sample(self.pick([integers, ["float16", *TYPES[:2]]]), 2)
        self.aliases = {}
        self.layouts = self.pick([["dense", "dense", "fortran"], LAYOUTS])
        self.strategy = self.pick([None] * 5 + ["Distribute"])
        self.most, self.numbers = 20_000 + 10 * max(self.sizes), np.random.default_rng(seed)
        self.inputs, self.values, self.lines, self.fails = {}, {}, [], False
        self._input(self._shape())
        steps = self.random.randint(2, 10)
        while len(self.lines) < steps and not self.fails:
            self._step()
        names = list(self.values)
        results = dict.fromkeys([names[-1], *self.random.choices(names, k=self.pick(range(3)))])
        lines = [*self.lines, f"return ({', '.join(results)},)"]
        self.source = "".join(
            [
                *(
                    f"# {n}: {how} {x.dtype}{list(x.shape)}\n"
                    for n, (x, how) in self.inputs.items()
                ),
                *(f"# {name} is {view}\n" for name, view in self.aliases.items()),
                f"def program(two, {', '.join(self.inputs)}):\n",
                *(f"    {line}\n" for line in lines),
            ]
        )

    def check(self, place):
        exec(self.source, model := {"np": np, "conv2d": _conv2d})
        exec(self.source, scope := {"np": np, "conv2d": lw.conv2d})
        fused = lw.fuse(scope["program"], strategy=self.strategy).on(place)
        # The second call is a replay, with another number.
        for two in [2, 1][: 1 + (self.seed % 4 == 0)]:
            ours, theirs = self._arguments(), self._arguments()
            try:
                with np.errstate(all="ignore"):
                    expected = model["program"](two, *theirs)
            except IndexError:
                expected = None
            try:
                results = fused(two, *ours)
            except lw.KernelError:
                if expected is None:
                    return
                raise
            except lw.CompileError as error:
                if re.search("the two share memory|have no order", str(error)):
                    raise Unfit from error
                raise
            assert expected is not None, "A bad index was not reported."
            for found, exact in zip([*results, *ours], [*expected, *theirs], strict=True):
                np.testing.assert_array_equal(found, exact, strict=True)
            for name, array in zip(self.inputs, ours, strict=True):
                if name not in self.aliases:
                    require_surroundings_intact(array)

    def _arguments(self):
        made = {}
        for name, recipe in self.inputs.items():
            view = self.aliases.get(name)
            made[name] = eval(view, {"np": np, **made}) if view else laid_out(*recipe)
        return list(made.values())

    def _shape(self):
        while True:
            shape = self.random.choices(self.sizes, k=self.pick([1, 1, 2, 2, 2, 3, 3, 4]))
            if math.prod(shape) <= self.most // 4:
                return tuple(shape)

    def _modest(self, others):
        return [size for size in self.sizes if size * others <= self.most] or [1]

    def _add(self, array):
        name = f"a{len(self.inputs)}"
        self.inputs[name] = array, self.pick(self.layouts)
        return name

    def _input(self, shape):
        dtype = np.dtype(self.pick(self.types))
        low, high = {"u": (0, 4), "b": (0, 2)}.get(dtype.kind, (-3, 4))
        real, imaginary = self.numbers.integers(low, high, (2, *shape))
        array = np.array(real + 1j * imaginary if dtype.kind == "c" else real, dtype)
        if self.wild and dtype.kind != "f":
            array = expressions.samples(self.numbers, shape, dtype.type, wild=True)
        elif self.wild and array.size:
            for _ in range(self.pick([0, 1, 3])):
                array.flat[self.random.randrange(array.size)] = self.pick([np.nan, np.inf, -np.inf])
        name = self._add(array)
        self.values[name] = laid_out(*self.inputs[name])
        if self.chance(0.08) and shape:
            views = [name + each for each in ("", ".T", "[::-1]", "[1:]")]
            view = self.pick(
                views + [f"np.broadcast_to({name}[{self.pick(['', '..., '])}:1], {shape})"] * 3
            )
            other = self._add(value := eval(view, {"np": np, **self.values}))
            self.values[other], self.aliases[other] = value, view
        return name

    def _indices(self, shape, size):
        dtype = self.pick([np.int64, np.int32, np.uint8 if size < 256 else np.uint32])
        low = -size if np.dtype(dtype).kind == "i" else 0
        return self._add(np.array(self.numbers.integers(low, size, shape), dtype))

    def _made(self, shape):
        """A value that is the same along some axes, or that is in no array."""
        name, dtype = f"m{len(self.values)}", self.pick(self.types)
        own = tuple(self.pick([size, 1]) for size in shape)
        text = self.pick(
            [
                lambda: f"np.full({shape}, 2, np.{dtype})",
                lambda: f"np.broadcast_to({self._input(own)}, {shape})",
                lambda: f"(np.arange({math.prod(shape)}) % 3).astype(np.{dtype}).reshape({shape})",
            ]
        )()
        self.values[name] = eval(text, {"np": np, **self.values})
        self.lines.append(f"{name} = {text}")
        return name

    def _operand(self, shape):
        return self._made(shape) if self.chance(0.3) else self._input(shape)

    def _like(self, shape):
        """A value that broadcasts to `shape`."""
        fits = [name for name, value in self.values.items() if _broadcasts(value.shape, shape)]
        if fits and self.chance(0.75):
            return self.pick(fits)
        if self.chance(0.1):
            return self._made(shape)
        own = tuple(self.pick([size, size, 1]) for size in shape)
        return self._input(own[self.random.randrange(len(own) + 1) // 2 :])

    def _slices(self, shape):
        def one(size):
            first, last = sorted(self.random.choices(range(size + 1), k=2))
            parts = [f"{first}:{last + 1}", f"{first // 2}::2", "::-1", f"{last}:{first}:-3"]
            return self.pick(
                [":", ":", *parts[: 3 + (last > first)], *[str(first - size)] * bool(size)]
            )

        return ", ".join([*map(one, shape), "..."])

    def _reshaped(self, size):
        shape = []
        for _ in range(self.random.randrange(3)):
            shape.append(
                self.pick([n for n in range(1, min(size, 300) + 1) if size % n == 0] or [2])
            )
            size //= shape[-1]
        return (*shape, size)

    def _forms(self, x):
        """Functions that each give an expression or a statement about `x`."""
        pick, (shape, size) = self.pick, (self.values[x].shape, self.values[x].size)
        rank = len(shape)
        axis = self.random.randrange(max(rank, 1))
        axes = tuple(self.random.sample(range(rank), self.random.randint(0, rank)))
        before, keep = ":, " * axis, pick([True, False])
        count = math.prod(shape[each] for each in axes)

        def like():
            return pick([self._like(shape)] * 5 + ["two", "3"])

        def indices():
            return self._indices((pick(self._modest(size // shape[axis])),), shape[axis])

        def assignment():
            key = self._slices(shape)
            value = self._like(eval(f"x[{key}]", {"x": self.values[x]}).shape)
            own, given = (self.values[each].dtype.kind for each in (x, value))
            if own in "iu" and given in "fc":
                value = f"abs({value}.real % 5)"  # NumPy does not say what others become.
            elif own == "f" and given == "c":
                value += ".imag"
            return f"{x}[{key}] {pick(['=', '+=', '-='])} {pick([value, value, '2'])}"

        def joining():
            other = pick([x, f"-{x}", f"{x}.sum({axis}, keepdims=True)"])
            return f"np.{pick(['concatenate', 'concatenate', 'stack'])}([{x}, {other}], {axis})"

        def product():
            width = pick(self._modest(max(shape[-1], size // max(shape[-1], 1))))
            batch = shape[:-2] * (size * width <= self.most and self.chance(0.3))
            other = (*batch, shape[-1], width) if self.chance(0.75) else shape[-1:]
            return f"{x} @ {self._operand(other)}"

        def two_products():
            a, b = (self._operand(shape[-1:] * 2) for _ in range(2))
            orders = [
                o
                for o in itertools.permutations(range(rank))
                if shape == tuple(shape[k] for k in o)
            ]
            return f"{x} @ {a} {pick('+*')} ({x} @ {b}).transpose({pick(orders)})"

        def einsum():
            own = "abcdefgh"[:rank]
            # A sum along an axis of one operand is taken first, which an infinity would show.
            result = own.replace(own[axis], "") if self.wild else "".join(own[k] for k in axes)
            other = self._operand((shape[axis], 3))
            return f"np.einsum('{own},{own[axis]}z->{result}z', {x}, {other})"

        def softmax():
            """The scores are far apart, so that one value has all the weight."""
            count, dtype = pick([5, 20, 64, 130]), pick(["float16", "float32"])
            batch = shape[:-2] * self.chance(0.5)
            keys, values = (
                f"({self._operand((*batch, *each))} != 1).astype(np.{dtype})"
                for each in [(shape[-1], count), (count, pick([6, 16, 64]))]
            )
            scores = f"(({x} != 0).astype(np.{dtype}) @ {keys}).astype(np.float32) * 8192"
            scores += f" + np.arange({count}, dtype=np.float32) * {pick([32, -32])}"
            if self.chance(0.5):
                mask = f"np.tri({shape[-2]}, {count}, {pick([0, 3])}, bool)"
                scores = f"np.where({mask}, {scores}, -np.inf)"
            weights = f"(e := np.exp((s := {scores}) - s.max(-1, keepdims=True)))"
            return f"np.rint(({weights} / e.sum(-1, keepdims=True)).astype(np.{dtype}) @ {values})"

        def attention():
            keys = self._operand((shape[-1], 20))
            scores = f"np.where(np.tri({shape[-2]}, 20, 3, bool), {x} @ {keys}, 0)"
            return f"({scores} == {scores}.max(-1, keepdims=True)) @ {self._operand((20, 6))}"

        def padding():
            widths = [(pick([0, 1, 5]), pick([0, 2])) for _ in shape]
            mode = pick(["constant", "constant", "edge", "reflect", "wrap"])
            return f"np.pad({x}, {widths}, {mode!r})"

        def convolution():
            images = f"{x}[{'None, ' * (4 - rank)}]" if rank < 4 else x
            channels = (1, 1, *shape)[-3]
            groups = pick([n for n in (1, 1, 2, 3, channels) if channels % n == 0])
            filters = groups * pick([1, 2, 8]), channels // groups, pick([1, 2, 3]), pick([1, 3])
            steps = pick([1, 1, 2]), pick([0, 1, 2]), pick([1, 1, 2]), groups
            return f"conv2d({images}, {self._operand(filters)}, *{steps})"

        def bad_lookup():
            bad = self._add(np.array([0, pick([shape[axis], -shape[axis] - 1]), -1]))
            return f"{x}[{before}{bad}]"

        reductions = ["sum", "sum", "max", "min", "any", "all", "count_nonzero", "ptp"]
        always = [
            lambda: f"{x} {pick('+-*')} {like()}",
            lambda: f"{x} {pick(['//', '%', '&', '|', '^', '<<', '>>'])} ({like()} % 3 + 1)",
            lambda: f"({x} {pick(['<', '>=', '==', '!='])} {like()}) * {like()}",
            lambda: f"np.maximum({x}, {like()}) % 5 - 2",
            lambda: f"np.where({x} > 0, {like()}, -{x})",
            lambda: f"np.clip({x}, {pick(['0', 'None', like()])}, 2)",
            lambda: f"np.{pick(['conj', 'real', 'imag', 'square', 'logical_not'])}({x}).copy()",
            lambda: f"abs({x}.real % 7).astype(np.{pick(self.types)})",
            lambda: f"{x}.copy().reshape({self._reshaped(size)})",
            lambda: f"np.{pick(reductions)}({x}, {axes}, keepdims={keep})",
            lambda: f"{x} - {x}.{pick(['sum', 'max'])}({axes}, keepdims=True)",
            lambda: f"{x}[{self._slices(shape)}]",
            lambda: f"{x}.transpose({self.random.sample(range(rank), rank)})",
            lambda: f"np.broadcast_to({x}, {(pick([2, 5]), *shape)}) + {like()}",
            lambda: f"np.add({x}, {like()}, out={x})",
            lambda: f"{x}[{x} == 1] = {pick(['2', 'two'])}",
            lambda: f"np.flip({x}, {axes}).flatten()[{pick([':', '1:', '::3', '2:-1'])}]",
            lambda: f"np.rint({count} * np.sign({x}.real).mean({axes}, 'f8'))",
            lambda: f"np.rint({count}**2 * ({x} != 0).astype(float).var({axes}))",
            lambda: f"np.nan_to_num({x}, nan=1, posinf=2, neginf=3) + np.nansum({x})",
            assignment,
        ]
        with_axes = [
            lambda: f"{x}.cumsum({pick([axis, axis, None])})",
            lambda: f"np.sign({x}.real).{pick(['prod', 'cumprod'])}({axis})",
            lambda: f"{x}.{pick(['argmax', 'argmin'])}({pick([axis, axis, None])})",
            lambda: f"np.diff({x}, {pick([1, 2])}, {axis})",
            lambda: f"np.roll({x}, {pick([1, -2])}, {axis})",
            lambda: f"np.repeat({x}, {pick([2, 3])}, {axis})",
            lambda: f"np.tile({x}, {pick([2, (2, 1)])})",
            lambda: f"np.lib.stride_tricks.sliding_window_view({x}, 3, {axis}).sum(-1)",
            lambda: f"{x} * np.arange({shape[-1]}).astype({x}.dtype)",
            product,
            product,
            *[two_products] * (max(shape, default=0) <= 130),
            joining,
            joining,
            lambda: f"np.split({x}, [1, {shape[axis] // 2 + 1}], {axis})[{pick(range(3))}]",
            lambda: f"np.vecdot({x}, {self._operand(shape[-1:])})",
            lambda: f"np.outer({x}[{self._slices(shape)}], {self._operand((3,))})",
            padding,
            einsum,
        ]
        with_elements = [
            lambda: f"np.take({x}, {indices()}, {axis})",
            lambda: f"np.take_along_axis({x}, {self._indices(shape, shape[axis])}, {axis})",
            lambda: f"{x}[{before}{(i := indices())}] = {x}[{before}{i}[::-1]] + 1",
            lambda: f"{x}[{before}1:] {pick(['=', '+='])} {x}[{before}:-1]",
            *[lambda: f"np.tensordot({x}, {x} + 1, ({axes}, {axes}))"] * (size <= 2000),
            lambda: f"{x}[{before}{self._indices((2, 3), shape[axis])}] {pick(['=', '+='])} 1",
            lambda: f"{x}[{before}{self._indices(pick([(), (1,), (3, 1, 2)]), shape[axis])}]",
            lambda: f"{x}[{before}np.arange({shape[axis]})[::-1] // {pick([1, 2])}]",
            *[bad_lookup] * self.chance(0.1),
        ]
        matrices = [
            attention,
            lambda: f"np.diagonal({x}, {pick([0, 1, -1])}, *{self.random.sample(range(rank), 2)})",
            *[softmax] * 2 * (size <= 5000 and max(shape, default=0) <= 300),
            *[convolution] * (rank <= 4 and size <= 5000),
            lambda: f"np.{pick(['tril', 'triu', 'trace'])}({x}, {pick([0, 1, -2])})",
            lambda: f"{x}[{(i := self._indices((5,), min(shape[:2])))}, {i}[::-1]]",
        ]
        filled = (with_elements + matrices * (rank > 1)) * bool(size)
        return always + (with_axes + filled) * bool(rank)

    def _step(self):
        x, name = self.pick(list(self.values)[-3:] * 3 + list(self.values)), f"v{len(self.lines)}"
        text = self.pick(self._forms(x))()
        if self.values[x].dtype.kind == "c" and re.search(r"(max|min|ptp)\(", text):
            return  # Reductions refuse to order complex numbers.
        is_statement = (text.startswith(f"{x}[") and "= " in text) or "out=" in text
        line = text if is_statement else f"{name} = np.asarray({text})"
        scope = {"np": np, "conv2d": _conv2d, "two": 2}
        scope |= {name: array for name, (array, _) in self.inputs.items()} | self.values
        if is_statement and max(map(_magnitude, self.values.values())) > LARGEST / 2:
            return
        try:
            with np.errstate(all="raise", under="ignore"), warnings.catch_warnings(action="error"):
                exec(line, scope)
        except IndexError:
            if text.startswith(f"{x}[") and text.endswith(f"a{len(self.inputs) - 1}]"):
                self.values[name], self.fails = None, True
                self.lines.append(line)
            return
        except (TypeError, ValueError, ArithmeticError, Warning):
            return
        if not is_statement:
            value = scope[name]
            if value.size > self.most or value.ndim > 6 or _magnitude(value) > LARGEST:
                return
            self.values[name] = value
        self.lines.append(line)


def _magnitude(array):
    """Integers may be of any size, since they wrap alike in any order."""
    return 0 if array.dtype.kind in "biu" else abs(array[np.isfinite(array)]).max(initial=0)


def _conv2d(x, w, stride, padding, dilation, groups):
    x, spans = np.pad(x, [(0, 0)] * 2 + [(padding, padding)] * 2), np.subtract(w.shape[2:], 1)
    windows = np.lib.stride_tricks.sliding_window_view(x, spans * dilation + 1, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("ncyxij,ocij->noyx", *each) for each in parts], 1)


def _broadcasts(shape, wanted):
    fitting = (own in (1, size) for own, size in zip(shape[::-1], wanted[::-1], strict=False))
    return len(shape) <= len(wanted) and all(fitting)
