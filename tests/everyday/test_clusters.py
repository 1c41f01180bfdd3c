"""Kernels on Dask's workers and on torch.distributed's ranks. All of it stays on this machine."""

import json
import os
import pickle
import socket
import subprocess
import sys

import numpy as np
import pytest
from notebook_kit import run_cells

CELL = """
import os
import numpy as np
import lanewise as lw
from lanewise import gpu

def mean_of(a, b, c):
    return (a + b + c) / 3

@lw.kernel
def smooth(x, out):
    i = gpu.global_id(0)
    out[i] = mean_of(x[max(i - 1, 0)], x[i], x[min(i + 1, len(x) - 1)])

@lw.fuse
def wrapped(x):
    return (x % 1000) ** 2.0

def smoothed(block):
    smooth.over(len(block))(block, out := np.empty_like(block))
    return out
"""
MEMORY_LIMIT, CHUNK = 500_000_000, 1_000_000


@pytest.fixture
def client(tmp_path):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            scheduler_port=0,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its status pages stay on.
            memory_limit=MEMORY_LIMIT,
            local_directory=str(tmp_path),
            env={"LANEWISE_CPU_THREADS": "1"},
        ) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def test_dask_maps_over_more_than_a_worker_holds(client):
    import dask.array

    cell = run_cells(CELL)
    x = dask.array.arange(64 * CHUNK, chunks=CHUNK, dtype=np.float64)
    assert x.nbytes > MEMORY_LIMIT
    squares = x.map_blocks(cell["wrapped"], meta=x._meta)
    result = squares.map_overlap(cell["smoothed"], depth=1, boundary="periodic", meta=x._meta)
    total, seam = dask.compute(result.sum(), result[CHUNK - 2 : CHUNK + 2])
    period = np.arange(1000.0) ** 2
    means = (np.roll(period, 1) + period + np.roll(period, -1)) / 3
    np.testing.assert_allclose(seam, means[[-2, -1, 0, 1]], rtol=1e-14)
    np.testing.assert_allclose(total, means.sum() * (x.size // 1000), rtol=1e-12)
    counts = client.run(lambda: sum(__import__("lanewise").cache_info()[:2]))
    assert [0 < count < 10 for count in counts.values()] == [True, True]


RANK = """
import json, pickle, sys
import torch, torch.distributed as dist
import lanewise as lw

rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/store", 2), rank=rank, world_size=2)
sent = pickle.load(open(f"{folder}/kernels", "rb")) if rank == 0 else [None, None]
dist.broadcast_object_list(sent)
smooth, wrapped = sent
x = wrapped(torch.arange(6.0) + 998 * rank)  # Both ranks compile this at once.

before, out = lw.cache_info(), torch.empty(6)
for turn in range(2):
    if turn == rank:
        smooth.over(6)(x, out)
    dist.barrier()
dist.all_reduce(out)
after = lw.cache_info()
print(json.dumps([out.tolist(), after.compiled - before.compiled, after.loaded - before.loaded]))
dist.destroy_process_group()
"""


def test_two_ranks_share_one_cache(torch, tmp_path):
    if not torch.distributed.is_available():
        pytest.skip("needs torch.distributed")
    cell = run_cells(CELL)
    (tmp_path / "kernels").write_bytes(pickle.dumps([cell["smooth"], cell["wrapped"]]))
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    settings = {"LANEWISE_CACHE_DIR": str(tmp_path / "cache"), "GLOO_SOCKET_IFNAME": loopback}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, rank, tmp_path],
            env=os.environ | settings,
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    try:
        first, second = (
            json.loads(each.communicate(timeout=120)[0].splitlines()[-1]) for each in ranks
        )
    finally:
        for each in ranks:
            each.kill()
    padded = np.pad(sum(((np.arange(6) + 998 * rank) % 1000) ** 2 for rank in (0, 1)), 1, "edge")
    for result in first, second:
        np.testing.assert_allclose(result[0], np.convolve(padded, [1 / 3] * 3, "valid"), rtol=1e-6)
    assert (first[1:], second[1:]) == ([1, 0], [0, 1])
