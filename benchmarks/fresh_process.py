"""The process that `first_result` times. It sets up torch, says so, and waits for its turn.

It then prints the seconds from source to result for each of several kernels. The first of those
includes importing the compiler.
"""

import json
import sys
import time

import numpy as np
import torch

from benchmarks import small_kernels
from benchmarks.measuring import allow_numba, check


def main(compiler, kernels, folder):
    allow_numba()
    host = np.random.default_rng(0).random((3, small_kernels.SIZE), np.float32)
    a, b, c = (torch.tensor(row, device="cuda") for row in host)
    c.fill_(np.nan)
    torch.cuda.synchronize()
    print("ready", flush=True)
    if not sys.stdin.readline():
        return
    times = []
    for factor in range(3, 3 + int(kernels)):
        path = small_kernels.write(compiler, factor, folder)
        start = time.perf_counter()
        small_kernels.load(path).run(a, b, c)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        check(compiler, c.cpu().numpy(), factor * host[0] + host[1])
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
