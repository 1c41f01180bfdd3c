"""Short valid programs that between them use most of each interface. They are there to be mutated.

Each is the body of a function with the parameters of `ARGUMENTS`. A blank line ends one.
"""

import numpy as np

ARGUMENTS = {
    "x": np.ones(256, np.float32),
    "m": np.ones((64, 64), np.float32),
    "h": np.ones((128, 64), np.float16),
    "q": np.ones(256, np.int32),
    "u": np.ones((8, 8, 16), np.uint8),
    "z": np.ones(64, np.complex64),
    "n": 3,
    "s": 0.5,
}

THREADS = """
i = gpu.global_id(0)
if i < len(x) and q[i] > 0:
    x[i] += s * math.sin(x[i - 1]) ** 2 + q[i] // 3 % 5
elif i == 300 or not n:
    return
else:
    q[i] = (q[i] << 2 | n >> 1) ^ ~7

total, k = 0, 0
for i, row in enumerate(m[1:5, ::2]):
    for a, b in zip(row, reversed(x)):
        if a > b:
            break
        total += a * b if i % 2 else -1
    else:
        continue
while k < n:
    k += 1
x[0] = total + k

def scaled(v, by=2, *rest, **named):
    return v * by + sum(rest) + named.get("more", 0)
first, *others = [scaled(x[k], k, 1, more=s) for k in range(4)]
table = {"a": first, "b": (lambda v: v + 1)(others[n])}
x[:2] = max(table.values()), Pair(1, s)._replace(low=n).low
assert first > 0, f"{first:.2f} at {n}"
print("total", others, sep=":")

def fibonacci(k):
    return k if k < 2 else fibonacci(k - 1) + fibonacci(k - 2)
if (v := fibonacci(q[gpu.thread_id(0)])) > 9:
    raise ValueError("too much", v)
q[0] = v

part, t = gpu.shared((4, 32), lw.float32), gpu.thread_id(0)
part[t // 32, t % 32] = x[t]
gpu.barrier()
v = gpu.shuffle_xor(part.T[t % 32, 0], 1) + gpu.warp_sum(x[t]) + gpu.block_max(q[t])
if gpu.any(v > 0):
    x[t] = gpu.block_cumsum(v) + gpu.popcount(gpu.ballot(v > 1)) + gpu.shuffle(v, 0)

own, spare = gpu.local((2, 4), lw.int16), gpu.dynamic_shared(lw.uint32)
own[:] = 1
own[n] = q[:4]
spare[0] = own.reshape(8).view(lw.uint32)[1] + own.sum()
m[0, :] = m[:, 1]
m[2:4] *= u[0, 0, 0]
x[0] = np.dot(x[:4], m[1, :4]) + m.argmax() + spare.size + u.ravel()[n] + m.T.mean()

old = gpu.atomic_add(m, (1, n), s) + gpu.atomic_max(q, 0, 5) + gpu.atomic_add(h, (0, 0), 1)
while gpu.atomic_cas(q, 1, 0, 1) != 0:
    gpu.sleep(10)
gpu.fence("device")
gpu.atomic_store(q, 1, 0)
gpu.atomic_update(x, 2, old, lambda a, b: a * b)
gpu.grid_barrier()

w = cmath.exp(z[0] * 2j) / z[1].conjugate() + complex(s, n)
z[0] = w ** 2 + np.sqrt(z[2]) + abs(w)
h[0, 0] = lw.bfloat16(round(x[0], 2)) + np.clip(h[1, 1], 0, 1).astype(lw.float32)
q[0] = divmod(q[1], 3)[0] + pow(n, 2) + math.floor(s) + x[0].view(lw.int32) + min(n, 1, 2)
x[1] = math.ldexp(x[2], n) + np.where(n in (1, 2), 1, s) + lw.random.normal(7, n)

a = gpu.load_fragment("a", h, (0, 0), (16, 16))
b = gpu.load_fragment("b", h, (16, 0), (16, 16))
total = gpu.mma(a, b, gpu.zero_fragment((16, 16), lw.float32))
gpu.store_fragment(m, (0, 0), total)

slots = gpu.shared((2, 16, 64), h.dtype)
ring = gpu.ring(slots, producers=128, consumers=128)
for step in range(n):
    ring.load(step, ring.acquire(step), h, (step * 16, 0))
    ring.commit(step)
    x[step] = ring.wait(step)[0, 0]
    ring.release(step)
"""

