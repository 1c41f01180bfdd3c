"""Typical programs for numba-cuda. Its copy of this file differs only in the imports.

Each takes host arrays, and gives a function that launches and the device array with the result.
Its kernels are defined inside it, so that the time of a first call includes their decorators.
"""

import math

import numpy as np

from lanewise import cuda, float32, float64, guvectorize, int32, vectorize
from lanewise.cuda import random

THREADS = 256
TILE = 16
STEPS = 16


def blocks(count, threads=THREADS):
    return (count + threads - 1) // threads


@cuda.jit
def add(a, b, c):
    i = cuda.grid(1)
    if i < c.size:
        c[i] = a[i] + b[i]


def saxpy(x, y):
    @cuda.jit
    def kernel(a, x, y, out):
        i = cuda.grid(1)
        if i < out.size:
            out[i] = a * x[i] + y[i]

    x, y, out = cuda.to_device(x), cuda.to_device(y), cuda.device_array_like(x)
    return lambda: kernel[blocks(x.size), THREADS](np.float32(3), x, y, out), out


def stencil(old):
    @cuda.jit
    def kernel(old, new):
        j, i = cuda.grid(2)
        if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
            new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])

    old, new = cuda.to_device(old), cuda.to_device(old)
    grid = blocks(old.shape[1], 32), blocks(old.shape[0], 8)
    return lambda: kernel[grid, (32, 8)](old, new), new


def matmul(a, b):
    @cuda.jit
    def kernel(a, b, c):
        left = cuda.shared.array((TILE, TILE), float32)
        right = cuda.shared.array((TILE, TILE), float32)
        column, row = cuda.grid(2)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0)
        for start in range(0, a.shape[1], TILE):
            left[y, x] = a[row, start + x]
            right[y, x] = b[start + y, column]
            cuda.syncthreads()
            for k in range(TILE):
                total += left[y, k] * right[k, x]
            cuda.syncthreads()
        c[row, column] = total

    a, b, c = cuda.to_device(a), cuda.to_device(b), cuda.device_array_like(a)
    grid = c.shape[1] // TILE, c.shape[0] // TILE
    return lambda: kernel[grid, (TILE, TILE)](a, b, c), c


def reduction(x):
    @cuda.jit
    def kernel(x, sums):
        partial = cuda.shared.array(THREADS, float32)
        thread, total = cuda.threadIdx.x, float32(0)
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            total += x[i]
        partial[thread] = total
        cuda.syncthreads()
        step = THREADS // 2
        while step > 0:
            if thread < step:
                partial[thread] += partial[thread + step]
            cuda.syncthreads()
            step //= 2
        if thread == 0:
            sums[cuda.blockIdx.x] = partial[0]

    x, sums = cuda.to_device(x), cuda.device_array(min(blocks(x.size), 1024), np.float32)
    return lambda: kernel[sums.size, THREADS](x, sums), sums


def histogram(x):
    @cuda.jit
    def kernel(x, counts):
        own = cuda.shared.array(THREADS, int32)
        own[cuda.threadIdx.x] = 0
        cuda.syncthreads()
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            cuda.atomic.add(own, int(x[i] * THREADS), 1)
        cuda.syncthreads()
        cuda.atomic.add(counts, cuda.threadIdx.x, own[cuda.threadIdx.x])

    x, counts = cuda.to_device(x), cuda.to_device(np.zeros(THREADS, np.int32))
    return lambda: kernel[min(blocks(x.size), 1024), THREADS](x, counts), counts


def mandelbrot(counts):
    @cuda.jit(device=True)
    def escape(c, limit):
        z = 0j
        for count in range(limit):
            z = z * z + c
            if z.real * z.real + z.imag * z.imag >= 4:
                return count
        return limit

    @cuda.jit
    def kernel(counts, limit):
        x, y = cuda.grid(2)
        height, width = counts.shape
        if x < width and y < height:
            counts[y, x] = escape(complex(3 * x / width - 2, 2 * y / height - 1), limit)

    counts = cuda.to_device(counts)
    grid = blocks(counts.shape[1], TILE), blocks(counts.shape[0], TILE)
    return lambda: kernel[grid, (TILE, TILE)](counts, 100), counts


