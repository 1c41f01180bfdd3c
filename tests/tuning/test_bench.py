import itertools
import types

import pytest
from tuning_kit import add

import lanewise as lw
from lanewise.kernels import timing


@pytest.mark.parametrize("usual", [1e-5, 3e-3, 2.0])
def test_slow_first_calls_and_an_outlier_do_not_count(monkeypatch, usual):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(timing, "time", clock)
    costs = itertools.chain([9.0, 1.0], [usual] * 4, [3 * usual], itertools.repeat(usual))

    def work():
        clock.now += next(costs)

    assert lw.bench(work) == pytest.approx(usual)


def test_bad_arguments():
    with pytest.raises(TypeError, match="takes a function"):
        lw.bench(None)
    with pytest.raises(ValueError, match="positive"):
        lw.bench(print, seconds=0)
    with pytest.raises(lw.LaunchError, match="not a stream"):
        lw.bench(print, stream="main")


@pytest.mark.parametrize("by_events", [False, True])
def test_all_calls_have_ended_when_it_returns(torch_gpu, by_events):
    torch, kernel, calls = torch_gpu, lw.kernel(add), []
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        x = torch.zeros(64, dtype=torch.int32, device="cuda")
        seconds = lw.bench(
            lambda: calls.append(kernel.over(64)(x)),
            seconds=0.01,
            stream=stream if by_events else None,
        )
    assert stream.query()
    assert (seconds > 0, x.tolist()) == (True, [len(calls)] * 64)


def test_a_function_that_waits_for_its_stream_does_not_hang(torch_gpu):
    x, sums = torch_gpu.ones(64, device="cuda"), set()
    lw.bench(lambda: sums.add(x.sum().item()), seconds=0.001, stream=0)
    assert sums == {64}
