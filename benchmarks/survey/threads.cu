// The programs of threads.py. It defines the type T, the BODY to run, and which arrays are DENSE.
#if HALVES
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#define X(i, j) x[(i) * x_row + (j) * (DENSE_0 ? 1 : x_column)]
#define Y(i, j) y[(i) * y_row + (j) * (DENSE_1 ? 1 : y_column)]
#define OUT out[i * out_row + j]

enum Body { add, add_transposed, stencil, window };
constexpr int WINDOW = 8;

extern "C" __global__ void kernel(const T* __restrict__ x, const T* __restrict__ y,
                                  T* __restrict__ out, int x_row, int x_column, int y_row,
                                  int y_column, int out_row, int, int rows, int columns) {
  int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y * blockDim.y + threadIdx.y;
  if (i >= rows || j >= columns) return;
  if (BODY == add) OUT = X(i, j) + Y(i, j);
  if (BODY == add_transposed) OUT = X(i, j) + Y(j, i);
  if (BODY == stencil) {
    if (0 < i && i < rows - 1 && 0 < j && j < columns - 1)
      OUT = X(i - 1, j) + X(i + 1, j) + X(i, j - 1) + X(i, j + 1) + Y(i, j);
    else
      OUT = Y(i, j);
  }
  if (BODY == window) {
    T most = Y(i, j);
    for (int k = i; k < min(i + WINDOW, rows); k++)
      if (X(k, j) > most) most = X(k, j);
    OUT = most;
  }
}
