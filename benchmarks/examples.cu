// The kernels of examples/, with the same names, algorithms and launch geometry.
// Each takes its example's arguments, and then the sizes that Lanewise reads from the arrays.

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffff;

__device__ float warp_sum(float value) {
  for (int distance = WARP / 2; distance > 0; distance /= 2)
    value += __shfl_xor_sync(ALL_LANES, value, distance);
  return value;
}

__device__ int warp_cumsum(int value) {
  int lane = threadIdx.x % WARP;
  for (int distance = 1; distance < WARP; distance *= 2) {
    int below = __shfl_up_sync(ALL_LANES, value, distance);
    if (lane >= distance) value += below;
  }
  return value;
}

extern "C" {

__global__ void diffuse(const float* __restrict__ old, float* __restrict__ next, float rate,
                        int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (0 < y && y < height - 1 && 0 < x && x < width - 1) {
    int i = y * width + x;
    float around = old[i - width] + old[i + width] + old[i - 1] + old[i + 1];
    next[i] = old[i] + rate * (around - 4 * old[i]);
  }
}

__global__ void count_bytes(const unsigned char* __restrict__ data, int* __restrict__ counts,
                            int length) {
  constexpr int BINS = 256;
  __shared__ int block_counts[BINS];
  for (int value = threadIdx.x; value < BINS; value += blockDim.x) block_counts[value] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x)
    atomicAdd(&block_counts[data[i]], 1);
  __syncthreads();
  for (int value = threadIdx.x; value < BINS; value += blockDim.x)
    atomicAdd(&counts[value], block_counts[value]);
}

__global__ void multiply(const float* __restrict__ a, const float* __restrict__ b,
                         float* __restrict__ c, int rows, int inner, int columns) {
  constexpr int TILE = 16;
  __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
  int x = threadIdx.x, y = threadIdx.y;
  int column = blockIdx.x * TILE + x, row = blockIdx.y * TILE + y;
  float total = 0;
  for (int start = 0; start < inner; start += TILE) {
    a_tile[y][x] = row < rows && start + x < inner ? a[row * inner + start + x] : 0;
    b_tile[y][x] = start + y < inner && column < columns ? b[(start + y) * columns + column] : 0;
    __syncthreads();
    for (int k = 0; k < TILE; k++) total += a_tile[y][k] * b_tile[k][x];
    __syncthreads();
  }
  if (row < rows && column < columns) c[row * columns + column] = total;
}

__global__ void add_up(const float* __restrict__ values, float* __restrict__ result, int length) {
  __shared__ float of_warps[WARP];
  float own = 0;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < length; i += gridDim.x * blockDim.x)
    own += values[i];
  own = warp_sum(own);
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = own;
  __syncthreads();
  if (threadIdx.x < WARP) {
    float of_block = warp_sum(threadIdx.x < blockDim.x / WARP ? of_warps[threadIdx.x] : 0);
    if (threadIdx.x == 0) atomicAdd(result, of_block);
  }
}

__global__ void scan_blocks(const int* __restrict__ values, int* __restrict__ sums,
                            int* __restrict__ totals, int length) {
  __shared__ int of_warps[WARP];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  int running = warp_cumsum(i < length ? values[i] : 0);
  if (lane == WARP - 1) of_warps[warp] = running;
  __syncthreads();
  if (warp == 0) of_warps[lane] = warp_cumsum(lane < blockDim.x / WARP ? of_warps[lane] : 0);
  __syncthreads();
  if (warp > 0) running += of_warps[warp - 1];
  if (i < length) sums[i] = running;
  if (threadIdx.x == blockDim.x - 1) totals[blockIdx.x] = running;
}

__global__ void add_earlier_blocks(int* __restrict__ sums, const int* __restrict__ running_totals,
                                   int length) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (blockIdx.x > 0 && i < length) sums[i] += running_totals[blockIdx.x - 1];
}

__global__ void attract(const float4* __restrict__ bodies, float3* __restrict__ result, int count) {
  constexpr float SOFTENING = 0.01f;
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= count) return;
  float4 own = bodies[i];
  float3 total = {0, 0, 0};
  for (int j = 0; j < count; j++) {
    float4 other = bodies[j];
    float dx = other.x - own.x, dy = other.y - own.y, dz = other.z - own.z;
    float inverse_distance = rsqrtf(dx * dx + dy * dy + dz * dz + SOFTENING);
    float strength = other.w * inverse_distance * inverse_distance * inverse_distance;
    total.x += strength * dx;
    total.y += strength * dy;
    total.z += strength * dz;
  }
  result[i] = total;
}

__global__ void multiply_rows(const int* __restrict__ starts, const int* __restrict__ columns,
                              const float* __restrict__ values, const float* __restrict__ x,
                              float* __restrict__ y, int rows) {
  int lane = threadIdx.x % WARP, warps = gridDim.x * blockDim.x / WARP;
  for (int row = (blockIdx.x * blockDim.x + threadIdx.x) / WARP; row < rows; row += warps) {
    float part = 0;
    for (int entry = starts[row] + lane, end = starts[row + 1]; entry < end; entry += WARP)
      part += values[entry] * x[columns[entry]];
    float total = warp_sum(part);
    if (lane == 0) y[row] = total;
  }
}

__global__ void escape(int* __restrict__ counts, float left, float top, float spacing, int limit,
                       int height, int width) {
  int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (y < height && x < width) {
    float2 c = {left + x * spacing, top - y * spacing}, z = c;
    int count = 0;
    while (count < limit && z.x * z.x + z.y * z.y <= 4) {
      z = {z.x * z.x - z.y * z.y + c.x, 2 * z.x * z.y + c.y};
      count++;
    }
    counts[y * width + x] = count;
  }
}

}  // extern "C"
