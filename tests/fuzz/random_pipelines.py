"""Random jumps and failures around loads that run ahead, against the same code run in Python."""

import copy
import random
import re

import numpy as np

import lanewise as lw
from lanewise import gpu, tile
from tests.fuzz.kit import define, indented
from tests.tiles import tile_model
from tests.tiles.tile_kit import check, product_arguments

# The warps that load ahead can work out the first row of tests, but not the second.
TESTS = ["k == 1", "k > 1", "k % 2", "k < 0", "marks[k] > 2", "len(marks) > 9"]
TESTS += ["acc.max() > 300", "acc[0, 0] % 2", "acc.min() > 1e9", "acc.max() > 0"]
FAILURES = [
    'assert not ({test}), f"line {line}: {{k}}, {{acc.max()}}"',
    'if {test}: raise ValueError(f"line {line}: {{acc.max()}}")',
    "acc += marks[k + 2]",
    "acc += len(marks[:: k - 2])",
]


def statements(pick, depth, in_loop):
    lines = []
    for _ in range(pick([1, 2, 3])):
        nested = ["if", "for", "for", "while"] * (depth > 0)
        kind, test = pick(["dot", "dot", "split", "jump", "fail", *nested]), pick(TESTS)
        left, right = "tile.load(a, (0, k * 32), (64, 32))", "tile.load(b, (k * 32, 0), (32, 32))"
        failure = pick(FAILURES).format(test=test, line=pick(range(99)))
        if kind == "dot":
            lines.append(f"acc = tile.dot({left}, {right}, acc)")
        elif kind == "split":
            lines += [
                f"t = {left}",
                pick([failure, "acc += t"]),
                f"acc = tile.dot(t, {right}, acc)",
            ]
        elif kind == "jump":
            lines.append(f"if {test}: {pick(['return', *['break', 'continue'] * in_loop])}")
            lines += ['raise ValueError(f"end: {acc.max()}")'] * (pick(range(5)) == 0)
        elif kind == "fail":
            lines.append(failure)
        elif kind == "if":
            lines += [f"if {test}:", *statements(pick, depth - 1, in_loop)]
        elif kind == "for":
            lines += [f"for k in range({pick(range(5))}):", *statements(pick, depth - 1, True)]
        else:
            count = f"n{depth}"
            lines += [f"{count} = 0", f"while marks[{count}] != {pick([2, 3, 99])}:"]
            lines += [f"    k = {count}", f"    {count} += 1", *statements(pick, depth - 1, True)]
    return indented(lines)


class Program:
    def __init__(self, seed):
        body = statements(random.Random(seed).choice, 3, False)
        lines = ["def kernel(a, b, c, marks):", "    acc, k = tile.zeros((64, 32)), 0", *body]
        self.source = "\n".join([*lines, "    tile.store(c[gpu.block_id(0)], (0, 0), acc)", ""])
        self.options = {"stages": 2 + seed % 2, **({"blocks": 2} if seed % 3 else {})}

    def check(self, place):
        kernel = define(self.source, "kernel", {"gpu": gpu, "tile": tile})
        a, b, _ = product_arguments(64, 32, 128)
        arguments = a, b, np.zeros((3, 64, 32), np.float32), np.arange(4)
        try:
            tile_model.run(kernel, 3, *copy.deepcopy(arguments))
        except (AssertionError, IndexError, ValueError) as error:
            text = "step" if "step" in str(error) else re.escape(str(error).split(" with size")[0])
            with np.testing.assert_raises_regex(lw.KernelError, text):
                tile.kernel(kernel, **self.options).on(place)[3](*arguments)
        else:
            check(place, kernel, 3, *arguments, **self.options)
