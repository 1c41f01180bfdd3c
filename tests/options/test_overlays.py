"""Overlays: other bodies for functions, chosen by target, feature or vendor."""

import math
import operator
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, tile


def inner(x):
    return math.sin(x)


def outer(x):
    return inner(x) + 1


def apply(x, out):
    out[gpu.global_id(0)] = outer(x[gpu.global_id(0)])


def run(place="cpu", function=apply, **options):
    out = np.zeros(3)
    lw.kernel(function, **options).on(place).over(3)(np.arange(3.0), out)
    return out


def constant(number):
    return lambda x: number


def test_a_builtin_is_replaced_at_any_depth_and_only_in_that_kernel(place):
    table = lw.Overlays()
    table.replace(math.sin)(lambda x: 2 * x)
    assert run(place, overlays=table).tolist() == [1, 3, 5]
    np.testing.assert_allclose(run(place), np.sin(np.arange(3)) + 1, rtol=1e-15)


def test_an_overlay_calls_what_it_replaces():
    table = lw.Overlays()
    table.replace(inner)(lambda x: 10 * inner(x))
    table.replace(math.sin)(lambda x: math.sin(x) + 1)
    np.testing.assert_allclose(run(overlays=table), 10 * (np.sin(np.arange(3)) + 1) + 1)


def test_of_several_tables_the_first_comes_first_and_reaches_the_next():
    doubling, squaring = lw.Overlays(), lw.Overlays()
    doubling.replace(inner)(lambda x: 2 * inner(x))
    squaring.replace(inner)(lambda x: x * x)
    assert run(overlays=[doubling, squaring]).tolist() == [1, 3, 9]
    assert run(overlays=[squaring, doubling]).tolist() == [1, 2, 5]


@pytest.mark.parametrize(
    ("where", "chosen"),
    [("sim:sm_90a", 1), ("sim:sm_80", 2), ("sim:sm_75", 3), ("sim:gfx942", 4), ("cpu", 5)],
)
def test_the_most_specific_wins(where, chosen):
    table = lw.Overlays()
    for number, when in reversed(list(enumerate(["sm_90a", "cp_async", "nvidia", "amd", None], 1))):
        table.replace(outer, when=when)(constant(number))
    assert run(where, overlays=table).tolist() == [chosen] * 3


def test_a_tie_is_an_error_only_where_both_apply():
    table = lw.Overlays()
    table.replace(outer, when="cp_async")(constant(1))
    table.replace(outer, when="clusterid")(constant(2))
    assert run("sim:sm_80", overlays=table).tolist() == [1] * 3
    with pytest.raises(lw.CompileError, match=r"(?s)cp_async.*clusterid.* tie on sm_90a.*outer\(x"):
        run("sim:sm_90a", overlays=table)
    with pytest.raises(lw.CompileError, match="nvidia"):
        table.replace(outer, when="nvida")


def test_a_later_replacement_reaches_a_kernel_that_has_run():
    table, out = lw.Overlays(), np.zeros(3)
    launch = lw.kernel(apply, overlays=table).over(3)
    for _ in range(3):
        launch(np.zeros(3), out)
    table.replace(inner)(constant(7))
    launch(np.zeros(3), out)
    assert out.tolist() == [8] * 3


class Pair(NamedTuple):
    first: float

    def size(self):
        return self.first


def test_methods_and_operators():
    def kernel(x, out):
        out[gpu.global_id(0)] = Pair(x[gpu.global_id(0)]).size() % 2

    table = lw.Overlays()
    table.replace(Pair.size)(lambda pair: -pair.first)
    table.replace(operator.mod)(lambda a, b: a * b)
    assert run(function=kernel, overlays=table).tolist() == [0, -2, -4]


def test_in_a_tile_kernel(place):
    def kernel(x, out):
        tile.store(out, 0, np.exp(tile.load(x, 0, 4)))

    table, out = lw.Overlays(), np.zeros(3)
    table.replace(np.exp)(lambda x: x + 1)
    tile.kernel(kernel, overlays=table).on(place)[1](np.arange(3.0), out)
    assert out.tolist() == [1, 2, 3]
