// Runs kernels: fills launch records, copies arrays in and out, and reports what threads wrote.

/** A thread failed. `exception` is the name of what Python would have raised. */
export class KernelError extends Error {
  name = "KernelError";

  constructor(message, exception = "", line = null) {
    super(message);
    Object.assign(this, { exception, line });
  }
}

const ARITHMETIC = {
  add: (a, b) => a + b,
  sub: (a, b) => a - b,
  mul: (a, b) => a * b,
  neg: (a) => -a,
  pos: (a) => a,
  abs: Math.abs,
  truediv(a, b) {
    if (b === 0) throw new RangeError("ZeroDivisionError: float division by zero");
    return a / b;
  },
};

const overlap = (a, b) =>
  a.buffer === b.buffer &&
  Math.max(a.start, b.start) < Math.min(a.start + a.bytes, b.start + b.bytes);

class Machine {
  heap = new Heap();

  async start(module) {
    const { heap } = this;
    const imports = { env: { memory: heap.memory } };
    const sections = (name) => WebAssembly.Module.customSections(module, name);
    const [stamp] = sections("lanewise.stamp");
    if (!stamp || new TextDecoder().decode(stamp) !== DESCRIPTION.stamp) {
      throw new Error(`This is not the ${DESCRIPTION.file} that was exported with this script.`);
    }
    const constants = new Uint8Array(sections("lanewise.constants")[0]);
    this.constants = heap.take(constants.length);
    heap.bytes.set(constants, this.constants);
    this.record = heap.take(8 * WORDS.capacity);
    this.faults = heap.take(8 * (WORDS.faultWords + 1));
    this.output = DESCRIPTION.prints ? heap.take(8 * WORDS.outputAllocation) : 0;
    const kernels = sections("lanewise.kernel").map((each) =>
      WebAssembly.instantiate(each, imports),
    );
    this.kernels = (await Promise.all(kernels)).map(({ instance }) => instance.exports.run);
    this.choose = (await WebAssembly.instantiate(module, imports)).exports.choose;
  }

  run(name, launch, geometry, fill) {
    const { heap, record, faults, output, constants } = this;
    const [start, bytes] = launch.record;
    heap.bytes.copyWithin(record, constants + start, constants + start + bytes);
    for (const [word, sizes] of geometry) heap.setCounts(record, word, sizes);
    heap.setCounts(record, WORDS.faults, [faults]);
    heap.setCounts(record, WORDS.output, [output]);
    heap.setCounts(faults, WORDS.doorbell, [faults + 8 * WORDS.faultWords]);
    heap.setCounts(faults, WORDS.claimed, [0]);
    if (output) heap.setCounts(output, 0, [0]);
    fill(record);

    const routine = geometry.has(WORDS.extent) ? launch.byExtent : launch.byGrid;
    const variant = Number(this.choose(BigInt(record), BigInt(constants + routine.table)));
    if (variant < 0) {
      const refusal = DESCRIPTION.refusals[variant].replace("SHARED", routine.sharedBytes);
      throw new RangeError(`${name}: ${refusal}`);
    }
    const outcome = this.kernels[routine.variants[variant]](record, heap.top);
    if (output) this.print();
    if (heap.word(faults, WORDS.claimed)) {
      const [site, text] = this.readSite(faults + 8 * WORDS.faultSite);
      const message = `${site.exception}${text && ": "}${text}\n${site.traceback}`;
      throw new KernelError(message, site.exception, site.line);
    }
    if (outcome)
      throw new KernelError(`${name}: ${DESCRIPTION.outcomes[outcome] ?? "it did not run."}`);
  }

  readSite(address) {
    const site = DESCRIPTION.sites[this.heap.word(address, 0)];
    return [site, fillText(site.text, this.heap.view, address + 8)];
  }

  print() {
    const requested = Number(this.heap.word(this.output, 0));
    let [position, rest] = [0, ""];
    while (position < Math.min(requested, WORDS.outputWords)) {
      const [site, text] = this.readSite(this.output + 8 * (1 + position));
      const lines = (rest + text).split("\n");
      rest = lines.pop();
      for (const line of lines) console.log(line);
      position += 1 + site.words;
    }
    if (rest) console.log(rest);
    if (position < requested) console.warn("A kernel printed more than there is room for.");
  }
}

// One call of a function, and the memory that it has taken.
class Call {
  taken = new Map();

  constructor(machine, definition, items) {
    Object.assign(this, { machine, heap: machine.heap, name: definition.name });
    [this.case, this.values] = matchCase(definition, items);
  }

  take(key, bytes) {
    const start = this.heap.take(bytes);
    this.taken.set(key, [start, bytes]);
    return start;
  }

  release(key) {
    this.heap.give(...this.taken.get(key));
    this.taken.delete(key);
  }

  keepApart() {
    const { values, name } = this;
    for (const { written, other, copyWillDo } of this.case.overlaps ?? []) {
      if (!overlap(values[written], values[other])) continue;
      const [first, second] = [written, other].map((at) => this.case.parameters[at].name);
      if (!copyWillDo) {
        throw new RangeError(`${name} uses ${second} after writing ${first}, and the two overlap.`);
      }
      const { buffer, start, bytes } = values[other];
      Object.assign(values[other], { buffer: buffer.slice(start, start + bytes), start: 0 });
    }
  }

