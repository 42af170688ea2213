// Making elements. A string among the children becomes a text node, and is never parsed.

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const caption = (title, ...rest) => html("figcaption", {}, html("b", {}, title), " ", ...rest);
const keys = () => ["clean", "changed"].map((name) => html("span", { class: `key ${name}` }, name));

const indices = (length) => Array.from({ length }, (_, k) => k);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const smallest = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);

function exactly(number) {
  const plain = number === 0 || (Math.abs(number) >= 1e-4 && Math.abs(number) < 1e7);
  return (plain ? String(number) : number.toExponential()).replaceAll("-", "−");
}

const short = (number) => (number === null ? "overflow" : exactly(Number(number.toPrecision(3))));
const commas = (number) => number.toLocaleString("en-GB");

function duration(seconds) {
  if (seconds < 1) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

/** A chart of `count` columns of values from `low` to `high`. `draw` gets their positions. */
function plot({ count, low, high, height, label, name = String }, draw) {
  const [width, left, top, bottom] = [440, 62, 8, height - 20];
  const column = (width - left) / count;
  const x = (k) => left + (k + 0.5) * column;
  const y = (value) => bottom - ((value - low) / (high - low || 1)) * (bottom - top);
  const clearOfTheEnds = y(0) > top + 14 && y(0) < bottom - 14;
  const levels = [...new Set([low, high, ...(clearOfTheEnds ? [0] : [])])].flatMap((level) => [
    svg("line", { class: "rule", x1: left, x2: width, y1: y(level), y2: y(level) }),
    svg("text", { x: left - 6, y: y(level) + 4, "text-anchor": "end" }, short(level)),
  ]);
  const stride = Math.ceil(count / (count > 100 ? 8 : 14));
  const names = indices(count)
    .filter((k) => k % stride === 0)
    .map((k) => svg("text", { x: x(k), y: height - 4, "text-anchor": "middle" }, name(k)));
  const attributes = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return svg("svg", attributes, levels, names, draw(x, y, column));
}

/** One path with a bar from zero to each value, `width` wide and `shift` to the right. */
function bars(values, x, y, width, shift, kind) {
  const bar = (value, k) => `M${x(k) + shift - width / 2},${y(0)}V${y(value)}h${width}V${y(0)}z`;
  return svg("path", { class: `bars ${kind}`, d: values.map((v, k) => bar(v ?? 0, k)).join("") });
}

/** A line through the values that are known, or a dot for just one. */
function line(values, x, y, kind) {
  const points = values.flatMap((value, k) => (value === null ? [] : [`${x(k)},${y(value)}`]));
  const d = points.length ? `M${points.join("L")}h0` : "";
  return svg("path", { class: `line ${kind} ${points.length === 1 ? "dot" : ""}`, d });
}

/** What each column reads, for a pointer that rests on it. */
function tips(count, x, room, height, reading) {
  const area = (k) => ({ class: "tip", x: x(k) - room / 2, y: 0, width: room, height });
  return indices(count).map((k) => svg("rect", area(k), svg("title", {}, reading(k))));
}

/** The clean and the changed values, as two lines. */
function twoLines(label, remark, series, height, name = String) {
  const known = series.flat().filter((value) => value !== null);
  const [low, high] = known.length ? [smallest(known), largest(known)] : [0, 0];
  const chart = plot({ count: series[0].length, low, high, height, label, name }, (x, y) =>
    series.map((values, k) => line(values, x, y, k ? "changed" : "clean")),
  );
  return [caption(label, remark, keys()), chart];
}
