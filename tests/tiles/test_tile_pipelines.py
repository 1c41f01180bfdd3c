"""Loads that run ahead, persistent blocks and clusters: what is chosen, and that it is right."""

import numpy as np
import pytest
from tile_kit import (
    assert_assembles,
    assert_same,
    check,
    check_matmul,
    matmul,
    numbers,
    product_arguments,
    schedule,
)

import lanewise as lw
from lanewise import gpu, tile
from lanewise.runtime import places

SIZES = (64, 32, 32)
COPIES = {
    **dict.fromkeys(("sm_90a", "sm_90", "sm_100a", "sm_120"), "tma"),
    **dict.fromkeys(("sm_75", "sm_80", "sm_86", "sm_89"), "async"),
    **dict.fromkeys(("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"), "async"),
}


def copies(place, function, *arguments, **options):
    return schedule(place, function, *arguments, **options).values("copy")


def best_copy(place):
    target = places.device(place).target
    return "tma" if target.has("cp_async_bulk_tensor") else "async" * target.has("cp_async")


@pytest.mark.parametrize("target", COPIES)
def test_the_default_product_on_every_chip(target):
    arguments = product_arguments(130, 200, 136, result=lw.float16)
    check_matmul(f"sim:{target}", *arguments, (128, 256, 64))
    compiled = lw.compile(tile.kernel(matmul), *arguments, target=target)
    assert compiled.schedule.values("copy") == [COPIES[target]] * 2
    assert_assembles(compiled)


def test_the_default_product(place):
    check_matmul(place, *product_arguments(136, 264, 72, lw.bfloat16, lw.bfloat16), (128, 256, 64))


def of_each_length(a, b, c):
    """Block n makes n steps."""
    steps, acc = gpu.block_id(0), tile.zeros((64, 32))
    for k in range(0, 32 * steps, 32):
        acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
    tile.store(c[steps], (0, 0), acc)


@pytest.mark.parametrize("blocks", [None, 1])
@pytest.mark.parametrize("stages", [1, 2, 4])
def test_loops_of_every_length_up_to_one_more_than_the_stages(gpu_path, stages, blocks):
    a, b, _ = product_arguments(64, 32, 32 * (stages + 1))
    c = np.ones((stages + 2, 64, 32), np.float32)
    check(gpu_path, of_each_length, stages + 2, a, b, c, stages=stages, blocks=blocks)
    if best_copy(gpu_path):
        assert schedule(gpu_path, of_each_length, a, b, c, stages=stages).stages == stages


def test_an_empty_sum(path):
    check_matmul(path, *product_arguments(64, 32, 0), SIZES)


@pytest.mark.parametrize("grid", [(4, 3), (3, 4), (3, 3), (1, 1), (6, 2)], ids=str)
@pytest.mark.parametrize("options", [{}, {"blocks": 2, "band": 4}], ids=str)
def test_persistent_blocks_cover_any_grid(hopper, grid, options):
    arguments = product_arguments(64 * grid[0] - 8, 32 * grid[1] - 8, 96)
    check_matmul(hopper, *arguments, SIZES, stages=2, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"copy": "async"},
        {"copy": "plain"},
        {"store": "plain"},
        {"persistent": False},
        {"multicast": False},
        {"band": 3},
        {"copy": "async", "blocks": 2},
        {"matrix": "warp", "multicast": True, "blocks": 2},
    ],
    ids=str,
)
def test_each_choice_can_be_overridden(hopper, options):
    arguments = product_arguments(256, 64, 96)
    chosen = schedule(hopper, matmul, *arguments, *SIZES, **options)
    for name, value in options.items():
        assert set(chosen.values(name)) == {value}
        assert f"{name}={value!r}: " in str(chosen)
    check_matmul(hopper, *arguments, SIZES, **options)


def test_a_block_that_a_failure_can_end_is_not_paired():
    def checked(a, b, c, step):
        assert step > 0
        matmul(a, b, c, *SIZES)

    def sliced(a, b, c, step):
        matmul(a, b, c[::step], *SIZES)

    for function, paired in ((checked, True), (sliced, False)):
        chosen = schedule(
            "sim:sm_90a", function, *product_arguments(256, 64, 96), 2, multicast=True
        )
        assert chosen.values("multicast") == [paired]


def test_a_persistent_grid_of_three_axes(hopper):
    def batched(a, b, c):
        m, n, batch = 64 * gpu.block_id(0), 32 * gpu.block_id(1), gpu.block_id(2)
        acc = tile.full((64, 32), gpu.grid_dim(0) + 10 * gpu.grid_dim(2), np.float32)
        for k in range(0, a.shape[2], 32):
            left = tile.load(a, (batch, m, k), (1, 64, 32))[0]
            acc = tile.dot(left, tile.load(b[batch], (k, n), (32, 32)), acc)
        tile.store(c[batch], (m, n), acc)

    a, b, c = (
        numbers((3, 128, 64), np.float16),
        numbers((3, 64, 64), np.float16),
        np.zeros((3, 128, 64)),
    )
    assert copies(hopper, batched, a, b, c) == ["tma"] * 2
    check(hopper, batched, (2, 2, 3), a, b, c, blocks=4)


