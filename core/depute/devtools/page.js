// Draws page.html. Names come from models and are untrusted, so they only go into text nodes.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const profile = data.profile;
const ROW = 22, GUTTER = 100, ROWS_AT_FIRST = 40;
const COLOURS = ["#2f7ed8", "#1fa187", "#9a62d6", "#d6549b", "#7f9c28", "#3bb4d4", "#8a6f4d"];
const PORTABLE = "#ec8b23";

const $ = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const shortOp = (op) => op.replace(/^aten(\.|::)/, "").replace(/\.default$/, "");
const ms = (time) => `${time.toFixed(time < 10 ? 3 : 1)} ms`;

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= base && unit + 1 < units.length; unit++) value /= base;
  return `${unit ? value.toFixed(1) : value} ${units[unit]}`;
}
const bytes = (size) => scaled(size, 1024, ["bytes", "KiB", "MiB", "GiB"]);
const flops = (count) => scaled(count, 1000, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);

function make(tag, className, children = [], style = {}) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children) element.append(child);
  Object.assign(element.style, style);
  return element;
}

function fillTable(id, head, rows, onClick) {
  const line = (tag, cells) => make("tr", "", cells.map((cell) => make(tag, "", [cell])));
  $(id).replaceChildren(...(head ? [line("th", head)] : []));
  rows.forEach((cells, index) => {
    const row = $(id).appendChild(line("td", cells));
    if (onClick) Object.assign(row, { className: "link", onclick: () => onClick(index) });
  });
}

const backends = [...new Set(data.methods.flatMap((m) => m.nodes.map((n) => n.backend)))];
const colourOf = (backend) =>
  backend ? COLOURS[backends.filter(Boolean).indexOf(backend) % COLOURS.length] : PORTABLE;
const swatch = (colour) => make("span", "chip", [], { background: colour });

// Returns the segments of a stacked bar, one for each backend, sized by its total `weight`.
function byBackend(members, weight) {
  const totals = new Map();
  for (const n of members) totals.set(n.backend, (totals.get(n.backend) || 0) + weight(n));
  const whole = sum([...totals.values()], (total) => total) || 1;
  return [...totals].map(([backend, total]) =>
    make("span", "", [], { background: colourOf(backend), width: `${(100 * total) / whole}%` }));
}

// ---- The graph: ops in the model's order, in a tree of modules. Only visible rows are drawn.

let method, nodes, root, modules, rows, edges, chosen;
const cost = (node) => (profile ? node.ms : node.flops);

// Groups the ops by module. A module that is called twice appears twice.
function buildTree() {
  root = { children: [], members: [], open: true, depth: -1, path: "" };
  modules = [];
  for (const node of [...nodes].sort((a, b) => a.handle - b.handle)) {
    let parent = root;
    root.members.push(node);
    for (const name of node.module ? node.module.split(".") : []) {
      let last = parent.children.at(-1);
      if (!last?.children || last.name !== name) {
        const path = parent.path ? `${parent.path}.${name}` : name;
        parent.children.push((last = { name, path, children: [], members: [], open: false }));
      }
      (parent = last).members.push(node);
    }
    parent.children.push(node);
  }
  linkChildren(root);
}

// Sets each child's parent, depth and label. A module with a single child is replaced by it.
function linkChildren(parent) {
  parent.children = parent.children.map((child) => {
    while (child.children?.length === 1) child = child.children[0];
    const path = child.children ? child.path : child.module;
    child.label = path.slice(parent.path ? parent.path.length + 1 : 0);
    Object.assign(child, { parent, depth: parent.depth + 1 });
    if (child.children) {
      modules.push(child);
      linkChildren(child);
    }
    return child;
  });
}

function unfoldToFit() {
  let count = root.children.length;
  for (const module of [...modules].sort((a, b) => a.depth - b.depth)) {
    if (!module.parent.open || count + module.children.length > ROWS_AT_FIRST) continue;
    module.open = true;
    count += module.children.length;
  }
}

