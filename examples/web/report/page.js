import { load } from "./epidemic.js";

const DAYS = 360;
const RUNS = 42; // The last has no plan. The others span the doubt about R0.
const [CENTRAL, UNCHECKED] = [20, 41];
const [COLUMNS, ROWS, LAST_START, DEEPEST_CUT] = [151, 46, 150, 90];
const SHADES = [
  [18, 50, 74],
  [34, 105, 125],
  [80, 160, 150],
  [168, 208, 170],
  [238, 232, 196],
  [247, 226, 208],
];

const element = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const percent = (share, places = 1) => `${(100 * share).toFixed(places)}%`;
const sliders = [...document.querySelectorAll("input")];

const model = await load();
const infectious = model.alloc(Float32Array, [DAYS, RUNS]);
const everInfected = model.alloc(Float32Array, RUNS);
const highest = model.alloc(Float32Array, [ROWS, COLUMNS]);
const starts = Float32Array.from({ length: COLUMNS }, (_, at) => (LAST_START * at) / (COLUMNS - 1));
const cuts = Float32Array.from({ length: ROWS }, (_, at) => (DEEPEST_CUT * at) / (ROWS - 1) / 100);

export const results = { infectious, everInfected, highest };

function simulate({ r0, doubt, infectious: days, start, length, cut }) {
  const r0s = Float32Array.from({ length: RUNS }, (_, run) =>
    run === UNCHECKED ? r0 : r0 * (1 + (doubt / 100) * (run / CENTRAL - 1)),
  );
  const ownCuts = new Float32Array(RUNS).fill(cut / 100, 0, UNCHECKED);
  model.curves({ over: RUNS }, r0s, ownCuts, days, start, length, infectious, everInfected);
  model.peaks({ over: [ROWS, COLUMNS] }, r0, days, length, starts, cuts, highest);
}

const curve = (run) => infectious.data.filter((_, at) => at % RUNS === run);

// A canvas with axes. `x` and `y` turn data into its coordinates.
function plot(canvas, { xMost, xStep, xName, yMost, yStep, margin = 12 }) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [left, right, top, bottom] = [40, width - margin, 10, height - 38];
  const x = (value) => left + ((right - left) * value) / xMost;
  const y = (value) => bottom - ((bottom - top) * value) / yMost;
  pen.font = `12px ${getComputedStyle(canvas).fontFamily}`;
  Object.assign(pen, { textAlign: "right", textBaseline: "middle", lineJoin: "round" });
  for (let value = 0; value <= yMost; value += yStep) {
    pen.fillStyle = colour("rule");
    pen.fillRect(left, y(value) - 0.5, right - left, 1);
    pen.fillStyle = colour("faint");
    pen.fillText(`${value}%`, left - 8, y(value));
  }
  pen.textAlign = "center";
  for (let value = 0; value <= xMost; value += xStep) pen.fillText(value, x(value), bottom + 14);
  pen.fillText(xName, (left + right) / 2, bottom + 31);
  return { pen, x, y, left, right, top, bottom };
}

function drawCurves({ start, length }) {
  const most = 100 * infectious.data.reduce((a, b) => Math.max(a, b));
  const yStep = [1, 2, 5, 10].find((step) => most <= 5 * step) ?? 20;
  const axes = {
    xMost: DAYS,
    xStep: 60,
    xName: "day",
    yMost: Math.ceil(most / yStep) * yStep,
    yStep,
  };
  const { pen, x, y, top, bottom } = plot(element("curves"), axes);
  Object.assign(pen, { fillStyle: colour("second"), globalAlpha: 0.1 });
  pen.fillRect(x(start), top, x(start + length) - x(start), bottom - top);
  pen.globalAlpha = 1;
  if (x(length) - x(0) > 90) pen.fillText("fewer contacts", x(start + length / 2), top + 12);
  const line = (run, style, dash = []) => {
    Object.assign(pen, style).setLineDash(dash);
    pen.beginPath();
    curve(run).forEach((share, day) => pen.lineTo(x(day + 1), y(100 * share)));
    pen.stroke();
  };
  const strokeStyle = colour("accent");
  for (let run = 0; run < UNCHECKED; run++) line(run, { strokeStyle, globalAlpha: 0.13 });
  line(UNCHECKED, { strokeStyle: colour("faint"), globalAlpha: 1, lineWidth: 1.5 }, [5, 4]);
  line(CENTRAL, { strokeStyle, lineWidth: 2.5 });
}

