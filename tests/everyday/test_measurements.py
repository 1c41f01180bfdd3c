import functools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, tile
from lanewise.measuring import limits, measurements
from lanewise.runtime import places

X, Y = np.ones((2, 1024), np.float32)
bench = functools.partial(lw.bench, seconds=1e-4)


@lw.kernel
def saxpy(a, x, y, unused=None):
    y[gpu.global_id(0)] += a * x[gpu.global_id(0)]


@lw.autotune(N=[512, 1024])
@tile.kernel
def doubled(x, out, N: lw.Const[int]):
    start = (gpu.block_id(0) * N,)
    tile.store(out, start, 2 * tile.load(x, start, (N,)))


@pytest.fixture
def known(monkeypatch):
    """Every call takes 2 us, on a device that does 10 GB/s and 4 GFLOP/s, or half in float64."""
    monkeypatch.setattr(measurements, "median_time", lambda *_: 2e-6)
    monkeypatch.setattr(limits.Limits, "bandwidth", 1e10)
    monkeypatch.setattr(limits.Limits, "flop_rate", lambda _, of: 2e9 if of == "float64" else 4e9)


def test_it_is_seconds_and_a_report(known):
    result = bench(saxpy.over(1024), 2.0, X, Y, flops=2048)
    assert (result * 1e6, f"{result:.0e}", json.dumps(result)) == (2, "2e-06", "2e-06")
    assert (result.bandwidth, result.flop_rate) == (3 * 4096 / 2e-6, 2048 / 2e-6)
    assert str(result) == (
        "2.00 us on cpu, 6.14 GB/s (61% of 10 GB/s), 1.02 GFLOP/s (26% of 4 GFLOP/s in float32)"
    )
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    assert str(bench(list, place="cpu")) == "2.00 us on cpu"
    assert "cache" in str(bench(list, bytes=1e6, place="cpu"))


def test_a_kernels_bytes_are_those_of_the_arrays_that_it_touches(place):
    bound = saxpy.on(place)
    assert bench(bound[4, 256], 2.0, X, Y.copy(), np.ones(99)).bytes == 3 * 4096
    assert bench(bound[4, 256], 2.0, np.broadcast_to(X[0], 1024), Y.copy()).bytes == 2 * 4096 + 4
    assert bench(bound[0, 256], 2.0, X, Y).bytes == 0
    tuned = bench(doubled.on(place)[lambda N: 1024 // N], X, Y.copy())
    assert (tuned.bytes, tuned.flops, tuned.place.partition(":")[0]) == (2 * 4096, None, place)


def test_a_fused_functions_work_is_that_of_its_plan(known):
    product, a, b = lw.fuse(lambda a, b: a @ b), np.ones((8, 16)), np.ones((16, 32))
    for result in bench(product, a, b), bench(functools.partial(product, a, b=b)):
        assert (result.bytes, result.flops) == (8 * (8 * 16 + 16 * 32 + 8 * 32), 2 * 8 * 16 * 32)
        assert result.flop_rate_limit == 2e9


def test_a_simulator_has_no_limits():
    result = bench(saxpy.on("sim:sm_80").over(4), 2.0, X[:4], Y[:4].copy())
    assert (result.bytes, result.bandwidth_limit, "%" in str(result)) == (48, None, False)
    with pytest.raises(lw.LaunchError, match="cannot be measured"):
        lw.device_limits("sim:sm_80")


def test_limits_are_measured_once(place, monkeypatch):
    if place == "cpu":
        monkeypatch.setattr(limits, "_HOST_BYTES", 1 << 20)
        monkeypatch.setattr(limits, "_HOST_SIDE", 128)
        monkeypatch.setattr(limits, "_SECONDS", 1e-4)
    own, kinds = lw.device_limits(place), ["float32"] + ["bfloat16", "float64"] * (place != "cpu")
    figures = [own.bandwidth, *map(own.flop_rate, kinds)]
    print(own, figures)
    monkeypatch.setattr(limits, "median_time", None)
    assert [own.bandwidth, *map(own.flop_rate, kinds)] == figures
    assert min(figures) > 0


def test_the_kernels_that_find_the_limits_do_all_the_work_that_is_counted():
    x = np.float64([0.5, 0.25])
    limits._multiply_and_add.on("cpu").over(2)(done := x.copy(), 3, 6)
    chains = x + np.arange(6)[:, None]
    np.testing.assert_allclose(done, (((chains * x + x) * x + x) * x + x).sum(0))
    a, c = np.arange(64.0).reshape(8, 8), np.empty((8, 8))
    limits._product.on("cpu")[2, 2](a, a, c, 4, 4, 4)
    np.testing.assert_array_equal(c, a @ a.T)


def test_a_gpus_limit_needs_memory_and_gives_it_back(fake, monkeypatch):
    for name in ("_clear", "_copy", "_negate"):  # They may have been loaded on a real cuda:0.
        monkeypatch.setattr(limits, name, getattr(limits, name).with_options())
    monkeypatch.setattr(limits, "_GPU_BYTES", 1 << 16)
    monkeypatch.setattr(limits, "median_time", lambda run, _: run() or 0.5)
    held, device = set(), places.device("cuda:0")
    monkeypatch.setattr(device, "memory_info", lambda: (1 << 14, 1 << 30))
    crowded = measurements.Measurement(1.0, measurements.Work("cuda:0", bytes=5))
    assert str(crowded) == "1000.00 ms on cuda:0, 5 B/s"
    monkeypatch.setattr(device, "memory_info", lambda: (1 << 30, 1 << 30))
    allocate, free = device.allocate, device.free
    monkeypatch.setattr(device, "allocate", lambda n: held.add(at := allocate(n)) or at)
    monkeypatch.setattr(device, "free", lambda at: held.discard(at) or free(at))
    limits._bandwidth(device)  # The first launch allocates what the device keeps.
    before = set(held)
    assert (limits._bandwidth(device), held) == (2 * (1 << 16) / 0.5, before)


def test_device_arrays(torch_gpu):
    a = torch_gpu.randn(4096, 4096, device="cuda", dtype=torch_gpu.bfloat16)
    result = lw.bench(lw.fuse(lambda a, b: a @ b), a, a.clone(), stream=0)
    x = torch_gpu.ones(1 << 27, device="cuda")
    print(result, lw.bench(saxpy.over(len(x)), 2.0, x, x.clone()), sep="\n")
    assert (result.flops, result.dtype) == (2 * 4096**3, "bfloat16")
    assert result.place == lw.bench(lambda: a + a, seconds=1e-3).place != "cpu"


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"bytes": -1}, ValueError),
        ({"flops": "many"}, ValueError),
        ({"flops": float("nan")}, ValueError),
        ({"dtype": np.int8}, ValueError),
        ({"place": "moon"}, lw.LaunchError),
    ],
)
def test_bad_keywords_are_refused_before_anything_runs(keywords, error):
    with pytest.raises(error):
        lw.bench(pytest.fail, **keywords)