function layOut() {
  const query = $("search").value.trim().toLowerCase();
  const matches = (n) => `${n.op} ${n.module} ${n.source}`.toLowerCase().includes(query);
  rows = [];
  for (const node of nodes) node.row = -1;
  (function visit(parent) {
    for (const item of parent.children) {
      const members = item.members || [item];
      if (query && !members.some(matches)) continue;
      item.shownOpen = Boolean(item.children) && (item.open || Boolean(query));
      if (!item.shownOpen) for (const node of members) node.row = rows.length;
      rows.push(item);
      if (item.shownOpen) visit(item);
    }
  })(root);
  const pairs = new Map();
  for (const node of nodes) {
    for (const from of node.inputs.map((index) => nodes[index].row)) {
      if (from >= 0 && node.row >= 0 && from !== node.row) pairs.set(`${from} ${node.row}`, [from, node.row]);
    }
  }
  edges = [...pairs.values()];
  // Remove the old rows first, or their height would keep the scroll position from shrinking.
  $("rows").replaceChildren();
  $("rows").style.height = `${rows.length * ROW}px`;
  $("count").textContent = `${query ? `${nodes.filter(matches).length} of ` : ""}${nodes.length} ops`;
  drawGraph();
}

function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

function drawGraph() {
  const first = Math.max(0, Math.floor($("graph").scrollTop / ROW) - 5);
  const end = Math.min(rows.length, first + Math.ceil($("graph").clientHeight / ROW) + 10);
  const drawing = svg("svg", { id: "edges", height: rows.length * ROW });
  const x = GUTTER - 10, y = (row) => (row + 0.5) * ROW;
  const paths = ["", ""];
  for (const [from, to] of edges) {
    if (Math.max(from, to) < first || Math.min(from, to) >= end) continue;
    const bend = x - Math.min(112, 20 * Math.log2(Math.abs(to - from)));
    paths[Number(rows[from] === chosen || rows[to] === chosen)] +=
      `M${x} ${y(from)}C${bend} ${y(from)} ${bend} ${y(to)} ${x} ${y(to)}`;
  }
  drawing.append(svg("path", { d: paths[0], stroke: "#8c97a8", "stroke-opacity": 0.75 }));
  drawing.append(svg("path", { d: paths[1], stroke: "currentColor", "stroke-width": 1.8 }));
  const largest = rows.reduce((most, item) => Math.max(most, item.shownOpen ? 0 : item.cost), 0);
  const shown = rows.slice(first, end).map((item, i) => {
    const members = item.members || [item];
    const weight = (backend) => sum(members, (n) => (n.backend === backend ? cost(n) + 1e-9 : 0));
    const main = backends.reduce((a, b) => (weight(b) > weight(a) ? b : a));
    const dot = { cx: x, cy: y(first + i), r: item.children ? 6 : 4, fill: colourOf(main) };
    if (!item.shownOpen) drawing.append(svg("circle", dot));
    return makeRow(item, members, first + i, item.shownOpen ? 0 : item.cost / (largest || 1));
  });
  $("rows").replaceChildren(drawing, ...shown);
}

function makeRow(item, members, index, share) {
  const isModule = Boolean(item.children);
  const note = isModule ? `${members.length} ops` : `${item.label} ${item.type}`;
  const row = make("div", `row${isModule ? " module" : ""}${item === chosen ? " chosen" : ""}`, [
    make("span", "fold", [isModule ? (item.shownOpen ? "▾" : "▸") : ""]),
    make("span", "chip", byBackend(members, () => 1)),
    make("span", "name", [isModule ? item.label : shortOp(item.op)]),
    make("span", "dim", [note]),
    make("span", "cost", [item.cost ? (profile ? ms : flops)(item.cost) : ""]),
    make("span", "share", [make("span", "", byBackend(members, cost), { display: "flex", width: `${100 * share}%` })]),
  ], { top: `${index * ROW}px`, paddingLeft: `${item.depth * 14}px` });
  row.onclick = () => {
    if (isModule) item.open = !item.open;
    choose(item);
  };
  return row;
}

