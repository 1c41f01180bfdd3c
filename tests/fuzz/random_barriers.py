"""Random divergent kernels, against a model in plain Python that walks them with a set of lanes."""

import math
import random

import numpy as np

from lanewise.runtime import places
from tests.fuzz.kit import define, indented

MODULUS = 1009
HEAD = """\
import numpy as np
import lanewise as lw
from lanewise import gpu

@lw.kernel
def random_kernel(out, sums):
    row = gpu.thread_id(2) * gpu.block_dim(1) + gpu.thread_id(1)
    t, staged = row * gpu.block_dim(0) + gpu.thread_id(0), gpu.shared(256, np.int64)
    staged[t] = v = t
    gpu.barrier()
"""
LOCKED = """\
while gpu.atomic_cas(sums, 2, 0, 1) != 0:
    pass
gpu.fence()
sums[1] += v
gpu.fence()
gpu.atomic_store(sums, 2, 0)"""
EXCHANGE = """\
staged[t] = v
gpu.barrier()
v = (v + staged[(t + {}) % len(out)]) % 1009
gpu.barrier()"""
# The source of each warp operation, and its value from the `v` of the lanes that take part.
WARP_OPS = {
    "gpu.warp_sum(v)": lambda lane, v: sum(v.values()),
    "gpu.warp_max(v)": lambda lane, v: max(v.values()),
    "gpu.warp_cumsum(v)": lambda lane, v: sum(v[each] for each in v if each <= lane),
    "gpu.ballot(v % 2 == 0) % 997": lambda lane, v: sum(1 << e for e in v if v[e] % 2 == 0) % 997,
    "gpu.match(v % 3) % 997": lambda lane, v: (
        sum(1 << each for each in v if v[each] % 3 == v[lane] % 3) % 997
    ),
    "gpu.shuffle(v, gpu.trailing_zeros(gpu.ballot(True)))": lambda lane, v: v[min(v)],
    "gpu.warp_min(np.float16(v))": lambda lane, v: min(v.values()),
    "gpu.warp_sum(np.uint16(v))": lambda lane, v: sum(v.values()),
    "gpu.warp_scan(np.float32(v), max)": lambda lane, v: max(v[e] for e in v if e <= lane),
    "gpu.all(v % 9)": lambda lane, v: all(each % 9 for each in v.values()),
}
BLOCK_OPS = {
    "gpu.block_sum(v)": lambda t, v: sum(v.values()),
    "gpu.block_sum(np.complex64(v * 1j)).imag": lambda t, v: sum(v.values()),
    "gpu.block_max(np.int16(v))": lambda t, v: max(v.values()),
    "gpu.block_cumsum(np.float64(v), True)": lambda t, v: sum(v[e] for e in v if e < t),
    "gpu.block_reduce((v, t), max)[1]": lambda t, v: max(v, key=lambda e: (v[e], e)),
    "gpu.barrier_count(v % 3)": lambda t, v: sum(each % 3 > 0 for each in v.values()),
}
BLOCKS = [(40,), (64,), (100,), (130,), (32, 3), (16, 5), (7, 9), (4, 4, 5), (1, 70)]


def statements(rng, depth, *, in_loop=False, together=True):
    """Barriers come only where all threads that have not returned are `together`."""
    made = []
    for _ in range(rng.randint(1, 4)):
        kinds = ["warp", "warp", "atomic", "mix"] + ["exchange", "block"] * together
        kinds += ["if", "if", "for", "while", "rounds"] * (depth > 0) + ["jump"] * 2
        kind = "lock" if rng.random() < 0.03 else rng.choice(kinds)
        test = rng.choice([f"v % {rng.randint(2, 7)} == 0", f"t < {rng.randint(1, 130)}", "t % 2"])
        if kind == "if":
            arms = [statements(rng, depth - 1, in_loop=in_loop, together=False) for _ in "ab"]
            made.append((kind, test, arms[0], arms[1] * rng.randint(0, 1)))
        elif kind in ("for", "while"):
            made.append((kind, depth, statements(rng, depth - 1, in_loop=True, together=False)))
        elif kind == "rounds":
            made.append((kind, depth, statements(rng, depth - 1, together=together)))
        elif kind == "jump":
            jump = rng.choice(["return"] + ["break", "continue"] * 2 * in_loop)
            before = [("warp", rng.choice([*WARP_OPS]))] * rng.randint(0, 1)
            rare = f"v % {rng.randint(5, 11)} == 1" if jump == "return" else test
            made.append(("if", rare, [*before, (jump,)], []))
        else:
            parts = {"warp": [*WARP_OPS], "block": [*BLOCK_OPS]}.get(kind, range(1, 100))
            made.append((kind, rng.choice(parts)))
    return made


