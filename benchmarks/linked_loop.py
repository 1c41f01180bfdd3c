"""A loop that calls a small external function, and the same loop all in CUDA C++."""

import lanewise as lw
from lanewise import gpu

SIZE, THREADS, STEPS = 2**22, 256, 1000
STEP = 'extern "C" __device__ float step(float x, float c) { return x * x * 0.25f + c; }'
PEER_SOURCE = (
    STEP
    + """
extern "C" __global__ void iterate(const float* start, float* end, int steps, int size) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size) {
        float c = start[i], x = c;
        for (int k = 0; k < steps; k++) x = step(x, c);
        end[i] = x;
    }
}
"""
)

step = lw.extern("step", lw.float32, [lw.float32, lw.float32], link=[lw.CudaSource(STEP)])


@lw.kernel
def iterate(start, end, steps):
    i = gpu.global_id(0)
    if i < len(end):
        x = c = start[i]
        for _ in range(steps):
            x = step(x, c)
        end[i] = x