function choose(item) {
  chosen = item;
  const op = item.timed;
  $("chosen").textContent = item.children ? item.path : item.op;
  const facts = item.children ? {
    Ops: `${item.members.length}, of which ${item.members.filter((n) => !n.backend).length} fell back`,
    Work: flops(sum(item.members, (n) => n.flops)),
    Time: profile && ms(item.cost),
  } : {
    Module: item.module, Source: item.source, "Runs on": item.backend || "the portable kernels",
    "Fell back": item.reason, Result: item.type, Includes: item.folded.join(", "),
    Work: item.flops && flops(item.flops),
    "Timed as": op?.fused.length && [op.op, ...op.fused].slice(0, 8).map(shortOp).join(" + "),
    Time: op && `p50 ${ms(op.p50_ms)}, p90 ${ms(op.p90_ms)}, p99 ${ms(op.p99_ms)}`,
    Rate: op && `${op.gflops_per_second.toFixed(1)} GFLOP/s, ${op.gigabytes_per_second.toFixed(1)} GB/s`,
  };
  fillTable("details", null, Object.entries(facts).filter(([, value]) => value));
  layOut();
}

function reveal(node) {
  if (!node) return;
  $("search").value = "";
  for (let module = node.parent; module; module = module.parent) module.open = true;
  choose(node);
  $("graph").scrollTop = node.row * ROW - $("graph").clientHeight / 2;
  drawGraph();
}

// ---- The timeline and the memory plan. A box's edges are fractions of the canvas's size.

function drawBoxes(canvas, boxes) {
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  for (const box of boxes) {
    const left = Math.max(0, box.left * width), wide = Math.min(width, box.right * width) - left;
    if (wide < 0) continue;
    const top = box.top * height, tall = (box.bottom - box.top) * height;
    pen.fillStyle = box.colour;
    pen.fillRect(left, top, Math.max(wide - 1, 0.5), Math.max(tall - 1, 0.5));
    pen.fillStyle = "#fff";
    if (box.name && pen.measureText(box.name).width < wide - 6) pen.fillText(box.name, left + 3, top + 16);
  }
  const under = ({ offsetX, offsetY }) => boxes.find((b) =>
    b.left * width <= offsetX && offsetX <= b.right * width + 1 &&
    b.top * height <= offsetY && offsetY <= b.bottom * height);
  canvas.onmousemove = (event) => (canvas.title = under(event)?.tip || "");
  canvas.onclick = (event) => reveal(under(event)?.node);
}

let view = [0, profile?.span_ms || 1];

function drawTimeline() {
  const place = (time) => (time - view[0]) / (view[1] - view[0]);
  let backend = "";
  drawBoxes($("timeline"), profile.spans.map(([name, start, end, index, inside]) => {
    const op = profile.ops[index];
    // A delegate call has no op of its own, so it keeps the backend of the events before it.
    if (op) backend = op.backend === "portable" ? op.lead?.backend || "" : op.backend;
    return {
      left: place(start), right: place(end), top: inside ? 0.5 : 0, bottom: inside ? 1 : 0.5,
      colour: colourOf(backend), name: op ? shortOp(op.op) : backend, node: op?.lead,
      tip: `${name}, ${ms(end - start)}\n${op?.module || ""}`,
    };
  }));
  $("window").textContent = `${ms(view[0])} to ${ms(view[1])}`;
}

function zoom(event) {
  event.preventDefault();
  const at = event.offsetX / $("timeline").clientWidth, old = view[1] - view[0];
  const span = Math.min(profile.span_ms, Math.max(1e-4, old * Math.exp(event.deltaY / 400)));
  const start = view[0] + (old - span) * at + (event.deltaX / 1000) * old;
  view[0] = Math.max(0, Math.min(start, profile.span_ms - span));
  view[1] = view[0] + span;
  drawTimeline();
}

function drawMemory() {
  const size = method.memory.reduce((most, [offset, length]) => Math.max(most, offset + length), 0);
  const instructions = method.memory.reduce((most, block) => Math.max(most, block[3] + 1), 1);
  $("arena").textContent = method.described
    ? `${bytes(size)}, besides backends' own. Instructions run across, addresses down.`
    : "The memory plan needs the debug information.";
  drawBoxes($("memory"), method.memory.map(([offset, length, first, last, index]) => {
    const node = nodes[index];
    return {
      left: first / instructions, right: (last + 1) / instructions, top: offset / size, bottom: (offset + length) / size,
      colour: colourOf(node?.backend || ""), node,
      tip: `${bytes(length)} at ${offset}\n${node ? `${node.op} ${node.module}` : ""}`,
    };
  }));
}

// ---- The side panels and the page's controls.