def black_scholes(price, strike, years):
    @cuda.jit(device=True)
    def normal_share(d):
        return 0.5 * math.erfc(-d / math.sqrt(2.0))

    @cuda.jit
    def kernel(price, strike, years, rate, volatility, call):
        i = cuda.grid(1)
        if i < call.size:
            spread = volatility * math.sqrt(years[i])
            d = (math.log(price[i] / strike[i]) + rate * years[i]) / spread + 0.5 * spread
            discounted = strike[i] * math.exp(-rate * years[i])
            call[i] = price[i] * normal_share(d) - discounted * normal_share(d - spread)

    arrays = [cuda.to_device(each) for each in (price, strike, years)]
    call = cuda.device_array_like(price)
    return lambda: kernel[blocks(call.size), THREADS](*arrays, 0.02, 0.3, call), call


def great_circle(latitude, longitude):
    @cuda.jit
    def kernel(latitude, longitude, total):
        i = cuda.grid(1)
        if i < total.size:
            north, east, length = latitude[i], longitude[i], 0.0
            for city in range(STEPS):
                up, across = math.sin((north - 0.1 * city) / 2), math.sin((east + city) / 2)
                length += math.asin(math.sqrt(up * up + 0.5 * math.cos(north) * across * across))
            total[i] = length

    return _on_pairs(kernel, latitude, longitude)


def likelihood(x, scale):
    @cuda.jit
    def kernel(x, scale, total):
        i = cuda.grid(1)
        if i < total.size:
            value, width, result = float64(x[i]), float64(scale[i]), 0.0
            for _ in range(STEPS):
                result += math.log(value) - math.exp(-value) + math.erf(value - width)
                result += math.pow(value, width)
                value += 0.125
            total[i] = result

    return _on_pairs(kernel, x, scale)


def tone_curve(x, gamma):
    @cuda.jit
    def kernel(x, gamma, total):
        i = cuda.grid(1)
        if i < total.size:
            value, power, result = x[i], gamma[i], float32(0)
            for _ in range(STEPS):
                result += math.pow(value, power) + math.log(value) * math.exp(-value)
                result += math.atan(value) + math.erfc(value)
                value += float32(0.125)
            total[i] = result

    return _on_pairs(kernel, x, gamma)


def _on_pairs(kernel, x, y):
    x, y, out = cuda.to_device(x), cuda.to_device(y), cuda.device_array_like(x)
    return lambda: kernel[blocks(x.size), THREADS](x, y, out), out


def monte_carlo(shares):
    @cuda.jit
    def kernel(states, draws, shares):
        i, inside = cuda.grid(1), 0
        for _ in range(draws):
            x = random.xoroshiro128p_uniform_float32(states, i)
            y = random.xoroshiro128p_uniform_float32(states, i)
            if x * x + y * y <= 1.0:
                inside += 1
        shares[i] = 4.0 * inside / draws

    shares = cuda.to_device(shares)
    states = random.create_xoroshiro128p_states(shares.size, seed=1)
    return lambda: kernel[shares.size // THREADS, THREADS](states, 1000, shares), shares


def n_body(bodies):
    @cuda.jit
    def kernel(bodies, softening, pull):
        i = cuda.grid(1)
        if i < bodies.shape[0]:
            x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
            ax = ay = az = float32(0)
            for j in range(bodies.shape[0]):
                dx, dy, dz = bodies[j, 0] - x, bodies[j, 1] - y, bodies[j, 2] - z
                square = dx * dx + dy * dy + dz * dz + softening
                weight = bodies[j, 3] / (square * math.sqrt(square))
                ax += weight * dx
                ay += weight * dy
                az += weight * dz
            pull[i, 0], pull[i, 1], pull[i, 2] = ax, ay, az

    bodies, pull = cuda.to_device(bodies), cuda.device_array((len(bodies), 3), np.float32)
    return lambda: kernel[blocks(len(bodies)), THREADS](bodies, np.float32(0.01), pull), pull


def ufunc(x, y):
    @vectorize(["float32(float32, float32)"], target="cuda")
    def length(x, y):
        return math.sqrt(x * x + y * y)

    x, y, out = cuda.to_device(x), cuda.to_device(y), cuda.device_array_like(x)
    return lambda: length(x, y, out=out), out


def gufunc(rows):
    @guvectorize(["void(float32[:], float32[:])"], "(n)->()", target="cuda")
    def norm(row, out):
        total = float32(0)
        for k in range(row.shape[0]):
            total += row[k] * row[k]
        out[0] = math.sqrt(total)

    rows, out = cuda.to_device(rows), cuda.device_array(len(rows), np.float32)
    return lambda: norm(rows, out=out), out


def reduce(x):
    @cuda.reduce
    def total(a, b):
        return a + b

    x, out = cuda.to_device(x), cuda.device_array(1, np.float32)
    return lambda: total(x, res=out), out
