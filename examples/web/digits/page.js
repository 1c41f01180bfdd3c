import { load } from "./network.js";

const element = (id) => document.getElementById(id);
const network = await load();
const pad = element("pad");
const pen = Object.assign(pad.getContext("2d"), {
  lineWidth: 34,
  lineCap: "round",
  strokeStyle: getComputedStyle(pad).color,
});
const rows = Array.from({ length: 10 }, (_, digit) => {
  const row = element("chances").appendChild(document.createElement("div"));
  row.innerHTML = `<b>${digit}</b><i></i><span></span>`;
  return row;
});

let segments = []; // Each is [x, y, x, y], on the pad.
const tips = new Map(); // Where each finger or mouse that is down has got to.

export const latest = {
  segments: null,
  pixels: { data: new Float32Array(64), shape: [8, 8] },
  chances: null,
};

// The data set's digits fill the height of their 32 x 32 bitmaps, and two thirds of the width.
// Strokes are scaled before they get ink, so a small drawing reads like a large one.
function fitted() {
  const [[left, width], [top, height]] = [0, 1].map((axis) => {
    const values = segments.flatMap((each) => [each[axis], each[axis + 2]]);
    const least = values.reduce((a, b) => Math.min(a, b));
    return [least, values.reduce((a, b) => Math.max(a, b)) - least];
  });
  const down = 27 / Math.max(height, width / 2, 1);
  const across = Math.min(down, 17 / width);
  const data = Float32Array.from(segments.flat(), (value, at) =>
    at % 2 ? 16 + (value - top - height / 2) * down : 16 + (value - left - width / 2) * across,
  );
  return { data, shape: [segments.length, 4] };
}

function show(chances) {
  const best = chances?.indexOf(Math.max(...chances));
  element("guess").textContent = best ?? "";
  rows.forEach((row, digit) => {
    const share = `${(100 * (chances?.[digit] ?? 0)).toFixed(1)}%`;
    row.className = digit === best ? "best" : "";
    row.style.setProperty("--share", share);
    row.lastChild.textContent = chances ? share : "";
  });
  const image = new ImageData(8, 8);
  latest.pixels.data.forEach((ink, at) => image.data.set([29, 36, 51, 255 * ink], 4 * at));
  element("seen").getContext("2d").putImageData(image, 0, 0);
}

function read() {
  const began = performance.now();
  latest.segments = fitted();
  network.rasterize({ over: [8, 8] }, latest.segments, latest.pixels);
  latest.chances = network.classify(latest.pixels);
  element("status").textContent = `That took ${(performance.now() - began).toFixed(1)} ms.`;
  show(latest.chances);
}

function draw({ pointerId, offsetX, offsetY }) {
  const tip = [offsetX, offsetY].map((offset) => (offset * pad.width) / pad.clientWidth);
  const from = tips.get(pointerId) ?? tip;
  tips.set(pointerId, tip);
  segments.push([...from, ...tip]);
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(tip[0] + 0.01, tip[1]); // Browsers leave out a line of no length.
  pen.stroke();
  read();
}

function clear() {
  segments = [];
  pen.clearRect(0, 0, pad.width, pad.height);
  latest.pixels.data.fill(0);
  element("status").textContent = "Ready.";
  show((latest.chances = null));
}

pad.addEventListener("pointerdown", (event) => {
  if (event.button !== 0) return;
  pad.setPointerCapture(event.pointerId);
  draw(event);
});
pad.addEventListener("pointermove", (event) => tips.has(event.pointerId) && draw(event));
for (const end of ["pointerup", "pointercancel"]) {
  pad.addEventListener(end, (event) => tips.delete(event.pointerId));
}
element("clear").addEventListener("click", clear);
clear();