NVIDIA = """
part, bars = gpu.shared((64, 64), lw.float16, swizzle=True), nvgpu.mbarriers(2, arrivals=1)
if nvgpu.elect():
    nvgpu.tma_load(part, h, (0, 0), bars[0])
    bars[0].arrive()
bars[0].wait(0)
nvgpu.proxy_fence("shared")
nvgpu.tma_store(h, (64, 0), part, reduce="add")
nvgpu.tma_commit()
nvgpu.tma_wait(pending=0, reads_only=True)

a, b = gpu.shared((64, 16), lw.float16, swizzle=True), gpu.shared((8, 16), lw.float16, swizzle=True)
total = nvgpu.accumulator(8, lw.float32)
for _ in range(n):
    total = nvgpu.wgmma(a, b.T, total, accumulate=True)
gpu.store_fragment(m, (0, 0), nvgpu.wgmma_wait(total, pending=0))

part = gpu.shared((16, 16), lw.float16)
nvgpu.cp_async(part[n, :8], h[0, :8])
nvgpu.cp_async_commit()
nvgpu.cp_async_wait(0)
nvgpu.named_barrier(1, 128, wait=True)
total = nvgpu.mma(nvgpu.ldmatrix("a", part), nvgpu.ldmatrix("b", part.T))
nvgpu.stmatrix(part, total[:, :16])

part = gpu.shared(8, lw.int32)
nvgpu.cluster_arrive()
nvgpu.cluster_wait()
nvgpu.remote(part, nvgpu.cluster_rank() ^ 1)[0] = nvgpu.cluster_id(0) + nvgpu.warpgroup_id()
gpu.atomic_add(nvgpu.remote(part, 0), 1, 1)
nvgpu.cluster_barrier()
"""

AMD = """
i = gpu.thread_id(0)
run = amdgpu.buffer_load(m, (i, 0), count=4)
amdgpu.buffer_store(x, i, run[0] + amdgpu.buffer_atomic_add(q, i, 1))
amdgpu.buffer_atomic_cas(q, 0, 1, n)
amdgpu.buffer_store(h, (0, 8), (1, s))

v = amdgpu.dpp(x[gpu.lane_id()], "row_shr", 1, old=0, rows=(0, 1), bound_control=True)
amdgpu.s_setprio(1)
amdgpu.sched_barrier(allow=())
amdgpu.lds_barrier()
x[0] = amdgpu.swizzle(v, and_mask=31, xor_mask=1) + amdgpu.read_first_lane(v)

a = [h[i, k] for i, k in amdgpu.positions("a", (16, 16, 16), h.dtype)]
b = [h[k, j] for k, j in amdgpu.positions("b", (16, 16, 16), h.dtype)]
total = amdgpu.mfma(a, b, shape=(16, 16, 16)) if gpu.has("mfma") else amdgpu.wmma(a, b)
x[0] = total[1]
"""

