// The plain JavaScript that more than one benchmark is compared with, and their clock.

export function softmax(x, height, width) {
  const result = new x.constructor(x.length);
  for (let start = 0, end = width; start < height * width; start = end, end += width) {
    let most = -Infinity;
    let total = 0;
    for (let i = start; i < end; i++) if (x[i] > most) most = x[i];
    for (let i = start; i < end; i++) total += result[i] = Math.exp(x[i] - most);
    const scale = 1 / total;
    for (let i = start; i < end; i++) result[i] *= scale;
  }
  return result;
}

// It goes along rows, and takes four of `b` at a time, to spare loads and stores of `c`.
export function matmul(a, b, c, height, width, depth) {
  c.fill(0);
  for (let i = 0; i < height; i++) {
    const row = i * width;
    let k = 0;
    for (; k + 4 <= depth; k += 4) {
      const at = i * depth + k;
      const a0 = a[at], a1 = a[at + 1], a2 = a[at + 2], a3 = a[at + 3];
      const b0 = k * width, b1 = b0 + width, b2 = b1 + width, b3 = b2 + width;
      for (let j = 0; j < width; j++) {
        c[row + j] += a0 * b[b0 + j] + a1 * b[b1 + j] + a2 * b[b2 + j] + a3 * b[b3 + j];
      }
    }
    for (; k < depth; k++) {
      for (let j = 0; j < width; j++) c[row + j] += a[i * depth + k] * b[k * width + j];
    }
  }
}

export function seconds(call, count) {
  const start = performance.now();
  for (let i = 0; i < count; i++) call();
  return (performance.now() - start) / count / 1e3;
}