def source(block):
    lines = []
    for kind, *parts in block:
        if kind == "if":
            lines += [f"if {parts[0]}:", *indented(source(parts[1]))]
            lines += ["else:", *indented(source(parts[2]))]
        elif kind in ("for", "rounds"):
            trips = "v % 4" if kind == "for" else "sums[3]"
            lines += [f"for _ in range({trips}):", *indented(source(parts[1]))]
        elif kind == "while":
            left = f"left{parts[0]}"
            lines += [f"{left} = v % 4", f"while {left} > 0:"]
            lines += indented([f"{left} -= 1", *source(parts[1])])
        else:
            text = {
                "warp": "v = (v + np.int64({})) % 1009",
                "mix": "v = (v * {} + t) % 1009",
                "block": "v = (v + np.int64({})) % 1009",
                "atomic": "gpu.atomic_add(sums, 0, v)",
                "lock": LOCKED,
                "exchange": EXCHANGE,
                "return": "out[t] = v\nreturn",
            }
            lines += text.get(kind, kind).format(*parts).splitlines()
    return lines


class Model:
    def __init__(self, threads, warp):
        self.v, self.staged, self.warp = list(range(threads)), list(range(threads)), warp
        self.sums = [0, 0, 0, 2]

    def run(self, block, active, jumped):
        """Gives the threads that reach the end. The others are added to `jumped`, by their jump."""
        for kind, *parts in block:
            if kind == "if":
                taken = {t for t in active if eval(parts[0], {"t": t, "v": self.v[t]})}
                others = self.run(parts[2], active - taken, jumped)
                active = self.run(parts[1], taken, jumped) | others
            elif kind in ("for", "while", "rounds"):
                trips = {t: 2 if kind == "rounds" else self.v[t] % 4 for t in active}
                active = self.loop(parts[1], trips)
            elif kind in ("break", "continue", "return"):
                jumped.setdefault(kind, set()).update(active)
                return set()
            else:
                self.apply(kind, parts[0], active)
        return active

    def loop(self, body, trips):
        active, done = set(trips), set()
        for trip in range(4):
            done |= {t for t in active if trips[t] == trip}
            jumped = {"break": done, "continue": set()}
            active = self.run(body, active - done, jumped) | jumped["continue"]
        return done

    def apply(self, kind, part, active):
        old = self.v.copy()
        if kind == "exchange":
            self.staged = [old[t] if t in active else was for t, was in enumerate(self.staged)]
        for t in active:
            if kind == "warp":
                peers = {e % self.warp: old[e] for e in active if e // self.warp == t // self.warp}
                self.v[t] += WARP_OPS[part](t % self.warp, peers)
            elif kind == "mix":
                self.v[t] = old[t] * part + t
            elif kind == "block":
                self.v[t] += BLOCK_OPS[part](t, {each: old[each] for each in active})
            elif kind == "exchange":
                self.v[t] += self.staged[(t + part) % len(old)]
            else:
                self.sums[kind == "lock"] += old[t]
            self.v[t] %= MODULUS


class Program:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.block = statements(rng, 2) + statements(rng, 2)
        self.shape = rng.choice(BLOCKS)
        self.threads = math.prod(self.shape)
        self.source = HEAD + "\n".join(indented([*source(self.block), "out[t] = v"])) + "\n"

    def check(self, place):
        model = Model(self.threads, places.device(place).target.warp_size)
        out, sums = np.zeros(self.threads, np.int64), np.array(model.sums)
        model.run(self.block, set(range(self.threads)), {})
        define(self.source, "random_kernel", {}).on(place)[1, self.shape](out, sums)
        assert (out.tolist(), sums.tolist()) == (model.v, model.sums)