function shade(fraction) {
  const position = fraction * (SHADES.length - 1);
  const below = Math.min(Math.floor(position), SHADES.length - 2);
  return SHADES[below].map((low, k) => low + (SHADES[below + 1][k] - low) * (position - below));
}

let mapAxes;

function drawMap({ start, cut }) {
  const axes = {
    xMost: LAST_START,
    xStep: 30,
    xName: "starting day",
    yMost: DEEPEST_CUT,
    yStep: 30,
  };
  mapAxes = plot(element("map"), { ...axes, margin: 72 });
  const { pen, x, y, left, right, top, bottom } = mapAxes;
  const peaks = highest.data;
  const [least, most] = [Math.min(...peaks), Math.max(...peaks)];
  const image = new ImageData(COLUMNS, ROWS);
  peaks.forEach((peak, at) => {
    const pixel = (ROWS - 1 - Math.floor(at / COLUMNS)) * COLUMNS + (at % COLUMNS);
    image.data.set([...shade((peak - least) / (most - least || 1)), 255], 4 * pixel);
  });
  const small = new OffscreenCanvas(COLUMNS, ROWS);
  small.getContext("2d").putImageData(image, 0, 0);
  pen.drawImage(small, 0.5, 0.5, COLUMNS - 1, ROWS - 1, left, top, right - left, bottom - top);
  pen.textAlign = "left";
  pen.fillText(percent(most), right + 31, top + 5);
  pen.fillText(percent(least), right + 31, bottom - 5);
  const legend = pen.createLinearGradient(0, bottom, 0, top);
  SHADES.forEach((each, at) => legend.addColorStop(at / (SHADES.length - 1), `rgb(${each})`));
  pen.fillStyle = legend;
  pen.fillRect(right + 15, top, 10, bottom - top);
  pen.beginPath();
  pen.arc(x(start), y(cut), 7, 0, 2 * Math.PI);
  Object.assign(pen, { strokeStyle: colour("ink"), lineWidth: 5 }).stroke();
  Object.assign(pen, { strokeStyle: "white", lineWidth: 3 }).stroke();
}

function showFigures() {
  const [planned, unchecked] = [CENTRAL, UNCHECKED].map((run) => {
    const shares = curve(run);
    const peak = Math.max(...shares);
    return {
      peak: percent(peak),
      day: shares.indexOf(peak) + 1,
      total: percent(everInfected.data[run]),
    };
  });
  for (const id of Object.keys(planned)) {
    element(id).firstChild.textContent = planned[id];
    element(id).lastChild.textContent = `${unchecked[id]} with no plan`;
  }
}

function update() {
  for (const { previousElementSibling: output, value, dataset } of sliders) {
    output.textContent = value + (dataset.unit ?? "");
  }
  const settings = Object.fromEntries(sliders.map((each) => [each.id, each.valueAsNumber]));
  const began = performance.now();
  simulate(settings);
  const took = (performance.now() - began).toFixed(0);
  const count = (RUNS + ROWS * COLUMNS).toLocaleString("en");
  element("status").textContent = `Your browser just ran ${count} epidemics in ${took} ms.`;
  showFigures();
  drawCurves(settings);
  drawMap(settings);
}

function pickPlan({ buttons, offsetX, offsetY }) {
  if (buttons !== 1) return;
  const { left, right, top, bottom } = mapAxes;
  element("start").value = (LAST_START * (offsetX - left)) / (right - left);
  element("cut").value = (DEEPEST_CUT * (bottom - offsetY)) / (bottom - top);
  update();
}

document.querySelector("form").addEventListener("input", update);
element("map").addEventListener("pointerdown", pickPlan);
element("map").addEventListener("pointermove", pickPlan);
addEventListener("resize", update);
update();