function showFallbacks() {
  const kinds = new Map();
  for (const node of nodes.filter((n) => n.reason)) {
    const key = `${node.op} ${node.reason}`;
    if (!kinds.has(key)) kinds.set(key, []);
    kinds.get(key).push(node);
  }
  const found = [...kinds.values()].sort((a, b) => sum(b, cost) - sum(a, cost));
  const cells = found.map((same) => [shortOp(same[0].op), `${same.length}×`, same[0].reason]);
  if (found.length) fillTable("fallbacks", null, cells, (i) => reveal(found[i][0]));
  else fillTable("fallbacks", null, [[method.described ? "None." : "Reasons need the debug information."]]);
}

function showParts() {
  const parts = Object.entries(data.parts).filter(([, size]) => size);
  const shade = (i) => COLOURS[(i + 2) % COLOURS.length];
  $("parts-bar").append(...parts.map(([, size], i) =>
    make("span", "", [], { flex: size, minWidth: "2px", background: shade(i) })));
  $("parts").append(...parts.map(([name, size], i) => make("span", "", [swatch(shade(i)), `${name} ${bytes(size)}`])));
}

// Divides the time of fused ops among their nodes, in proportion to their FLOPs.
function addTimes() {
  profile.ops.forEach((op, i) => {
    const own = profile.nodes[i].map((index) => nodes[index]), work = sum(own, (n) => n.flops);
    op.lead = own.find((n) => n.op === op.op && n.module === op.module) || own[0];
    for (const node of own) {
      node.ms += op.mean_ms * (work ? node.flops / work : 1 / own.length);
      node.timed = op;
    }
  });
}

function showProfile() {
  for (const id of ["timeline-card", "slowest-card"]) $(id).hidden = false;
  $("load-card").hidden = !Object.keys(profile.load_ms).length;
  const totals = Object.entries(profile.totals_ms.op);
  const cells = totals.map(([op, time]) => [shortOp(op), ms(time), `${((100 * time) / profile.mean_ms).toFixed(1)}%`]);
  const slowest = (name) => profile.ops.filter((op) => op.op === name).reduce((a, b) => (b.mean_ms > a.mean_ms ? b : a));
  fillTable("slowest", null, cells, (i) => reveal(slowest(totals[i][0]).lead));
  fillTable("load", null, Object.entries(profile.load_ms).map(([phase, time]) => [phase, ms(time)]));
  $("timeline").onwheel = zoom;
}

function showMethod(index) {
  method = data.methods[index];
  nodes = method.nodes.map((node) => ({ ...node, ms: 0 }));
  if (profile) addTimes();
  buildTree();
  for (const item of [...nodes, ...modules]) item.cost = sum(item.members || [item], cost);
  unfoldToFit();
  const times = profile ? `, p50 ${ms(profile.p50_ms)} and p90 ${ms(profile.p90_ms)} in ${profile.runs} runs` : "";
  const work = method.described ? flops(sum(nodes, (n) => n.flops)) : "no debug information";
  $("summary").textContent = work + times;
  const total = sum(nodes, cost) || 1;
  $("legend").replaceChildren(...backends.filter((b) => nodes.some((n) => n.backend === b)).map((backend) => {
    const share = (100 * sum(nodes.filter((n) => n.backend === backend), cost)) / total;
    const part = method.described ? ` ${share.toFixed(1)}% of the ${profile ? "time" : "work"}` : "";
    return make("span", "", [swatch(colourOf(backend)), (backend || "portable") + part]);
  }));
  showFallbacks();
  redraw();
  if (nodes.length) choose(nodes.reduce((a, b) => (cost(b) > cost(a) ? b : a)));
}

function redraw() {
  layOut();
  drawMemory();
  if (profile) drawTimeline();
}

function setAllOpen(open) {
  for (const module of modules) module.open = open;
  layOut();
}

document.title = $("title").textContent = data.title;
$("method").append(...data.methods.map((m) => new Option(m.name)));
$("method").onchange = () => showMethod($("method").selectedIndex);
$("unfold").onclick = () => setAllOpen(true);
$("fold").onclick = () => setAllOpen(false);
$("search").oninput = layOut;
$("graph").onscroll = drawGraph;
window.onresize = redraw;
showParts();
if (profile) showProfile();
showMethod(0);
