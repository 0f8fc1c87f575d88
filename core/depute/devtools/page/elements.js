// Builds elements. Names come from models and are untrusted, so they only ever go into text nodes.

const $ = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const shortOp = (op) => op.replace(/^aten(\.|::)/, "").replace(/\.default$/, "");
const ms = (time) => `${time.toFixed(time < 10 ? 3 : 1)} ms`;
const COLOURS = ["#2f7ed8", "#1fa187", "#9a62d6", "#d6549b", "#7f9c28", "#3bb4d4", "#8a6f4d", "#626d7d"];

function flops(count) {
  const units = ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"];
  let unit = 0;
  for (; count >= 1000 && unit + 1 < units.length; unit++) count /= 1000;
  return `${unit ? count.toFixed(1) : count} ${units[unit]}`;
}

function make(tag, className, children = [], style = {}) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children) element.append(child);
  Object.assign(element.style, style);
  return element;
}

function withAttributes(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

const svg = (tag, attributes) => withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
const swatch = (colour) => make("span", "chip", [], { background: colour });
const figure = (text) => make("span", "figure", [text]);

// With `follow`, each row is a link: its first cell is a button, and a click calls `follow(index)`.
function fillTable(id, rows, follow) {
  $(id).replaceChildren();
  rows.forEach(([first, ...rest], index) => {
    const cells = [follow ? make("button", "", [first]) : first, ...rest];
    const row = $(id).appendChild(make("tr", follow ? "link" : "", cells.map((cell) => make("td", "", [cell]))));
    if (follow) row.onclick = () => follow(index);
  });
}

// Fills an element with a stacked bar and its legend. Each part has a `name`, `bytes` and `text`.
function fillStack(id, parts) {
  const colour = (i) => COLOURS[(i + 2) % COLOURS.length];
  const bar = parts.map(({ bytes }, i) => make("span", "", [], { flex: bytes, minWidth: "2px", background: colour(i) }));
  const legend = parts.map(({ name, bytes, text }, i) =>
    withAttributes(make("span", "part", [swatch(colour(i)), `${name} `, figure(text)]), { title: `${bytes} bytes` }));
  $(id).replaceChildren(make("div", "stack", bar), make("div", "bar", legend));
}

// Runs the action for a key, and keeps the browser from also acting on it.
function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    actions[event.key](event);
  });
}