AWKWARD = {
    "unaligned start": lambda x: x[:, 1:65],
    "unaligned rows": lambda x: x[:, :67].copy(),
    "reversed rows": lambda x: x[::-1],
    "reversed columns": lambda x: x[:, ::-1],
    "stepped": lambda x: x[:, ::2],
    "one row, repeated": lambda x: np.broadcast_to(x[0], x.shape),
}


@pytest.mark.parametrize("form", AWKWARD)
def test_an_awkward_array_is_still_loaded_and_stored(gpu_path, form):
    a, b = AWKWARD[form](numbers((64, 128), np.float16)), numbers((64, 32), np.float16)
    c = np.zeros((64, 128), np.float32)
    check_matmul(
        gpu_path, a, b, c[:, :32] if "repeated" in form else AWKWARD[form](c)[:, :32], SIZES
    )


def test_only_the_array_that_tma_cannot_address_takes_the_next_path():
    a, b, c = product_arguments(64, 32, 67)
    chosen = schedule("sim:sm_90a", matmul, a, b, c, *SIZES)
    assert chosen.values("copy") == ["plain", "tma"]
    assert "aligned to 16 bytes" in str(chosen)


@pytest.mark.parametrize("steps", [0, 1, 3, 6])
def test_a_late_store_leaves_whole_however_few_steps_follow_it(hopper, steps):
    random, kernel = np.random.default_rng(0), tile.kernel(matmul, blocks=2)
    a, b = (random.integers(-2, 3, shape) for shape in ((250, 64 * steps), (64 * steps, 520)))
    arguments = a.astype(np.float16), b.astype(np.float16), np.ones((250, 520), np.float16)
    assert schedule(hopper, matmul, *arguments, 128, 256, 64).values("late_stores") == [True]
    kernel.on(hopper)[2, 3](*arguments, 128, 256, 64)
    np.testing.assert_array_equal(arguments[2], a @ b)


def test_products_at_any_offset(path):
    def shifted(a, b, c, starts):
        row, k, column = (starts[gpu.block_id(0), axis] for axis in (0, 1, 2))
        exact = tile.dot(tile.load(a, (row, k), (64, 32)), tile.load(b, (k, column), (32, 32)))
        left = tile.load(a, (row, k * 8), (64, 32))
        product = tile.dot(left, tile.load(b, (k, column * 8), (32, 32), fill=1), exact)
        tile.store(c[gpu.block_id(0)], (row, column), product)

    starts = np.array(
        [(0, 0, 0), (-3, 1, 2), (5, -2, -1), (70, 3, 0), (0, 2**32, 0), (-(2**32), 0, 0)]
    )
    a, b, _ = product_arguments(64, 40, 48)
    check(path, shifted, len(starts), a, b, np.zeros((len(starts), 64, 40), np.float32), starts)


def paged(q, cache, table, lengths, out):
    sequence, head = gpu.block_id(0), gpu.block_id(1)
    acc, length = tile.zeros((64, 32)), lengths[sequence]
    for number in range(lw.cdiv(length, 32)):
        page, rest = table[sequence, number], length - 32 * number
        whole = tile.load(cache[page, :, head], (0, 0), (32, 32))
        part = tile.load(cache[page, :rest, head], (0, 0), (32, 32))
        acc = tile.dot(tile.dot(tile.load(q, (0, 0), (64, 32)), whole.T).astype(q.dtype), part, acc)
    tile.store(out[sequence, head], (0, 0), acc)


def paged_arguments():
    q, cache = numbers((64, 32), np.float16), numbers((6, 32, 2, 32), np.float16)
    table, lengths = np.array([[4, 0, 2], [9, 9, 9], [-1, 9, 9]], np.int32), np.array([70, 0, 32])
    return q, cache, table, lengths, np.ones((3, 2, 64, 32), np.float32)


def test_views_and_bounds_from_data_are_pipelined(path):
    check(path, paged, (3, 2), *paged_arguments(), stages=2)
    if best := best_copy(path):
        assert copies(path, paged, *paged_arguments()) == [best, "async", best]


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "sm_120"])
def test_a_paged_loop_assembles(target):
    assert_assembles(lw.compile(tile.kernel(paged), *paged_arguments(), target=target))


