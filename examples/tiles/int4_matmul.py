"""A linear layer with 4-bit weights, for the few rows of decoding: out = x @ weights.T.

Eight signed weights share an int32, and each group of 128 along K has a scale. The time goes into
reading the weights, so they stay packed until they are in registers. `tile.unpack` spreads them
straight into the operands of the tensor cores.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

GROUP = 128


@tile.kernel
def linear(
    x, packed, scales, out, BM: lw.Const[int] = 16, BN: lw.Const[int] = 64, BK: lw.Const[int] = 256
):
    """`packed` is (N, K / 8), and `scales` is (K / GROUP, N)."""
    n, m = gpu.block_id(0) * BN, gpu.block_id(1) * BM
    acc = tile.zeros((BM, BN), lw.float32)
    for step in range(lw.cdiv(x.shape[1], BK)):
        inputs = tile.load(x, (m, step * BK), (BM, BK))
        words = tile.load(packed, (n, step * (BK // 8)), (BN, BK // 8))
        factors = tile.load(scales, (step * (BK // GROUP), n), (BK // GROUP, BN))
        for group in range(BK // GROUP):
            first, last = group * GROUP, (group + 1) * GROUP
            weights = tile.unpack(words[:, first // 8 : last // 8], x.dtype)
            acc += tile.dot(inputs[:, first:last], weights.T) * factors[group]
    tile.store(out, (m, n), acc)


tuned = lw.autotune(BN=[64, 128, 256], BK=[256, 512], warps=[4, 8])(linear)


def quantised(weights):
    """Weights of (N, K), with K a multiple of GROUP, as `packed` and `scales`."""
    groups = weights.reshape(len(weights), -1, GROUP)
    scales = np.maximum(abs(groups).max(axis=2, keepdims=True) / 7, 1e-30).astype(np.float32)
    fields = np.rint(groups / scales).astype(np.int64).reshape(len(weights), -1, 8) & 15
    packed = (fields << 4 * np.arange(8)).sum(axis=2).astype(np.uint32).view(np.int32)
    return packed, np.ascontiguousarray(scales[:, :, 0].T)


def apply(x, packed, scales, place):
    out = np.empty((len(x), len(packed)), x.dtype)
    linear.on(place)[lw.cdiv(len(packed), 64), lw.cdiv(len(x), 16)](x, packed, scales, out)
    return out


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    x, weights = random.standard_normal((16, 1024)).astype(lw.float16), random.random((200, 1024))
    exact = x.astype(float) @ weights.T
    error = np.linalg.norm(apply(x, *quantised(weights), place) - exact) / np.linalg.norm(exact)
    print(f"On {place}, 4-bit weights change the result by {error:.1%}.")