TILES = """
t = tile.load(m, (gpu.block_id(0) * 8, 0), (8, 64), fill=-math.inf)
e = np.exp(t - t.max(1, keepdims=True))
tile.store(m, (0, 0), (e / e.sum(axis=1)[:, None]).astype(lw.float16), mask=t > 0)

total = tile.zeros((32, 32), lw.float32)
for k in range(0, h.shape[1], 16):
    total = tile.dot(tile.load(h, (0, k), (32, 16)), tile.load(h, (32, k), (32, 16)).T, total)
tile.store(m, (n, 0), total)

k = tile.arange(32, lw.int32)
v = tile.gather(m, (tile.load(q, (0,), (4,))[:, None], k[None, :]), mask=k < n)
tile.scatter(x, (k[::-1],), v.cumsum(1)[2])
tile.atomic_add(q, (k % 4,), v.argmax(0))

t = tile.load(x, (0,), (64,))
if t.sum() > s:
    t = np.sort(t)
else:
    t = np.where(t > 0, tile.full((64,), 2, lw.float32), np.clip(t, -1, 1))
tile.store(m, (0, 0), np.concatenate([t.reshape(8, 8), t.reshape(8, 8).transpose(1, 0)], 1))

t = tile.load(u, (0, 0, 0), (2, 4, 16))
best, where = tile.topk(tile.map(lambda v: v * 2 if v else 1, t[0]), 2)
while best.min() > 0:
    best = best // 2
tile.store(u, (0, 0, 0), np.stack([best, where.astype(best.dtype)]))
x[0] = t.mean() + np.broadcast_to(t[1, 1], (2, 16)).any()
"""

NUMBA = """
i, j = cuda.grid(2)
part = cuda.shared.array((8, 8), types.float32)
own = cuda.local.array(shape=4, dtype=types.int32)
part[cuda.threadIdx.x, cuda.threadIdx.y] = m[i, j]
cuda.syncthreads()
for k in range(i, x.size, cuda.gridsize(1)):
    own[k % 4] = types.int32(part[1, k] * 2.5) // n
cuda.atomic.add(m, (i, j), own[0] + math.sqrt(s))

v = cuda.shfl_down_sync(0xFFFFFFFF, x[cuda.laneid], 1)
if cuda.any_sync(cuda.activemask(), v > 0):
    q[0] = cuda.popc(cuda.ballot_sync(0xFFFFFFFF, v > 1)) + cuda.syncthreads_count(n)
cuda.atomic.compare_and_swap(q, 0, cuda.ffs(n))
cuda.stcg(x, 0, cuda.fma(v, cuda.ldca(x, 1), cuda.selp(n, 1.0, 2.0)))
h[0, 0] = cuda.fp16.hadd(h[0, 1], types.float16(cuda.libdevice.expf(v)))

best = None
for v in x[1:n]:
    if best is None or v > best:
        best = v
pair = cuda.float32x2(best, max(s, 1, n))
z[0] = cmath.sqrt(z[1]) * pair.x ** 2 + round(pair.y)
print(pair.x, "done")
cuda.cg.this_grid().sync()
"""

FUSED = """
e = np.exp(m - m.max(-1, keepdims=True))
return e / e.sum(axis=1, keepdims=True) * s, q.astype(np.int8) // n

return np.maximum(h @ m.astype(h.dtype).T + x[:64], 0).argmax(0)

m[1:, ::2] += np.where(m > 0, m, -1)[:-1, 1::2]
x[q] = np.cumsum(x[::-1], axis=0)
return np.take(m, q[:5], axis=1), np.einsum("ij,jk->ik", m[:4], m[:, :2])

v = np.concatenate([u.reshape(64, -1), np.ones((64, 2), np.uint8)], axis=1)
w = np.pad(np.roll(v, 1, 0), ((1, 0), (0, 2)))
return np.stack([w, np.flip(w, 1)]).transpose(2, 0, 1).var(axis=(0, 1), ddof=1)

v = np.broadcast_to(np.arange(64)[:, None], m.shape) * np.linspace(0, s, 64, dtype=np.float32)
return np.triu(np.clip(v, 0, 2)), np.repeat(abs(z) ** 2, 2), np.split(np.diff(x, 1)[1:], 2)[0]
"""

PROGRAMS = {
    kind: text.strip().split("\n\n")
    for kind, text in {
        **{"threads": THREADS, "nvidia": NVIDIA, "amd": AMD},
        **{"tiles": TILES, "numba": NUMBA, "fused": FUSED},
    }.items()
}
