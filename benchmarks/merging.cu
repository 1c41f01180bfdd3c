// The kernels of merging_kernels.py, with 32-bit indices, restricted pointers and no checks.
#define KERNEL extern "C" __global__ void
#define IN(type) const type *__restrict__
#define OUT(type) type *__restrict__
#define ID(axis) int(blockIdx.axis * blockDim.axis + threadIdx.axis)
typedef unsigned char byte;

KERNEL saxpy(float a, IN(float) x, OUT(float) y, int n) {
  int i = ID(x);
  if (i < n) y[i] += a * x[i];
}

KERNEL vector_add(IN(float) x, IN(float) y, OUT(float) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = x[i] + y[i];
}

KERNEL triad(float a, IN(double) x, IN(double) y, OUT(double) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = x[i] + a * y[i];
}

KERNEL scale_by_strides(float a, IN(float) x, OUT(float) out, int n) {
  for (int i = ID(x); i < n; i += gridDim.x * blockDim.x) out[i] = a * x[i];
}

KERNEL to_half(IN(float) x, OUT(unsigned short) out, int n) {
  int i = ID(x);
  if (i < n) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out[i]) : "f"(x[i]));
}

KERNEL threshold(int level, IN(byte) image, OUT(byte) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = image[i] > level ? 255 : 0;
}

KERNEL silu(IN(float) x, OUT(float) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = x[i] / (1 + expf(-x[i]));
}

KERNEL adam(float rate, IN(float) gradient, OUT(float) mean, OUT(float) variance,
            OUT(float) weights, int n) {
  int i = ID(x);
  if (i >= n) return;
  mean[i] = 0.9f * mean[i] + 0.1f * gradient[i];
  variance[i] = 0.999f * variance[i] + 0.001f * gradient[i] * gradient[i];
  weights[i] -= rate * mean[i] / (sqrtf(variance[i]) + 1e-8f);
}

KERNEL differences(IN(float) x, OUT(float) out, int n) {
  int i = ID(x);
  if (i + 1 < n) out[i + 1] = x[i + 1] - x[i];
}

KERNEL masked_update(IN(bool) mask, IN(float) x, OUT(float) out, int n) {
  int i = ID(x);
  if (i < n && mask[i]) out[i] = 2 * x[i];
}

KERNEL look_up(IN(float) table, IN(int) codes, OUT(float) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = table[codes[i]];
}

KERNEL grey(IN(byte) pixels, OUT(byte) out, int n) {
  int i = ID(x);
  if (i < n) out[i] = (77 * pixels[3 * i] + 150 * pixels[3 * i + 1] + 29 * pixels[3 * i + 2]) >> 8;
}

KERNEL add_bias(IN(float) x, IN(float) bias, OUT(float) out, int rows, int columns) {
  int column = ID(x), row = ID(y), at = row * columns + column;
  if (row < rows && column < columns) out[at] = fmaxf(x[at] + bias[column], 0);
}

KERNEL scale_rows(IN(float) x, IN(float) scales, OUT(float) out, int rows, int columns) {
  int row = blockIdx.x, at = row * columns + threadIdx.x;
  out[at] = x[at] * scales[row];
}

KERNEL transpose(IN(float) x, OUT(float) out, int rows, int columns) {
  int column = ID(x), row = ID(y);
  if (row < rows && column < columns) out[column * rows + row] = x[row * columns + column];
}

KERNEL five_points(IN(float) x, OUT(float) out, int rows, int columns) {
  int j = ID(x), i = ID(y), at = i * columns + j;
  if (0 < i && i < rows - 1 && 0 < j && j < columns - 1)
    out[at] = 0.25f * (x[at - columns] + x[at + columns] + x[at - 1] + x[at + 1]);
}

KERNEL blur(IN(float) x, OUT(float) out, int rows, int columns) {
  int j = ID(x), i = ID(y);
  if (i >= rows || j >= columns) return;
  float total = 0;
  for (int down = -1; down < 2; down++)
    for (int right = -1; right < 2; right++)
      total += x[min(max(i + down, 0), rows - 1) * columns + min(max(j + right, 0), columns - 1)];
  out[i * columns + j] = total * (1.f / 9);
}

KERNEL seven_points(IN(float) x, OUT(float) out, int layers, int rows, int columns) {
  int k = ID(x), j = ID(y), i = ID(z), layer = rows * columns, at = i * layer + j * columns + k;
  if (0 < i && i < layers - 1 && 0 < j && j < rows - 1 && 0 < k && k < columns - 1) {
    float around = x[at - layer] + x[at + layer] + x[at - columns] + x[at + columns];
    out[at] = around + x[at - 1] + x[at + 1] - 6 * x[at];
  }
}

KERNEL sum_frames(IN(float) frames, OUT(float) out, int count, int n) {
  int i = ID(x);
  if (i >= n) return;
  float total = 0;
  for (int frame = 0; frame < count; frame++) total += frames[frame * n + i];
  out[i] = total;
}
