"""What tuning costs: `python -m benchmarks.tuning [place]`. The caches are not used."""

import contextlib
import io
import os
import re
import sys
import time

import numpy as np

import lanewise as lw
from lanewise import gpu

SIZE = 256
SETTINGS = [{"ROWS": rows, "DEPTH": depth} for rows in (2, 4, 8) for depth in (1, 2, 4, 8)]


def multiply(a, b, c, ROWS: lw.Const[int], DEPTH: lw.Const[int], SALT: lw.Const[int]):
    row, column = gpu.global_id(0) * ROWS, gpu.global_id(1) * 4
    sums = gpu.local((ROWS, 4), np.float32)
    sums[:] = SALT
    for start in range(0, a.shape[1], DEPTH):
        for k in tuple(range(DEPTH)):
            for i in tuple(range(ROWS)):
                for j in range(4):
                    sums[i, j] += a[row + i, start + k] * b[start + k, column + j]
    c[row : row + ROWS, column : column + 4] = sums


def spin(x, y, z, STEPS: lw.Const[int] = 1):
    value = x[0]
    for _ in range(STEPS):
        value = value * y[0] + 1
    z[0] = value


def arrays(place, shape):
    made = [np.random.default_rng(seed).random(shape, np.float32) for seed in range(3)]
    if place == "cpu":
        return made
    import torch

    return [torch.from_numpy(each).to(place) for each in made]


def compiling(place):
    """SALT keeps one measurement from finding the code of another."""
    a, b, c = arrays(place, (SIZE, SIZE))

    def extent(ROWS):
        return SIZE // ROWS, SIZE // 4

    lw.kernel(multiply).over(extent(1))(a, b, c, 1, 1, 0)
    for salt in 1, 3, 5:
        start = time.perf_counter()
        for each in SETTINGS:
            lw.kernel(multiply).over(extent(each["ROWS"]))(a, b, c, **each, SALT=salt)
        serial = time.perf_counter() - start
        with contextlib.redirect_stderr(io.StringIO()) as said:
            lw.autotune(SETTINGS)(lw.kernel(multiply)).over(extent)(a, b, c, SALT=salt + 1)
        spent = re.search(r"compiling .* s", said.getvalue())[0]
        print(f"{len(SETTINGS)} candidates one by one {serial:.1f} s; autotune: {spent}")


def launching(place):
    x, y, z = arrays(place, 1)
    plain, tuned = lw.kernel(spin), lw.autotune(STEPS=[1, 2])(lw.kernel(spin))
    launches = {
        "plain": lambda: plain[1, 1](x, y, z, STEPS=1),
        "tuned": lambda: tuned[1, 1](x, y, z),
        "tuned, with a function": lambda: tuned[lambda STEPS: (1, 1)](x, y, z),
    }
    for name, launch in launches.items():
        print(f"a launch, {name}: {lw.bench(launch, seconds=0.5) * 1e6:.2f} us")


def resolving(place):
    """The times should rise evenly with the steps."""
    tuned = lw.autotune(STEPS=[1400, 1300, 1200, 1100, 1000])(lw.kernel(spin))
    tuned[1, 1](*arrays(place, 1))
    print(tuned.results[0])


if __name__ == "__main__":
    os.environ.update(LANEWISE_CACHE_BYTES="0", CUDA_CACHE_DISABLE="1")
    os.environ["LANEWISE_CACHE_DIR"] = os.devnull
    for measure in compiling, launching, resolving:
        measure(sys.argv[1] if sys.argv[1:] else lw.available_places()[0])
