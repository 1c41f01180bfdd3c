"""On a GPU, launches are ordered with their framework, and report without being waited for."""

import threading
import types

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy, fresh, is_native, run_script, store_at

import lanewise as lw
from lanewise import gpu

SLOW = 40_000_000  # GPU cycles. A launch on the wrong stream overtakes work that takes so long.


def slow_fill(torch, x, value):
    torch.cuda._sleep(SLOW)
    x.fill_(value)


def test_the_current_stream_of_torch(torch_gpu):
    torch, kernel = torch_gpu, fresh(add_one)
    x = torch.zeros(1000, device="cuda")
    kernel[4, 256](x)
    for _ in range(REPEATS):
        x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            slow_fill(torch, x, 1)
            kernel[4, 256](x)
        torch.cuda.synchronize()
        assert x.tolist() == [2] * 1000


@pytest.mark.parametrize("spelling", ["object", "handle"])
def test_a_named_stream(torch_gpu, spelling):
    torch, kernel = torch_gpu, fresh(add_one)
    x = torch.zeros(1000, device="cuda")
    for _ in range(REPEATS):
        side = torch.cuda.Stream()
        named = side if spelling == "object" else side.cuda_stream
        x.zero_()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            slow_fill(torch, x, 1)
        kernel[4, 256, named](x)
        side.synchronize()
        assert x.tolist() == [2] * 1000
    assert is_native(lambda: kernel[4, 256, named](x))
    side.synchronize()


@pytest.mark.parametrize("named", [False, True])
def test_the_streams_of_cupy(torch_gpu, cupy, named):
    torch, kernel = torch_gpu, fresh(add_one)
    x = cupy.zeros(1000, cupy.float32)
    for _ in range(REPEATS):
        side = cupy.cuda.Stream(non_blocking=True)
        x.fill(0)
        lw.synchronize()
        with side, torch.cuda.stream(torch.cuda.ExternalStream(side.ptr)):
            torch.cuda._sleep(SLOW)
            x.fill(1)
            if not named:
                kernel[4, 256](x)
        if named:
            kernel[4, 256, side](x)
        side.synchronize()
        assert x.tolist() == [2] * 1000


def test_two_frameworks_on_different_streams(torch_gpu, cupy):
    torch, kernel = torch_gpu, fresh(copy)
    source, target = torch.zeros(256, device="cuda"), cupy.zeros(256, cupy.float32)
    for _ in range(REPEATS):
        kernel[1, 256](source, target)
    torch.cuda.synchronize()
    for value in range(1, REPEATS):
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            slow_fill(torch, source, value)
            kernel[1, 256](source, target)
            assert target.tolist() == [value] * 256


@pytest.mark.parametrize("launches_before", [0, REPEATS])
def test_a_graph_of_torch(torch_gpu, launches_before):
    torch, step = torch_gpu, 1000 + launches_before  # No module for this has been loaded yet.

    @lw.kernel
    def advance(x):
        x[gpu.global_id(0)] += step

    x = torch.zeros(64, dtype=torch.int32, device="cuda")
    for _ in range(launches_before):
        advance[2, 32](x)
    x.zero_()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            advance[2, 32](x)
    assert not x.any()
    for replays in range(1, 4):
        graph.replay()
        assert x.tolist() == [replays * REPEATS * step] * 64


def test_a_graph_of_cupy(cupy):
    kernel, x = fresh(add_one), cupy.zeros(64, cupy.int16)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for _ in range(REPEATS):
            kernel.over(64)(x)
        graph = stream.end_capture()
        graph.launch(stream)
        graph.launch(stream)
        assert x.tolist() == [2 * REPEATS] * 64


def test_a_graph_over_the_cuda_array_interface(torch_gpu):
    torch, kernel = torch_gpu, fresh(add_one)
    x, graph = torch.zeros(8, device="cuda"), torch.cuda.CUDAGraph()
    foreign = types.SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    kernel[1, 8](foreign)
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            kernel[1, 8, torch.cuda.current_stream()](foreign)
    graph.replay()
    assert x.tolist() == [1 + REPEATS] * 8


