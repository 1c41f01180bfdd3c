"""Random array programs, as source text.

Their values are small whole numbers, so that every order of summing gives
the very same result, and any difference from NumPy is a fault.
"""

import random

import numpy as np

SIZES = [1, 2, 3, 4, 6, 7, 12, 20, 33, 130]
LARGE_SIZES = [1, 2, 5, 16, 64, 136, 300, 1100, 9000, 40_000]


class Program:
    def __init__(self, seed, steps=10, dtype=np.float64, sizes=SIZES):
        self.random, self.dtype, self.sizes = random.Random(seed), dtype, sizes
        self.most, self.largest = 20_000 + 10 * max(sizes), 500 if dtype is np.float16 else 2**11
        self.numbers = np.random.default_rng(seed)
        self.inputs, self.values, self.lines = {}, {}, []
        self._input(self._shape())
        while len(self.lines) < steps:
            self._step()
        names = list(self.values)
        results = dict.fromkeys(
            [names[-1], *self.random.choices(names, k=self.random.randrange(3))]
        )
        lines = [*self.lines, f"return ({', '.join(results)},)"]
        self.text = f"def program({', '.join(self.inputs)}):\n" + "".join(
            f"    {x}\n" for x in lines
        )
        exec(self.text, scope := {"np": np})
        self.function = scope["program"]

    def arguments(self):
        return [each.copy(order="K") for each in self.inputs.values()]

    def _shape(self):
        while (
            np.prod(shape := self.random.choices(self.sizes, k=self.random.randint(1, 3)))
            > self.most // 4
        ):
            pass
        return tuple(shape)

    def _modest(self, others):
        return [size for size in self.sizes if size * others <= self.most] or [1]

    def _input(self, shape, low=-3, high=4, dtype=None):
        name, array = f"a{len(self.inputs)}", self.numbers.integers(low, high, shape)
        self.inputs[name] = np.array(array, dtype or self.dtype, order=self.random.choice("CCF"))
        if dtype is None and array.size:
            self.values[name] = self.inputs[name].copy(order="K")
        return name

    def _like(self, shape):
        """A value that broadcasts to `shape`."""
        fits = [
            n
            for n, v in self.values.items()
            if v.ndim <= len(shape) and _broadcasts(v.shape, shape)
        ]
        if fits and self.random.random() < 0.75:
            return self.random.choice(fits)
        own = tuple(self.random.choice([size, size, 1]) for size in shape)
        return self._input(own[self.random.randrange(len(own) + 1) // 2 :])

    def _slices(self, shape):
        def one(size):
            first, last = sorted(self.random.choices(range(size + 1), k=2))
            return self.random.choice(
                [":", ":", f"{first}:{last + 1}", f"{first // 2}::2", "::-1", str(first % size)]
            )

        return ", ".join([*map(one, shape), "..."])

    def _reshaped(self, size):
        shape = []
        for _ in range(self.random.randrange(3)):
            shape.append(self.random.choice([n for n in range(1, size + 1) if size % n == 0]))
            size //= shape[-1]
        return (*shape, size)

    def _step(self):
        choose, name = self.random.choice, f"v{len(self.lines)}"
        x = choose(list(self.values)[-3:] * 3 + list(self.values))
        shape = self.values[x].shape
        axis = self.random.randrange(max(len(shape), 1))
        axes = tuple(self.random.sample(range(len(shape)), self.random.randint(0, len(shape))))

        def indices():
            count = choose(self._modest(self.values[x].size // shape[axis]))
            return self._input((count,), -shape[axis], shape[axis], np.int64)

        def assignment():
            key = self._slices(shape)
            value = self._like(eval(f"x[{key}]", {"x": self.values[x]}).shape)
            return f"{x}[{key}] {choose(['=', '+=', '-='])} {choose([value, value, '2'])}"

        def concatenation():
            other = choose([x, f"-{x}", f"{x}.sum({axis}, keepdims=True)"])
            return f"np.concatenate([{x}, {other}], {axis})"

        def product():
            width = choose(self._modest(max(shape[-1], self.values[x].size // shape[-1])))
            return f"{x} @ {self._input((shape[-1], width)[: choose([1, 2, 2, 2])])}"

        def attention():
            keys = self._input((shape[-1], 20))
            scores = f"np.where(np.tri({shape[-2]}, 20, 3, bool), {x} @ {keys}, -9)"
            return f"({scores} == {scores}.max(-1, keepdims=True)) @ {self._input((20, 6))}"

        always = [
            lambda: f"{x} {choose('+-*')} {self._like(shape)}",
            lambda: f"np.maximum({x}, {self._like(shape)}) % 5 - 2",
            lambda: f"np.where({x} > 0, {self._like(shape)}, -{x})",
            lambda: f"{x}.copy().reshape({self._reshaped(self.values[x].size)})",
            lambda: (
                f"{x}.{choose(['sum', 'max', 'min'])}({axes}, keepdims={choose([True, False])})"
            ),
            lambda: f"{x} - {x}.{choose(['sum', 'max'])}({axes}, keepdims=True)",
            lambda: f"{x}[{self._slices(shape)}]",
            lambda: f"{x}.transpose({self.random.sample(range(len(shape)), len(shape))})",
            assignment,
        ]
        with_axes = [
            lambda: f"{x}.cumsum({choose([axis, axis, None])})",
            lambda: f"{x}.{choose(['argmax', 'argmin'])}({axis}).astype({x}.dtype)",
            concatenation,
            lambda: f"np.pad({x}, {[(choose([0, 1, 5]), choose([0, 2])) for _ in shape]})",
            lambda: f"np.roll({x}, {choose([1, -2])}, {axis})",
            lambda: f"np.take({x}, {indices()}, {axis})",
            lambda: f"{x}[{':, ' * axis}{(i := indices())}] = {x}[{':, ' * axis}{i}[::-1]] + 1",
            lambda: f"{x} * np.arange({shape[-1]}, dtype={x}.dtype)",
            product,
            lambda: f"np.tensordot({x}, {x} + 1, ({axes}, {axes}))",
        ]
        text = choose(always + with_axes * bool(shape) + [attention] * (len(shape) > 1))()
        is_statement = text.startswith(f"{x}[") and "= " in text
        self._try(text if is_statement else f"{name} = np.asarray({text})", name, is_statement)

    def _try(self, line, name, is_statement):
        if "tensordot" in line and max(each.size for each in self.values.values()) > 2000:
            return
        scope = {"np": np} | self.inputs | self.values
        if (
            is_statement
            and max(abs(each).max() for each in self.values.values()) > self.largest / 2
        ):
            return
        exec(line, scope)
        if not is_statement:
            if not 0 < scope[name].size <= self.most or abs(scope[name]).max() > self.largest:
                return
            self.values[name] = scope[name]
        self.lines.append(line)


def _broadcasts(shape, wanted):
    return all(own in (1, size) for own, size in zip(shape[::-1], wanted[::-1], strict=False))
