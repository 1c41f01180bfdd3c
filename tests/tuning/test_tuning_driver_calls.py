"""Tuning on a GPU, checked without one. The test plays the part of the kernel."""

import ctypes
import re
import threading

import numpy as np
import pytest
from tuning_kit import tuned

import lanewise as lw
from lanewise.runtime import places
from tests.runtime.fake_driver import DeviceArray, FakeCuda, FakeHip

MICROSECONDS = {77001: 5.2, 77002: 5.0, 77003: 50.0}
STEPS, STREAM, OUT_OF_RESOURCES = list(MICROSECONDS), 1 << 30, 701
GATE = b"wait_for_host"


def bump(x, STEP: lw.Const[int]):
    x[0] += STEP


@pytest.fixture(params=[FakeCuda, FakeHip], ids=["cuda", "hip"])
def fake(request, monkeypatch):
    return request.param().install(monkeypatch)


def step_and_address(launch):
    """What a launch of `bump` adds, and where."""
    if launch.code.startswith(b"\x7fELF"):
        (step,) = (n for n in range(77000, 77010) if n.to_bytes(4, "little") in launch.code)
        is_pointer = [each[".value_kind"] == "global_buffer" for each in launch.listed]
    else:
        step = int(re.search(rb"7700\d", launch.code)[0])
        kinds = re.findall(rb"\.param (.*) \w+_param_\d+", launch.code)
        is_pointer = [b".ptr" in kind for kind in kinds]
    return step, launch.parameter(is_pointer.index(True))


@pytest.fixture
def runs(fake):
    """The step of each run of `bump`, and what it found in `x[0]`."""
    seen = []

    def play(launch):
        if GATE in launch.code:
            counter = ctypes.c_uint64.from_address(launch.parameter(0))
            launch.closed = counter.value + 1 == launch.parameter(1)
            fake.milliseconds += 1
            return 0
        step, pointer = step_and_address(launch)
        if step not in MICROSECONDS:
            return OUT_OF_RESOURCES
        cell = ctypes.c_int32.from_address(pointer)
        seen.append((step, cell.value))
        cell.value += step
        fake.milliseconds += MICROSECONDS[step] / 1000
        return 0

    fake.on_launch = play
    return seen


def fresh(steps=STEPS):
    return lw.autotune(STEP=steps)(lw.kernel(bump, boundscheck=False))


@pytest.mark.parametrize("where", ["device", "full device", "host"])
def test_the_fastest_wins_and_every_run_starts_afresh(fake, runs, where):
    kernel, x = fresh().on(fake.place), np.full(1000, 9, np.int32)
    fake.largest_allocation = 1000 if where == "full device" else 1 << 20
    kernel[1, 1, STREAM](x if where == "host" else DeviceArray(x))
    assert x.tolist() == [9 + 77002] + [9] * 999
    assert {found for _, found in runs} == {9}
    times = {each.settings["STEP"]: each.seconds * 1e6 for each in kernel.results[0].timings}
    assert times == pytest.approx(MICROSECONDS)
    steps = [step for step, _ in runs]
    assert steps.count(77003) < steps.count(77001)
    gates = [launch.closed for launch in fake.launches if GATE in launch.code]
    assert gates == [True] * (len(runs) - 1)
    assert {launch.stream for launch in fake.launches} == {STREAM}
    assert (len(fake.memory), fake.events) == (1, {})  # Only the gate's counter is left.


def test_later_launches_reach_the_driver_once_each(fake, runs):
    kernel, x = fresh(), DeviceArray(np.zeros(1, np.int32))
    kernel[1, 1](x)
    fake.launches.clear()
    for _ in range(4):
        kernel[1, 1](x)
    assert (len(fake.launches), x.array[0]) == (4, 5 * 77002)


def test_a_launch_that_the_driver_refuses_is_skipped(runs):
    kernel, x = fresh([77009, 77001]), DeviceArray(np.zeros(1, np.int32))
    kernel[1, 1](x)
    assert x.array[0] == 77001
    assert "LaunchKernel failed" in kernel.results[0].timings[1].reason


def test_a_capture_takes_the_first_candidate_until_there_is_a_winner(fake, runs):
    kernel, x = fresh(), DeviceArray(np.zeros(1, np.int32))
    fake.capturing = True
    kernel[1, 1](x)
    assert (runs, kernel.results) == ([(77001, 0)], [])
    fake.capturing = False
    kernel[1, 1](x)
    assert x.array[0] == 77001 + 77002
    runs.clear()
    fake.capturing = True
    fresh()[1, 1](x)
    assert runs == [(77002, 77001 + 77002)]


def test_a_winner_belongs_to_a_model_of_device(fake, runs):
    timed = []
    for fake.model in b"NVIDIA H100", b"NVIDIA H200", b"NVIDIA H100":
        places._devices.clear()
        runs.clear()
        fresh()[1, 1](DeviceArray(np.zeros(1, np.int32)))
        timed.append(len(runs) > 1)
    assert timed == [True, True, False]


def test_captured_device_arrays_decide_the_place(runs):
    x = DeviceArray(np.zeros(1, np.int32))

    def captures(STEP: lw.Const[int]):
        x[0] += STEP

    tuned(captures, STEP=STEPS, boundscheck=[False])[1, 1]()
    assert x.array[0] == 77002


@pytest.mark.parametrize("fake", [FakeCuda], indirect=True)
def test_the_driver_assembles_several_candidates_at_once(fake, runs, monkeypatch):
    together, load = threading.Barrier(2, timeout=20), fake._cuModuleLoadData

    def load_together(result, code):
        if GATE not in ctypes.string_at(code):
            together.wait()
        return load(result, code)

    fake._cuModuleLoadDataEx = load_together
    monkeypatch.setattr("lanewise.kernels.parallel.usable_cores", lambda: 2)
    fresh(STEPS[:2])[1, 1](x := DeviceArray(np.zeros(1, np.int32)))
    assert (together.broken, x.array[0]) == (False, 77002)


def test_bench_on_a_stream_gives_the_time_between_events(fake, runs):
    launch, x = lw.kernel(bump, boundscheck=False)[1, 1, STREAM], DeviceArray(np.zeros(1, np.int32))
    seconds = lw.bench(lambda: launch(x, 77001), seconds=0.001, stream=STREAM)
    assert seconds == pytest.approx(5.2e-6)
    assert {each.stream for each in fake.launches} == {STREAM}


def test_bench_waits_for_a_gpu_that_only_another_library_has_used(fake):
    events = []
    fake._cuCtxSynchronize = fake._hipDeviceSynchronize = lambda: events.append("wait") or 0
    lw.bench(lambda: events.append("call"), seconds=0.001)
    assert events[-1] == "wait"
    assert " ".join(events).count("call wait") > 5