@pytest.mark.parametrize("options", [{}, {"blocks": 1}], ids=str)
def test_a_bad_page_is_an_error(gpu_path, options):
    q, cache, table, lengths, out = paged_arguments()
    kernel = tile.kernel(paged, **options).on(gpu_path)
    with pytest.raises(lw.KernelError, match="index 9 is out of bounds for axis 0"):
        kernel[3, 2](q, cache, table, lengths + 1, out)
    with pytest.raises(lw.KernelError, match="index 3 is out of bounds for axis 1"):
        kernel[3, 2](q, cache, table % 6, lengths + 100, out)
    check(gpu_path, paged, (3, 2), q, cache, table, lengths, out, **options)


def skipping(a, b, c, wanted):
    acc = tile.zeros((64, 32))
    if wanted[gpu.block_id(0), 0] < 0:
        return
    for step in range(wanted.shape[1]):
        if wanted[gpu.block_id(0), step] == 0:
            continue
        if wanted[gpu.block_id(0), step] == 2:
            break
        k = 32 * step
        acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
    tile.store(c[gpu.block_id(0)], (0, 0), acc)


def stopping_on_a_result(a, b, c, wanted):
    acc, k = tile.zeros((64, 32)), 0
    while acc.max() < 30 * gpu.block_id(0) and k < len(b):
        acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
        k += 32
    tile.store(c[gpu.block_id(0)], (0, 0), acc)


def using_only_some_loads(a, b, c, wanted):
    acc, earlier = tile.zeros((64, 32)), tile.zeros((32, 32), b.dtype)
    for step in range(wanted.shape[1]):
        left, right = tile.load(a, (0, 32 * step), (64, 32)), tile.load(b, (32 * step, 0), (32, 32))
        if wanted[gpu.block_id(0), step] and acc[0, 0] < 9:
            acc = tile.dot(left, earlier, acc) + left
        earlier = right
    tile.store(c[gpu.block_id(0)], (0, 0), acc)


@pytest.mark.parametrize("function", [skipping, stopping_on_a_result, using_only_some_loads])
def test_control_flow_around_loads(path, function):
    a, b, _ = product_arguments(64, 32, 160)
    wanted = np.array([[1, 0, 1, 1, 1], [-1, 1, 1, 1, 1], [0, 1, 2, 1, 1], [1, 1, 1, 0, 0]])
    check(path, function, 4, a, b, np.ones((4, 64, 32), np.float32), wanted, stages=2, blocks=2)


def test_a_load_waits_for_the_store_before_it(path):
    def twice(a, b, middle, out):
        for _ in range(2):
            product = tile.dot(tile.load(a, (0, 0), (64, 32)), tile.load(b, (0, 0), (32, 32)))
            tile.store(middle, (0, 0), product % 4)
        tile.store(
            out, (0, 0), tile.dot(tile.load(a, (0, 0), (64, 32)), tile.load(b, (0, 0), (32, 32)))
        )

    kernel, (a, b, out) = tile.kernel(twice).on(path), product_arguments(64, 32, 32)
    kernel[1](a, b, np.zeros_like(a), out)
    expected = (a @ b % 4) @ b % 4 @ b
    kernel[1](a, b, a, out)
    assert_same(out, expected.astype(np.float32))


# The third launch of a kind is the first to go through the native launcher.
CHANGING_SIZES = [(128, 64, 64)] * 4 + [(256, 32, 96), (192, 96, 32), (60, 27, 35), (128, 64, 64)]


def test_repeated_launches_with_changing_sizes(place):
    kernel = tile.kernel(matmul).on(place)
    for m, n, k in CHANGING_SIZES:
        a, b, c = product_arguments(m, n, k)
        kernel[lw.cdiv(m, 64), lw.cdiv(n, 32)](a, b, c, *SIZES)
        assert_same(c, a.astype(np.float32) @ b.astype(np.float32))


def test_repeated_launches_on_device_arrays_with_changing_sizes(cuda):
    torch, kernel = pytest.importorskip("torch"), tile.kernel(matmul)
    for m, n, k in [*CHANGING_SIZES, (2048, 1024, 64), (2112, 1056, 64)]:
        arrays = product_arguments(m, n, k)
        a, b, c = (torch.from_numpy(each).to(cuda) for each in arrays)
        kernel[lw.cdiv(m, 64), lw.cdiv(n, 32)](a, b, c, *SIZES)
        assert_same(c.cpu().numpy(), arrays[0].astype(np.float32) @ arrays[1].astype(np.float32))


def test_repeated_launches_on_device_arrays_keep_their_order(cuda):
    torch = pytest.importorskip("torch")
    kernel, turn = tile.kernel(matmul), np.roll(np.eye(256, dtype=np.float16), 1, 1)
    start = numbers((1024, 256), np.float16)
    x, y, b = (torch.from_numpy(each).to(cuda) for each in (start, start * 0, turn))
    for _ in range(20):
        kernel[8, 1](x, b, y)
        x, y = y, x
    assert_same(x.cpu().numpy(), np.roll(start, 20, 1))
