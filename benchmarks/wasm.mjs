// Times exported kernels, or plain JavaScript. `benchmarks/wasm.py` runs it, in the folder of
// the export, which also holds each input and NumPy's result for it.
import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { matmul, seconds, softmax } from "./plain.mjs";

const { module, tile, shapes, side, batches } = JSON.parse(process.argv[2]);
// Once any WebAssembly memory has grown, V8 checks every typed array for being detached, which
// slows plain loops by half. So JavaScript's side runs in a process that loads no module.
const kernels = side === "plain" ? null : await (await import(pathToFileURL(module))).load();
const read = (name) => new Float32Array(new Uint8Array(readFileSync(`${name}.f32`)).buffer);

function saxpy(a, x, y) {
  for (let i = 0; i < y.length; i++) y[i] += a * x[i];
}

function stencil(old, next, height, width, rate) {
  for (let y = 1; y < height - 1; y++) {
    for (let i = y * width + 1, end = i + width - 2; i < end; i++) {
      const around = old[i - width] + old[i + width] + old[i - 1] + old[i + 1];
      next[i] = old[i] + rate * (around - 4 * old[i]);
    }
  }
}

// Each takes a way to make an array. It gives our call and JavaScript's, which give their results.
const WORKLOADS = {
  saxpy(make, [length]) {
    const [x, y] = [make("first"), make("second")];
    return [
      () => (kernels.saxpy({ over: length }, 2, x, y), y),
      () => (saxpy(2, x.data, y.data), y),
    ];
  },
  stencil(make, [height, width]) {
    const [old, next] = [make("first"), make("second")];
    return [
      () => (kernels.stencil({ over: [width, height] }, old, next, 0.2), next),
      () => (stencil(old.data, next.data, height, width, 0.2), next),
    ];
  },
  softmax(make, [height, width]) {
    const x = make("first");
    return [() => kernels.softmax(x), () => ({ data: softmax(x.data, height, width) })];
  },
  matmul(make, [size]) {
    const [a, b, c] = [make("first"), make("second"), make("second")];
    const grid = tile.map((each) => Math.ceil(size / each));
    return [
      () => (kernels.matmul({ grid }, a, b, c), c),
      () => (matmul(a.data, b.data, c.data, size, size, size), c),
    ];
  },
};

function check(name, result) {
  const expected = read(`${name}.expected`);
  let [error, size] = [0, 0];
  expected.forEach((value, i) => ([error, size] = [error + (result[i] - value) ** 2, size + value ** 2]));
  if (!(Math.sqrt(error / size) < 1e-5)) throw new Error(`${name} differs from NumPy's result.`);
}

const report = {};
for (const [name, workload] of Object.entries(WORKLOADS)) {
  const shape = shapes[name];
  const plain = (which) => ({ data: read(`${name}.${which}`), shape });
  const resident = (which) => {
    const array = kernels.alloc(Float32Array, shape);
    array.data.set(read(`${name}.${which}`));
    return array;
  };
  const call = workload(side === "resident" ? resident : plain, shape)[side === "plain" ? 1 : 0];
  check(name, call().data);
  for (let spent = 0; spent < 0.3; ) spent += seconds(call, 1); // The engine optimises it.
  const count = Math.ceil(0.02 / seconds(call, 1));
  const samples = Array.from({ length: batches }, () => seconds(call, count));
  report[name] = samples.sort((a, b) => a - b)[batches >> 1];
}
console.log(JSON.stringify(report));