def test_the_first_launch_of_a_process_can_be_captured(torch_gpu, tmp_path):
    script = """
        import torch
        import lanewise as lw

        @lw.kernel
        def store(x, where):
            print("at", where[0])
            x[where[0]] += 1

        x, where = torch.zeros(2, device="cuda"), torch.ones(1, dtype=torch.int32, device="cuda")
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            store[1, 1](x, where)
        graph.replay()
        graph.replay()
        lw.synchronize()
        print(x.tolist())
    """
    assert run_script(tmp_path / "capture.py", script) == "at 1\nat 1\n[0.0, 2.0]"


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("noticed_by", ["launch", "synchronize"])
def test_a_fault_is_reported_once_and_the_context_survives(torch_gpu, replayed, noticed_by):
    torch, kernel, other = torch_gpu, fresh(store_at), fresh(add_one)
    x, where = torch.zeros(10, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
    counter = torch.zeros(1, device="cuda")
    for _ in range(REPEATS):
        other[1, 1](counter)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel[1, 1](x, where)
    run = graph.replay if replayed else lambda: kernel[1, 1](x, where)
    for index in range(12, 12 + REPEATS):
        where.fill_(index)
        run()
        torch.cuda.synchronize()
        with pytest.raises(lw.KernelError, match=rf"(?s){index}.*10.*x\[where\[0\]\] = 7"):
            other[1, 1](counter) if noticed_by == "launch" else lw.synchronize()
        lw.synchronize()
    where.fill_(3)
    run()
    lw.synchronize()
    assert x.tolist() == [0, 0, 0, 7, 0, 0, 0, 0, 0, 0]
    assert counter.item() == REPEATS


def test_a_pending_fault_does_not_ruin_a_capture(torch_gpu):
    torch, kernel = torch_gpu, fresh(add_one)
    x = torch.zeros(4, device="cuda")
    fresh(store_at)[1, 1](x, torch.full((1,), 9, device="cuda"))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPEATS):
            kernel[1, 4](x)
    with pytest.raises(lw.KernelError):
        lw.synchronize()
    graph.replay()
    assert x.tolist() == [REPEATS] * 4


def test_printing(torch, torch_device, capsys):
    @lw.kernel
    def show(x, turn):
        i = gpu.global_id(0)
        print(f"{turn}: x[{i}] = {x[i]:.2f}")

    x = torch.arange(40, device=torch_device) / 4
    for turn in range(REPEATS):
        show[2, 20](x, turn)
    lw.synchronize()
    expected = [f"{turn}: x[{i}] = {i / 4:.2f}" for turn in range(REPEATS) for i in range(40)]
    assert sorted(capsys.readouterr().out.splitlines()) == sorted(expected)


def test_launches_from_new_threads(torch, torch_device, place):
    kernel, x = fresh(add_one), torch.zeros(8, device=torch_device)
    on_host = np.zeros(8)
    for _ in range(REPEATS):
        for launch, array in ((kernel[1, 8], x), (kernel.on(place)[1, 8], on_host)):
            thread = threading.Thread(target=launch, args=(array,))
            thread.start()
            thread.join()
    assert x.tolist() == on_host.tolist() == [REPEATS] * 8


def test_a_fork_after_a_gpu_launch(torch_gpu, gpu_place, tmp_path):
    script = """
        import os
        import numpy as np
        import torch
        import lanewise as lw

        @lw.kernel
        def add_one(x):
            x[lw.gpu.global_id(0)] += 1

        tensor, array = torch.zeros(4, device="cuda"), np.zeros(4)
        for _ in range(4):
            add_one[1, 4](tensor)
        lw.synchronize()
        if os.fork() == 0:
            for kernel, x in ((add_one, tensor), (add_one.on(os.environ["GPU"]), array)):
                try:
                    kernel[1, 4](x)
                except lw.LaunchError as error:
                    print("spawn" in str(error))
            add_one[1, 4](array)
            print(array.sum(), flush=True)
            os._exit(0)
        print(os.wait()[1])
        add_one[1, 4](tensor)
        print(tensor.sum().item())
    """
    printed = run_script(tmp_path / "fork.py", script, GPU=gpu_place)
    assert printed.split() == ["True", "True", "4.0", "0", "20.0"]
