"""A plan of many dispatches shares its memory, and on a GPU is repeated as a graph."""

import functools
import sys
import tracemalloc

import numpy as np
import pytest
from fusion_kit import check, normal

import lanewise as lw
from lanewise.backends.gpu.device import GpuDevice
from tests.runtime.fake_driver import DeviceArray


def chain(x, w, gain=1):
    early = x @ w  # It lives while others come and go.
    for _ in range(9):
        x = np.tanh(x @ w)
    return (x + early)[:, None] * w[:6] * gain, early


def test_temporaries_that_share_memory_keep_their_values(place):
    plan = check(place, chain, normal(40, 16), normal(16, 16) / 4, 0.5, roundings=16)
    assert len(plan.dispatches) > 9


def test_temporaries_lie_in_a_result_that_is_written_later():
    fused, x, w = lw.fuse(chain), normal(4000, 16), normal(16, 16)
    for _ in range(3):
        fused(x, w)
    tracemalloc.start()
    results = fused(x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(each.nbytes for each in results) + 1.5 * x.nbytes


def test_a_graph_is_replayed_only_at_its_own_addresses(fake, monkeypatch):
    cupy, replays = sys.modules["cupy"], []
    monkeypatch.setattr(cupy, "empty", functools.cache(cupy.empty))  # As a caching allocator would.
    fake._cuGraphLaunch = lambda graph, stream: replays.append(stream) or 0
    fake.current_stream.ptr = 77

    @lw.fuse
    def sums(x):
        for axis in range(10):
            x = x - x.sum(axis % 2, keepdims=True)
        return x

    def launches_of(x):
        fake.launches.clear()
        sums(x)
        return {each.stream for each in fake.launches}

    first, second = (DeviceArray(np.empty((8, 8), np.float32)) for _ in range(2))
    assert [launches_of(first) for _ in range(3)] == [{77}] * 3 and not replays
    assert launches_of(first) - {77} and replays == [77]
    assert not launches_of(first) and replays == [77, 77]
    assert launches_of(second) == {77}
    fake.capturing = True
    assert launches_of(first) == {77} and len(replays) == 2


def test_a_repeated_call_sees_new_values_and_keeps_old_results(torch_gpu, monkeypatch):
    torch, fused, graphs = torch_gpu, lw.fuse(chain), []
    captured = GpuDevice.captured
    monkeypatch.setattr(GpuDevice, "captured", lambda *given: graphs.append(1) or captured(*given))
    w = normal(16, 16) / 4
    given = torch.empty(40, 16, device="cuda"), torch.tensor(w, device="cuda")
    kept = []
    for turn in range(40):
        x, gain = normal(40, 16, seed=turn), 1 + turn // 30
        given[0].copy_(torch.tensor(x))
        kept = [*kept[-1:], (fused(*given, gain)[0], chain(x, w, gain)[0])]
        for result, expected in kept:
            assert result.cpu().numpy() == pytest.approx(expected, abs=1e-4)
        del result
    assert graphs
    with torch.cuda.graph(own := torch.cuda.CUDAGraph()):
        result = fused(*given, gain)[0]
    own.replay()
    assert result.cpu().numpy() == pytest.approx(expected, abs=1e-4)