def test_a_sweep_is_a_table_and_a_plot(known, tmp_path):
    def measure(n):
        lines = {"_$ours^$": bench(saxpy.over(n), 2.0, X[:n], Y[:n])}
        return lines | ({"theirs": bench(list, bytes=n, place="cpu")} if n > 10 else {})

    result = lw.sweep(measure, n=[1000, 10, 100])
    assert str(result).splitlines()[2].split() == ["10", "2.00", "us", "60", "MB/s"]
    pytest.importorskip("matplotlib")
    _, bandwidth = result.plot(tmp_path / "sweep.svg").axes
    ours, theirs, limit = (np.array(line.get_xydata()) for line in bandwidth.lines)
    np.testing.assert_allclose(ours, [[n, 12 * n / 2e-6] for n in (10, 100, 1000)])
    np.testing.assert_allclose(theirs, [[n, n / 2e-6] for n in (100, 1000)])
    assert set(limit[:, 1]) == {1e10}
    assert "_$ours^$" in (tmp_path / "sweep.svg").read_text()
    with pytest.raises(ValueError, match="not 'flop_rate'"):
        result.plot(metric="flop_rate")


def test_bad_sweeps():
    with pytest.raises(TypeError, match="one keyword"):
        lw.sweep(print)
    with pytest.raises(ValueError, match="one or more"):
        lw.sweep(print, n=[])
    with pytest.raises(TypeError, match="For n=3"):
        lw.sweep(float, n=[3])


def test_limits_need_nothing_else_to_have_been_imported():
    text = "import lanewise as lw; assert lw.device_limits('cpu').flop_rate('float64') > 0"
    subprocess.run([sys.executable, "-c", text], check=True)


def test_what_is_optional_is_imported_only_when_it_is_used():
    text = (
        "import sys, lanewise as lw; str(lw.sweep(lambda n: lw.bench(list, seconds=1e-4), n=[1]));"
        "print({'matplotlib', 'cloudpickle', 'dask', 'IPython'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", text], text=True) == "set()\n"
