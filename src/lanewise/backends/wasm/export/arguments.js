// Checks what a caller passes.

// Each has the class of its arrays. Floats under 32 bits are held as their bits, and complex
// numbers as pairs.
const typeOf = (name) => DESCRIPTION.types[name];
const classOf = (item) => (ArrayBuffer.isView(item) ? item[Symbol.toStringTag] : undefined);
const product = (sizes) => sizes.reduce((total, size) => total * size, 1);
const isCount = (item) => Number.isSafeInteger(item) && item >= 0;

function describe(item) {
  if (item === null || ["undefined", "number", "boolean"].includes(typeof item)) return `${item}`;
  if (typeof item === "bigint") return `${item}n`;
  const kind = classOf(item) ?? (Array.isArray(item) ? "Array" : typeof item);
  return `${/^[AIo]/.test(kind) ? "an" : "a"} ${kind}`;
}

function isDetached(data) {
  try {
    return !new Uint8Array(data.buffer, 0, 0);
  } catch {
    return true;
  }
}

function checkArray(label, { type, shape: wanted }, item) {
  const { array, itemsize } = typeOf(type);
  const isPlain = ArrayBuffer.isView(item);
  const data = isPlain ? item : item?.data;
  if (classOf(data)?.replace("Clamped", "") !== array) {
    const found = data === undefined || isPlain ? describe(item) : `a holder of ${describe(data)}`;
    const form = wanted.length === 1 ? array : `{ data: ${array}, shape }`;
    throw new TypeError(`${label} must be of type ${form}, and is ${found}.`);
  }
  if (data.length === 0 && isDetached(data)) {
    throw new TypeError(
      `${label} has a detached buffer. It was transferred, or it is an old .data of an array ` +
        "from alloc(), whose memory has grown since. Pass what alloc() returned.",
    );
  }
  const given = isPlain ? [Math.floor(data.byteLength / itemsize)] : item.shape;
  const shape = Array.isArray(given) ? Array.from(given) : [NaN];
  if (!shape.every(isCount)) {
    throw new TypeError(`${label}.shape must be an Array of integers that are not negative.`);
  }
  if (shape.length !== wanted.length) {
    const remedy = isPlain ? " Pass { data, shape }." : "";
    throw new TypeError(`${label} must have rank ${wanted.length}, not ${shape.length}.${remedy}`);
  }
  const bytes = product(shape) * itemsize;
  if (bytes !== data.byteLength || product(shape.filter(Boolean)) > 2 ** 48) {
    const length = bytes / data.BYTES_PER_ELEMENT;
    throw new RangeError(
      `${label} has shape [${shape}], which takes a length of ${length}, not ${data.length}.`,
    );
  }
  if (wanted.some((size, axis) => size !== null && size !== shape[axis])) {
    const sizes = wanted.map((size) => size ?? "any");
    throw new RangeError(`${label} was exported for shape [${sizes}], and has shape [${shape}].`);
  }
  if (data.byteOffset % itemsize) {
    throw new RangeError(`${label} must start at a multiple of ${itemsize} bytes.`);
  }
  return { item, data, shape, itemsize, buffer: data.buffer, start: data.byteOffset, bytes };
}

function checkNumber(label, { type }, item) {
  const { kind, itemsize } = typeOf(type);
  const refuse = (wanted) => {
    throw new TypeError(`${label} must be ${wanted}, and is ${describe(item)}.`);
  };
  if (kind === "b") return typeof item === "boolean" ? item : refuse("a boolean");
  if (kind === "f") return typeof item === "number" ? item : refuse("a number");
  if (kind === "c") {
    const { re, im } = typeof item === "number" ? { re: item, im: 0 } : (item ?? {});
    return typeof re === "number" && typeof im === "number" ? { re, im } : refuse("{ re, im }");
  }
  if (typeof item !== "bigint" && !Number.isInteger(item)) refuse("an integer");
  const limit = 2 ** (8 * itemsize - (kind === "i"));
  if (item >= limit || item < (kind === "i" ? -limit : 0)) {
    throw new RangeError(`${label} is ${item}, which does not fit in ${type}.`);
  }
  if (typeof item === "number" && !Number.isSafeInteger(item)) {
    throw new RangeError(`${label} is too large to be exact as a number. Pass a BigInt.`);
  }
  return item;
}

function checkArguments(name, parameters, items) {
  const least = parameters.findLastIndex((each) => !("default" in each)) + 1;
  if (items.length < least || items.length > parameters.length) {
    const names = parameters.map((each) => each.name).join(", ");
    throw new TypeError(`${name} takes (${names}), and was given ${items.length} argument(s).`);
  }
  return parameters.map((parameter, position) => {
    const item = items[position] === undefined ? parameter.default : items[position];
    const check = parameter.shape ? checkArray : checkNumber;
    return check(`${name}: ${parameter.name}`, parameter, item);
  });
}

// The first of a function's cases that takes these arguments, and what they are to it.
function matchCase({ name, cases }, items) {
  const errors = [];
  for (const each of cases) {
    try {
      return [each, checkArguments(name, each.parameters, items)];
    } catch (error) {
      errors.push(error);
    }
  }
  const reasons = [...new Set(errors.map((error) => error.message))];
  if (reasons.length === 1) throw errors[0];
  const Refusal = errors.some((error) => error instanceof RangeError) ? RangeError : TypeError;
  throw new Refusal([`No form of ${name} takes these arguments.`, ...reasons].join("\n  "));
}

function checkSizes(label, item, least) {
  const sizes = Array.isArray(item) ? Array.from(item) : [item];
  if (sizes.length < 1 || sizes.length > 3 || !sizes.every(Number.isInteger)) {
    throw new TypeError(`${label} must be an integer, or an Array of one to three.`);
  }
  if (!sizes.every((size) => isCount(size) && size >= least)) {
    throw new RangeError(`${label} cannot be [${sizes}]. Sizes run from ${least} to 2 ** 53 - 1.`);
  }
  return [...sizes, 1, 1].slice(0, 3);
}

// The sizes that a launch starts from, by their first words in the launch record.
function checkGeometry({ name, kind, block: declared, cases }, given) {
  const keys = given?.constructor?.name === "Object" ? Object.keys(given).sort().join() : "";
  const sizes = (key, least = 0) => checkSizes(`${name}: ${key}`, given[key], least);
  const canCover = cases.every(({ launches }) => launches[0].byExtent);
  if (kind === "tiles" && keys === "grid") return new Map([[WORDS.work, sizes("grid")]]);
  if (canCover && keys === "over") return new Map([[WORDS.extent, sizes("over")]]);
  if (
    kind === "threads" &&
    (declared ? /^(block,)?grid(,sharedBytes)?$/ : /^block,grid(,sharedBytes)?$/).test(keys)
  ) {
    const block = "block" in given ? sizes("block", 1) : declared;
    if (declared && `${block}` !== `${declared}`) {
      throw new RangeError(`${name} works only in blocks of [${declared}], not [${block}].`);
    }
    const { sharedBytes = 0 } = given;
    if (!isCount(sharedBytes))
      throw new RangeError(`${name}: sharedBytes must be a count of bytes.`);
    return new Map([
      [WORDS.grid, sizes("grid")],
      [WORDS.block, block],
      [WORDS.shared, [sharedBytes]],
    ]);
  }
  const forms = kind === "tiles" ? "{ grid }" : `${canCover ? "{ over } or " : ""}{ grid, block }`;
  const found = keys ? `{ ${keys.replaceAll(",", ", ")} }` : describe(given);
  throw new TypeError(`The first argument of ${name} must be ${forms}, and is ${found}.`);
}