  // Arrays that overlap travel as one span, and so overlap in the same way here.
  copyIn() {
    const { heap } = this;
    const spans = [];
    const arrays = this.values.filter((value) => value.shape).sort((a, b) => a.start - b.start);
    for (const array of arrays) {
      const { buffer, start, bytes } = array;
      if (buffer === heap.bytes.buffer || !bytes) {
        array.address = bytes ? start : this.machine.record;
      } else if ((array.span = spans.find((span) => overlap(span, array)))) {
        array.span.bytes = Math.max(array.span.bytes, start + bytes - array.span.start);
      } else {
        spans.push((array.span = { buffer, start, bytes }));
      }
    }
    for (const span of spans) {
      // Neighbours with elements of other sizes must stay aligned.
      span.address = this.take(span, span.bytes + 16) + (span.start % 16);
      heap.bytes.set(new Uint8Array(span.buffer, span.start, span.bytes), span.address);
    }
    for (const array of arrays)
      array.address ??= array.span.address + array.start - array.span.start;
  }

  copyOut() {
    this.values.forEach(({ span, buffer, start, address, bytes }, position) => {
      if (span && this.case.parameters[position].written) {
        new Uint8Array(buffer, start, bytes).set(
          this.heap.bytes.subarray(address, address + bytes),
        );
      }
    });
  }

  address(source) {
    if ("passed" in source) return this.values[source.passed].address;
    if ("baked" in source) return this.machine.constants + source.baked;
    if (this.taken.has(source.temporary)) return this.taken.get(source.temporary)[0];
    const start = this.take(source.temporary, source.bytes);
    if (source.zeroed) this.heap.bytes.fill(0, start, start + source.bytes);
    return start;
  }

  number(source) {
    if ("fixed" in source) return source.fixed;
    if ("passed" in source) return this.values[source.passed];
    return ARITHMETIC[source.operation](
      ...source.operands.map((each) => Number(this.number(each))),
    );
  }

  // A Python float is there as a float64, and two words later as a float32.
  putNumber(address, type, value) {
    const { view } = this.heap;
    const { kind, array } = typeOf(type);
    if (kind !== "f" && kind !== "c") return view.setBigInt64(address, BigInt(value), true);
    (kind === "c" ? [value.re, value.im] : [value]).forEach((part, position) => {
      view[array === "Float32Array" ? "setFloat32" : "setFloat64"](
        address + 8 * position,
        part,
        true,
      );
      view.setFloat32(address + 8 * (position + 2), part, true);
    });
  }

  launch(launch, geometry) {
    const { heap } = this;
    this.machine.run(this.name, launch, geometry, (record) => {
      for (const [word, source, offset] of launch.addresses) {
        heap.setCounts(record, word, [this.address(source) + offset]);
      }
      for (const [word, source, type] of launch.numbers) {
        this.putNumber(record + 8 * word, type, this.number(source));
      }
      for (const [word, position] of launch.shapes) {
        const { shape, itemsize } = this.values[position];
        const strides = shape.map((_, axis) => itemsize * product(shape.slice(axis + 1)));
        heap.setCounts(record, word + WORDS.shape, [...shape, ...strides]);
      }
    });
    for (const temporary of launch.releases ?? []) this.release(temporary);
  }

  result(source) {
    if (source.list) return source.list.map((each) => this.result(each));
    if (source.entries) {
      return Object.fromEntries(source.entries.map(([key, each]) => [key, this.result(each)]));
    }
    if (!source.shape) {
      const value = this.number(source);
      return value?.item ?? value;
    }
    const { shape, type, bytes, isNumber } = source;
    const start = this.address(source);
    const data = new globalThis[typeOf(type).array](
      this.heap.bytes.slice(start, start + bytes).buffer,
    );
    if (isNumber) return type === "bool" ? data[0] !== 0 : data[0];
    return shape.length === 1 ? data : { data, shape: [...shape] };
  }

  run(geometry) {
    if ([...geometry].some(([word, sizes]) => word !== WORDS.shared && sizes.includes(0))) return;
    try {
      this.keepApart();
      this.copyIn();
      try {
        for (const launch of this.case.launches) this.launch(launch, geometry);
      } finally {
        this.copyOut();
      }
      return this.case.result && this.result(this.case.result);
    } finally {
      for (const key of this.taken.keys()) this.release(key);
    }
  }
}

async function compile(source) {
  if (source instanceof WebAssembly.Module) return source;
  if (typeof source === "string" || source instanceof URL) {
    const isFile = globalThis.process?.versions?.node && !/^(https?|data|blob):/.test(source);
    const files = "node:fs/promises"; // In a variable, it is left alone by bundlers.
    const path = /^file:/.test(source) ? new URL(source) : source;
    source = await (isFile ? (await import(files)).readFile(path) : fetch(source));
  }
  if (typeof source?.arrayBuffer !== "function") return WebAssembly.compile(source);
  if (source.ok === false) throw new Error(`${source.url} could not be fetched: ${source.status}.`);
  return WebAssembly.compile(await source.arrayBuffer());
}

/** Gives the exported functions, with a memory of their own. */
export async function load(
  source = new URL(encodeURIComponent(DESCRIPTION.file), import.meta.url),
) {
  const machine = new Machine();
  await machine.start(await compile(await source));
  const functions = DESCRIPTION.functions.map((definition) => [
    definition.name,
    (...items) => {
      const geometry =
        definition.kind === "fused" ? new Map() : checkGeometry(definition, items.shift());
      return new Call(machine, definition, items).run(geometry);
    },
  ]);
  const alloc = (Class, shape) => new Resident(machine.heap, Class, shape);
  return Object.freeze({ ...Object.fromEntries(functions), alloc });
}
