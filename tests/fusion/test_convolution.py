"""Both forms of a convolution, against sums of shifted images."""

import numpy as np
import pytest
from fusion_kit import normal

import lanewise as lw
from lanewise.fusion.numpy_api import convolution

OPTIONS = [
    {},
    {"padding": 1},
    {"stride": 2, "padding": (2, 0)},
    {"stride": (1, 3), "padding": 1},
    {"dilation": 2, "groups": 2},
    {"groups": 6},
]


def convolved(x, w, stride=1, padding=0, dilation=1, groups=1):
    (down, across), margins = np.broadcast_to(stride, 2), np.broadcast_to(padding, 2)
    x = np.pad(x.astype(float), [(0, 0), (0, 0), *zip(margins, margins, strict=True)])
    height, width = np.subtract(x.shape[2:], dilation * np.subtract(w.shape[2:], 1))
    sums = 0
    for i, j in np.ndindex(w.shape[2:]):
        shifted = x[..., i * dilation :, j * dilation :][..., :height:down, :width:across]
        taps = np.split(w[..., i, j].astype(float), groups)
        pairs = zip(np.split(shifted, groups, 1), taps, strict=True)
        sums = sums + np.concatenate([np.einsum("ncyx,fc->nfyx", *pair) for pair in pairs], 1)
    return sums


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_convolution(anywhere, options, copies, monkeypatch):
    if copies:
        monkeypatch.setattr(convolution, "_LEAST_WORK", 0)
        monkeypatch.setattr(convolution, "_LEAST_FILTERS", 0)
    x, w = normal(3, 6, 11, 13), normal(18, 6 // options.get("groups", 1), 3, 2)
    x[1, 0, 5, -1] = np.nan  # It must not reach the start of the next row.
    fused = lw.fuse(lambda x, w: np.maximum(lw.conv2d(x, w, **options), 0)).on(anywhere)
    assert (fused.explain(x, w).temporary_bytes > 0) == copies
    expected = np.maximum(convolved(x, w, **options), 0)
    np.testing.assert_allclose(fused(x, w), expected, rtol=0, atol=1e-5)


def test_a_large_one_on_tensor_cores(hopper):
    random = np.random.default_rng(0)
    x, w = (random.integers(-1, 2, s).astype(lw.float16) for s in [(2, 72, 20, 19), (40, 72, 3, 3)])
    assert lw.conv2d.explain(x, w, padding=1, target="sm_90a").temporary_bytes
    assert np.array_equal(lw.conv2d.on(hopper)(x, w, padding=1), convolved(x, w, padding=1))


def test_a_forced_strategy_gets_one_dispatch():
    fused = lw.fuse(lambda x, w: lw.conv2d(x, w), strategy="TileAndFuse")
    plan = fused.explain(normal(8, 64, 30, 30), normal(64, 64, 3, 3), target="sm_90a")
    assert (len(plan.dispatches), plan.temporary_bytes) == (1, 0)
