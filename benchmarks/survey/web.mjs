// Times one exported function, or the same in plain JavaScript, for `web.py`. It runs in the folder
// of the export, which also holds the inputs. It prints the seconds, and writes the result to "out".
import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";
import { matmul, seconds, softmax } from "../plain.mjs";

const { name, dtype, shapes, result, launch, plain } = JSON.parse(process.argv[2]);
const Type = globalThis[`${dtype[0].toUpperCase()}${dtype.slice(1)}Array`];
const read = (file) => new Type(new Uint8Array(readFileSync(file)).buffer);
const WINDOW = 8;

const PLAIN = {
  add(out, height, width, x, y) {
    for (let i = 0; i < out.length; i++) out[i] = x[i] + y[i];
  },
  add_transposed(out, height, width, x, y) {
    for (let i = 0; i < height; i++) {
      for (let j = 0; j < width; j++) out[i * width + j] = x[i * width + j] + y[j * height + i];
    }
  },
  stencil(out, height, width, x, y) {
    out.set(y);
    for (let row = 1; row < height - 1; row++) {
      for (let i = row * width + 1, end = i + width - 2; i < end; i++) {
        out[i] = x[i - width] + x[i + width] + x[i - 1] + x[i + 1] + y[i];
      }
    }
  },
  window(out, height, width, x, y) {
    for (let i = 0; i < out.length; i++) {
      let most = y[i];
      for (let k = i, end = Math.min(i + WINDOW * width, out.length); k < end; k += width) {
        if (x[k] > most) most = x[k];
      }
      out[i] = most;
    }
  },
  row_maxima(out, height, width, x) {
    for (let row = 0; row < height; row++) {
      let most = x[row * width];
      for (let i = row * width, end = i + width; i < end; i++) if (x[i] > most) most = x[i];
      out[row] = most;
    }
  },
  softmax: (out, height, width, x) => softmax(x, height, width),
  column_maxima(out, height, width, x) {
    out.set(x.subarray(0, width));
    for (let start = 0; start < x.length; start += width) {
      for (let j = 0; j < width; j++) if (x[start + j] > out[j]) out[j] = x[start + j];
    }
  },
  product: (out, height, depth, x, y) => matmul(x, y, out, height, result[1], depth),
};

function plainCall() {
  const [out, given] = [new Type(result.reduce((a, b) => a * b)), Object.keys(shapes).map(read)];
  return () => PLAIN[name](out, ...shapes.x, ...given) ?? out;
}

async function exportedCall() {
  const kernels = await (await import(pathToFileURL(`${name}.js`))).load();
  const given = Object.entries(shapes).map(([file, shape]) => {
    const array = kernels.alloc(Type, shape);
    array.data.set(read(file));
    return array;
  });
  const out = kernels.alloc(Type, result);
  if (launch) return () => (kernels[name](launch, ...given, out), out.data);
  return () => ((made) => made.data ?? made)(kernels[name](...given));
}

const call = plain ? plainCall() : await exportedCall();
writeFileSync("out", call());
for (let spent = 0; spent < 0.1; ) spent += seconds(call, 1); // The engine optimises it.
const count = Math.ceil(0.002 / seconds(call, 1));
console.log(Math.min(...Array.from({ length: 5 }, () => seconds(call, count))));
