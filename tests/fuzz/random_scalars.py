"""Random arithmetic on numbers of all types and sizes, through branches, loops and helpers."""

import numpy as np

import lanewise as lw
from lanewise import gpu
from tests.fuzz import expressions
from tests.fuzz.expressions import EXOTIC, STRONG, TYPES, Expressions, Term, kind, spelled
from tests.fuzz.kit import define, indented

THREADS = 75
# `j` starts near one of these, so that it wraps between neighbouring threads in some type.
EDGES = [0, 2**7, 2**8, 2**15, 2**16, 2**31, 2**32, -(2**31), 2**62]
ACCUMULATORS = {"i": np.int32, "u": np.uint32, "f": np.float32}


class Program(Expressions):
    def __init__(self, seed):
        super().__init__(seed)
        self.types = [self.pick([*TYPES, self.pick(EXOTIC)]) for _ in range(3)]
        self.scalar = self.pick([int, float, self.pick(TYPES)])
        self.terms = [Term(f"x{k}", each) for k, each in enumerate(self.types)]
        self.terms += [Term("i", int), Term("j", int), Term("s", self.scalar)]
        self.helpers, self.results = [], []
        self.start = self.pick(EDGES) + self.pick([-37, -20, 11])
        lines = [f"j = {self.pick(['start', self.start])} + i * {self.pick([1, 1, -1, 2, 3])}"]
        makers = [self.assignment] * 3 + [self.branches, self.total, self.loop, self.call]
        for number in range(self.random.randint(3, 6)):
            while not (made := self.pick(makers)(f"v{number}")):
                pass
            result = Term(f"v{number}", made[1])
            lines += [*made[0], f"v{number} = {result.call('typed', result.type).text}"]
            self.terms.append(result)
            self.results.append(result)
        lines.append(f"return {', '.join(each.text for each in self.results)}")
        types = ", ".join(map(spelled, [*self.types, self.scalar]))
        head = f"def body(i, start, x0, x1, x2, s):  # int, int, {types}"
        self.options = self.thread_options()
        self.source = "\n".join([f"# {self.options}", *self.helpers, head, *indented(lines), ""])

    def atom(self):
        return self.pick(self.terms)

    def assignment(self, name):
        term = self.expression(self.pick([1, 2, 2, 3]))
        return [f"{name} = {term.text}"], term.type

    def branches(self, name):
        first, second, _ = self.operands(1)
        lines = [
            f"{name} = {first.text}",
            f"if unknown({self.condition()}):",
            f"    {name} = {second.text}",
        ]
        return (common := self.joined(first, second)) and (lines, common)

    def total(self, name):
        """A variable that starts as a Python number takes the type of what is added to it."""
        start, term = self.pick([0, 1, 0.5]), self.expression(1)
        if term.type in STRONG:
            return None
        common = expressions.promoted(type(start), term.type)
        common = ACCUMULATORS[kind(common)] if np.dtype(common).itemsize < 4 else common
        total, term = Term(name, common).call("becomes", common), term.call("becomes", common)
        step = f"    {name} = {total.text} + {term.text}"
        return [f"{name} = {start}", "for _ in range(i % 4):", step], common

    def loop(self, name):
        type_ = self.pick([*TYPES, int, float])
        lines = [f"{name} = {self.of_type(type_, 0).text}", "for k in range(i % 3, 4):"]
        self.terms += [Term(name, type_)] * 3 + [Term("k", int)]
        jump = [f"if {self.condition()}:", f"    {self.pick(['break', 'continue'])}"]
        lines += indented([*jump * self.chance(0.4), f"{name} = {self.of_type(type_, 2).text}"])
        del self.terms[-4:]
        return lines, type_

    def call(self, name):
        arguments, outer = [self.expression(self.pick([0, 1])) for _ in "ab"], self.terms
        self.terms = [Term(own, each.type) for own, each in zip("ab", arguments, strict=True)]
        (first, second, _), test = self.operands(1), self.condition()
        self.terms = outer
        if (common := self.joined(first, second)) is None:
            return None
        body = [f"if unknown({test}):", f"    return {first.text}", f"return {second.text}"]
        self.helpers += [f"def make_{name}(a, b):", *indented(body)]
        return [f"{name} = make_{name}({arguments[0].text}, b={arguments[1].text})"], common

    def check(self, place):
        body = define(self.source, "body", dict(expressions.IN_KERNELS))

        @lw.kernel(**self.options)
        def run(start, x0, x1, x2, s, outputs):
            i = gpu.global_id(0)
            results = body(i, start, x0[i], x1[i], x2[i], s)
            for out, result in zip(outputs, results, strict=True):
                out[i] = result

        generator = np.random.default_rng(self.seed)
        outputs = tuple(np.zeros(THREADS, each.type) for each in self.results)
        model = define(self.source, "body", dict(expressions.IN_PYTHON))
        with np.errstate(all="ignore"):
            inputs = [expressions.samples(generator, (THREADS,), t, True) for t in self.types]
            s = self.scalar(
                expressions.samples(generator, (1,), STRONG.get(self.scalar, self.scalar), True)[0]
            )
            rows = [model(i, self.start, *(x[i] for x in inputs), s) for i in range(THREADS)]
            run.on(place).over(THREADS)(self.start, *inputs, s, outputs)
            for number, (out, row) in enumerate(zip(outputs, zip(*rows, strict=True), strict=True)):
                expressions.require_same(out, np.array(row, out.dtype), f"v{number}")
