// The memory that the kernels share. Growing it detaches every view of it.

const PAGE = 65536;
const aligned = (bytes) => Math.ceil(bytes / 16) * 16;

class Heap {
  memory = new WebAssembly.Memory({ initial: 1 });
  top = DESCRIPTION.heapBase; // A kernel may use all that lies above.
  #holes = []; // Each is [start, end], and they are in order.
  #bytes = new Uint8Array(0);
  #view;

  get bytes() {
    if (this.#bytes.length === 0) {
      this.#bytes = new Uint8Array(this.memory.buffer);
      this.#view = new DataView(this.memory.buffer);
    }
    return this.#bytes;
  }

  get view() {
    return this.bytes && this.#view;
  }

  take(bytes) {
    const size = aligned(bytes || 1);
    const at = this.#holes.findIndex(([start, end]) => end - start >= size);
    if (at < 0) return this.#extend(size);
    const hole = this.#holes[at];
    if ((hole[0] += size) === hole[1]) this.#holes.splice(at, 1);
    return hole[0] - size;
  }

  give(start, bytes) {
    const holes = this.#holes;
    let end = start + aligned(bytes || 1);
    let at = holes.findLastIndex((hole) => hole[0] < start) + 1;
    if (holes[at]?.[0] === end) end = holes.splice(at, 1)[0][1];
    if (holes[at - 1]?.[1] === start) start = holes.splice(--at, 1)[0][0];
    if (end === this.top) this.top = start;
    else holes.splice(at, 0, [start, end]);
  }

  #extend(size) {
    const { slack, mostBytes } = DESCRIPTION;
    const needed = this.top + size + slack;
    const have = this.bytes.length;
    const growTo = (bytes) => {
      try {
        return bytes <= mostBytes && this.memory.grow(Math.ceil((bytes - have) / PAGE));
      } catch {
        return false;
      }
    };
    if (needed > have && !growTo(needed * 1.5) && !growTo(needed)) {
      throw new RangeError(`There is no room for ${size} more bytes in WebAssembly's memory.`);
    }
    return (this.top += size) - size;
  }

  word(address, position) {
    return this.view.getBigInt64(address + 8 * position, true);
  }

  setCounts(address, position, counts) {
    const { view } = this;
    for (const count of counts) {
      view.setUint32(address + 8 * position, count, true);
      view.setUint32(address + 8 * position++ + 4, count / 2 ** 32, true);
    }
  }
}

// An array in that memory, which kernels use without copies.
class Resident {
  #heap;
  #Class;
  #start;
  #data;

  constructor(heap, Class, sizes) {
    const shape = Array.isArray(sizes) ? Array.from(sizes) : [sizes];
    if (Object.getPrototypeOf(Class ?? {}) !== Object.getPrototypeOf(Uint8Array)) {
      throw new TypeError(`alloc takes a class such as Float32Array, not ${describe(Class)}.`);
    }
    if (!shape.every(isCount)) throw new RangeError(`alloc cannot make the shape [${shape}].`);
    const start = heap.take(product(shape) * Class.BYTES_PER_ELEMENT);
    heap.bytes.fill(0, start, start + product(shape) * Class.BYTES_PER_ELEMENT);
    [this.#heap, this.#Class, this.#start] = [heap, Class, start];
    Object.defineProperty(this, "shape", { value: Object.freeze(shape), enumerable: true });
  }

  get data() {
    if (!this.#heap) throw new TypeError("This array has been freed.");
    const { buffer } = this.#heap.bytes;
    if (this.#data?.buffer !== buffer) {
      this.#data = new this.#Class(buffer, this.#start, product(this.shape));
    }
    return this.#data;
  }

  free() {
    this.#heap?.give(this.#start, product(this.shape) * this.#Class.BYTES_PER_ELEMENT);
    this.#heap = null;
  }
}
