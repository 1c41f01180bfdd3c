// Python's format(), for the exports that print more than plain integers.

const SPEC = /^(?:(.)?([<>=^]))?([-+ ])?(z)?(#)?(0)?(\d+)?([,_])?(?:\.(\d+))?([a-zA-Z%])?$/su;

// The integer nearest to size * 10 ** power. A tie goes to the even one, which toFixed lacks.
function scaled(size, power) {
  let denominator = 10n ** BigInt(Math.max(-power, 0));
  for (; !Number.isInteger(size); size *= 2) denominator *= 2n;
  const numerator = BigInt(size) * 10n ** BigInt(Math.max(power, 0));
  const [whole, twice] = [numerator / denominator, 2n * (numerator % denominator)];
  return whole + (twice > denominator || (twice === denominator && whole % 2n) ? 1n : 0n);
}

// Its first digits, and the power of ten of the very first.
function significant(size, count) {
  const power = Number(size.toExponential(99).split("e")[1]);
  const digits = `${scaled(size, count - 1 - power)}`.padEnd(count, "0");
  return [digits.slice(0, count), power + digits.length - count];
}

function shortest(size, isSingle) {
  let text = size.toExponential();
  for (let places = 8; isSingle && places >= 0; places--) {
    if (Math.fround(size.toExponential(places)) === size) text = size.toExponential(places);
  }
  const [digits, power] = text.split("e");
  return [digits.replace(".", ""), Number(power)];
}

function pointed(digits, before, keepsPoint) {
  const all = "0".repeat(Math.max(1 - before, 0)) + digits.padEnd(before, "0");
  const at = Math.max(before, 1);
  return all.slice(0, at) + (at < all.length || keepsPoint ? "." : "") + all.slice(at);
}

function floatText(size, type, precision, keepsPoint, { isSingle, longest = 16 }) {
  if (type === "%") return `${floatText(size * 100, "f", precision, keepsPoint, {})}%`;
  if (!Number.isFinite(size)) return size > 0 ? "inf" : "nan";
  if (type === "f") {
    const digits = `${scaled(size, precision ?? 6)}`;
    return pointed(digits, digits.length - (precision ?? 6), keepsPoint);
  }
  const isShortest = !type && precision === undefined;
  const count = type === "e" ? (precision ?? 6) + 1 : Math.max(precision ?? 6, 1);
  let [digits, power] = isShortest ? shortest(size, isSingle) : significant(size, count);
  if (type !== "e" && !keepsPoint) digits = digits.replace(/(?<=.)0+$/, "");
  const isTiny = isSingle && isShortest ? size > 0 && size < 1e-4 : power < -4;
  if (type === "e" || isTiny || power >= (isShortest ? longest : count - !type)) {
    const exponent = `${Math.abs(power)}`.padStart(2, "0");
    return `${pointed(digits, 1, keepsPoint)}e${power < 0 ? "-" : "+"}${exponent}`;
  }
  return pointed(type ? digits : digits.padEnd(power + 2, "0"), power + 1, keepsPoint);
}

function formatValue(value, part, spec) {
  const [, filler, side, plus, z, alternate, zero, width = 0, comma, places, letter = ""] =
    SPEC.exec(spec) ?? [];
  const [type, precision] = [letter.toLowerCase(), places && Number(places)];
  const isText = part.style === "text" || (part.style === "bool" && !spec);
  const fill = filler ?? (zero ? "0" : " ");
  const align = side ?? (isText ? "<" : zero ? "=" : ">");
  let [head, body] = ["", ""];
  if (isText) {
    const text = part.style === "text" ? value : value ? "True" : "False";
    body = [...text].slice(0, precision).join("");
  } else {
    const radix = { b: 2, o: 8, x: 16 }[type];
    const isFloat = part.style === "float" || /[efg%]/.test(type);
    let isNegative = value < 0 || Object.is(value, -0);
    const size = isNegative ? -value : value;
    if (isFloat)
      body = floatText(
        Number(size),
        type.replace("n", "g"),
        precision,
        alternate,
        spec ? {} : part,
      );
    else body = type === "c" ? String.fromCodePoint(Number(size) % 0x110000) : size.toString(radix);
    if (z && Number(body.replace("%", "")) === 0) isNegative = false;
    head =
      (isNegative ? "-" : (plus ?? "").replace("-", "")) + (alternate && radix ? `0${type}` : "");
    if (letter !== type) [head, body] = [head.toUpperCase(), body.toUpperCase()];
    let [, whole, tail] = (radix ? /^(\w*)(.*)$/ : /^(\d*)(.*)$/s).exec(body);
    const group = () => whole.replace(RegExp(`\\B(?=(.{${radix ? 4 : 3}})+$)`, "g"), comma ?? "");
    while (whole && fill === "0" && align === "=" && (head + group() + tail).length < width) {
      whole = `0${whole}`;
    }
    body = group() + tail;
  }
  const room = Math.max(width - [...(head + body)].length, 0);
  if (align === "=") return head + fill.repeat(room) + body;
  const before = { "<": 0, ">": room, "^": room >> 1 }[align];
  return fill.repeat(before) + head + body + fill.repeat(room - before);
}
