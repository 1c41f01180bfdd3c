"""Random control flow around warp operations, against a model that moves all lanes in step."""

import random

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.runtime import places
from tests.fuzz.kit import define, indented


def random_block(pick, depth, in_loop):
    block = []
    for _ in range(pick([1, 2, 3])):
        kind = pick(["vote", "sum", "step"] + ["if", "loop", "call", "jump", "jump"] * (depth > 0))
        test = pick(
            ["v % 3 == 0", "(v ^ t) & 4", "t < 20", "n > 2", "n > 9", "v % 7 < 2", "t > 31"]
        )
        if kind == "if":
            block.append((kind, test, *(random_block(pick, depth - 1, in_loop) for _ in range(2))))
        elif kind in ("loop", "call"):
            trips = pick(["t % 3", "n", "2", "v % 4"])
            block.append((kind, trips, random_block(pick, depth - 1, kind == "loop")))
        elif kind == "jump":
            jump = (pick(["return", *["break", "continue"] * in_loop]),)
            block.append(
                ("if", test, [("vote",)] * pick([0, 1]) + [jump], [("step",)] * pick([0, 1]))
            )
        else:
            block.append((kind,))
    return block


def lines_of(block, functions):
    lines = []
    for kind, *parts in block:
        if kind == "if":
            arms = [lines_of(arm, functions) for arm in parts[1:]]
            lines += [f"if {parts[0]}:", *arms[0], "else:", *arms[1]]
        elif kind == "loop":
            lines += [f"for _ in range({parts[0]}):", *lines_of(parts[1], functions)]
        elif kind == "call":
            inner = lines_of(parts[1], functions)
            functions.append([f"def f{len(functions)}(t, n, v):", *inner, "    return v"])
            lines.append(f"v = f{len(functions) - 1}(t, n, v)")
        else:
            simple = {
                "vote": "v = (v * 5 + int(gpu.ballot(v % 5) % 1009)) % 1009",
                "sum": "v = (v + gpu.shuffle(v, gpu.trailing_zeros(gpu.ballot(True)))) % 1009",
                "step": "v += t",
                "return": "return v + 1",
            }
            lines.append(simple.get(kind, kind))
    return indented(lines)


def model(block, lanes, v, n, left, warp):
    """Gives the lanes that reach the end. `left` collects the others under their kind of jump."""
    for kind, *parts in block:
        if not lanes:
            break
        if kind in ("if", "loop"):
            outcomes = {t: eval(parts[0], {"t": t, "n": n, "v": v[t]}) for t in lanes}
        if kind == "if":
            taken = {t for t in lanes if outcomes[t]}
            arms = zip(parts[1:], (taken, lanes - taken), strict=True)
            lanes = set().union(*(model(*arm, v, n, left, warp) for arm in arms))
        elif kind == "loop":
            inner = {"break": set(), "continue": set(), "return": left["return"]}
            for trip in range(max(outcomes.values())):
                looping = {t for t in lanes - inner["break"] - left["return"] if outcomes[t] > trip}
                model(parts[1], looping, v, n, inner, warp)
            lanes = lanes - left["return"]
        elif kind == "call":
            model(parts[1], lanes, v, n, {"return": set()}, warp)
        else:
            votes, first = sum(1 << t % warp for t in lanes if v[t] % 5), v[min(lanes)]
            for t in lanes:
                results = {"vote": (v[t] * 5 + votes) % 1009, "sum": (v[t] + first) % 1009}
                v[t] = (results | {"step": v[t] + t, "return": v[t] + 1}).get(kind, v[t])
            if kind in left:
                left[kind] |= lanes
                lanes = set()
    return lanes


class Program:
    def __init__(self, seed):
        inner, functions = random_block(random.Random(seed).choice, 3, False), []
        self.seed, self.block = seed, [("call", "", inner), ("vote",)]
        last = ["def body(t, n, v):", *lines_of(self.block, functions), "    return v"]
        self.source = "".join(line + "\n" for function in [*functions, last] for line in function)

    def check(self, place):
        body, warp = (
            define(self.source, "body", {"gpu": gpu}),
            places.device(place).target.warp_size,
        )

        @lw.kernel
        def run(values, n):
            t = gpu.thread_id(0)
            if values[t] % 11 == 0:
                return
            values[t] = body(t, n, int(values[t]))

        for n, threads in ((1, 32), (3, 75)):
            values = np.random.default_rng(self.seed).integers(0, 1009, threads)
            expected = values.tolist()
            for first in range(0, threads, warp):
                lanes = {t for t in range(first, min(first + warp, threads)) if values[t] % 11}
                model(self.block, lanes, expected, n, {}, warp)
            run.on(place)[1, threads](values, n)
            assert values.tolist() == expected
