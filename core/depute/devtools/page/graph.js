// The graph's panel: a tree that can be folded, searched and walked. Only rows in view are drawn.

const ROW = 22, ROWS_AT_FIRST = 40;

// Returns the segments of a stacked bar, one for each backend, sized by its total `weight`.
function byBackend(members, weight) {
  const totals = new Map();
  for (const node of members) totals.set(node.backend, (totals.get(node.backend) || 0) + weight(node));
  const whole = sum([...totals.values()], (total) => total) || 1;
  return [...totals].map(([backend, total]) =>
    make("span", "", [], { background: colourOf(backend), width: `${(100 * total) / whole}%` }));
}

class Graph {
  // `onChoose(item)` is called for each newly chosen row.
  constructor(onChoose) {
    this.onChoose = onChoose;
    const page = () => Math.floor($("graph").clientHeight / ROW);
    const toggle = () => this.chosen?.children && this.setOpen([this.chosen], !this.open.has(this.chosen));
    onKeys($("graph"), {
      ArrowDown: () => this.move(1), ArrowUp: () => this.move(-1),
      PageDown: () => this.move(page()), PageUp: () => this.move(-page()),
      Home: () => this.move(-Infinity), End: () => this.move(Infinity),
      ArrowRight: () => (this.open.has(this.chosen) ? this.move(1) : toggle()),
      ArrowLeft: () => (this.open.has(this.chosen) ? toggle() : this.chosen?.depth > 0 && this.goTo(this.chosen.parent)),
      Enter: toggle, " ": toggle,
    });
    $("graph").onscroll = () => this.draw();
    $("unfold").onclick = () => this.setOpen(this.tree.modules, true);
    $("fold").onclick = () => this.setOpen(this.tree.modules, false);
  }

  show(tree) {
    Object.assign(this, { tree, open: tree.unfoldedToFit(ROWS_AT_FIRST), query: "", beforeSearch: null, chosen: null });
    $("search").value = "";
    $("graph").scrollTop = 0;
    this.layOut();
  }

  matches(node) {
    const text = [node.op, node.module, node.source, node.backend || "portable", node.reason].join(" ");
    return text.toLowerCase().includes(this.query);
  }

  // A search has folds of its own. Clearing it brings back the earlier folds and place.
  search(text) {
    if ($("search").value !== text) $("search").value = text;
    this.query = text.trim().toLowerCase();
    const before = this.beforeSearch || { open: this.open, top: $("graph").scrollTop };
    this.beforeSearch = this.query ? before : null;
    this.open = this.query ? new Set(this.tree.modules) : before.open;
    this.layOut();
    $("graph").scrollTop = this.query ? 0 : before.top;
    this.draw();
  }

  setOpen(modules, isOpen) {
    for (const module of modules) isOpen ? this.open.add(module) : this.open.delete(module);
    this.layOut();
  }

  choose(item) {
    this.chosen = item;
    this.onChoose(item);
    this.draw();
  }

  // The chosen item's row, or that of the folded module that holds it.
  get cursor() {
    let item = this.chosen;
    while (item && !this.rows.includes(item)) item = item.parent;
    return this.rows.indexOf(item);
  }

  move(by) {
    if (this.rows.length) this.goTo(this.rows[clamp(this.cursor + by, 0, this.rows.length - 1)]);
  }

  // Chooses an item that has a row, and scrolls as little as shows that row.
  goTo(item) {
    const top = this.rows.indexOf(item) * ROW, view = $("graph");
    view.scrollTop = clamp(view.scrollTop, top + ROW - view.clientHeight, top);
    this.choose(item);
  }

  // Chooses any item, and unfolds whatever hides it.
  reveal(item) {
    if (!membersOf(item).some((node) => this.matches(node))) this.search("");
    for (let module = item.parent; module; module = module.parent) this.open.add(module);
    this.layOut();
    $("graph").scrollTop = this.rows.indexOf(item) * ROW - $("graph").clientHeight / 2;
    this.choose(item);
  }

  layOut() {
    const { nodes, root } = this.tree, rowOf = new Map(), found = new Set(nodes.filter((node) => this.matches(node)));
    this.rows = [];
    const visit = (item) => {
      const members = membersOf(item).filter((node) => found.has(node));
      if (!members.length) return;
      if (!this.open.has(item)) for (const node of members) rowOf.set(node, this.rows.length);
      this.rows.push(item);
      if (this.open.has(item)) item.children.forEach(visit);
    };
    root.children.forEach(visit);
    const edges = new Map();
    for (const [node, to] of rowOf) {
      for (const from of node.inputs.map((index) => rowOf.get(nodes[index]))) {
        if (from !== undefined && from !== to) edges.set(`${from} ${to}`, [from, to]);
      }
    }
    this.edges = [...edges.values()];
    // Remove the old rows first, or their height would keep the scroll position from shrinking.
    $("rows").replaceChildren();
    $("rows").style.height = `${this.rows.length * ROW}px`;
    $("count").textContent = `${this.query ? `${found.size} of ` : ""}${nodes.length} ops`;
    this.draw();
  }

  draw() {
    const { rows, cursor } = this, view = $("graph");
    const first = Math.max(0, Math.floor(view.scrollTop / ROW) - 5);
    const end = Math.min(rows.length, first + Math.ceil(view.clientHeight / ROW) + 10);
    const closedCost = (item) => (this.open.has(item) ? 0 : item.cost);
    const largest = rows.reduce((most, item) => Math.max(most, closedCost(item)), 0) || 1;
    const shown = rows.slice(first, end).map((item, i) => this.makeRow(item, first + i, first + i === cursor, closedCost(item) / largest));
    $("rows").replaceChildren(this.makeArcs(first, end, cursor), ...shown);
    view.setAttribute("aria-activedescendant", first <= cursor && cursor < end ? `row-${cursor}` : "");
  }

  makeArcs(first, end, cursor) {
    const drawing = svg("svg", { id: "edges", height: this.rows.length * ROW, "aria-hidden": true });
    const gutter = parseFloat(getComputedStyle(document.body).getPropertyValue("--gutter"));
    const x = gutter - 10, y = (row) => (row + 0.5) * ROW, paths = ["", ""];
    for (const [from, to] of this.edges) {
      if (Math.max(from, to) < first || Math.min(from, to) >= end) continue;
      const bend = x - x * Math.min(1.25, 0.22 * Math.log2(Math.abs(to - from)));
      paths[Number(from === cursor || to === cursor)] += `M${x} ${y(from)}C${bend} ${y(from)} ${bend} ${y(to)} ${x} ${y(to)}`;
    }
    drawing.append(svg("path", { d: paths[0], stroke: "#8c97a8", "stroke-opacity": 0.75 }));
    drawing.append(svg("path", { d: paths[1], stroke: "currentColor", "stroke-width": 1.8 }));
    this.rows.slice(first, end).forEach((item, i) => {
      const weight = (backend) => sum(membersOf(item), (node) => (node.backend === backend ? node.cost + 1e-9 : 0));
      const main = backends.reduce((a, b) => (weight(b) > weight(a) ? b : a));
      const dot = { cx: x, cy: y(first + i), r: item.children ? 6 : 4, fill: colourOf(main) };
      if (!this.open.has(item)) drawing.append(svg("circle", dot));
    });
    return drawing;
  }

  makeRow(item, index, isChosen, share) {
    const members = membersOf(item), isModule = Boolean(item.children), isOpen = this.open.has(item);
    const row = make("div", `row${isModule ? " module" : ""}${isChosen ? " chosen" : ""}`, [
      make("span", "fold", [isModule ? (isOpen ? "▾" : "▸") : ""]),
      make("span", "chip", byBackend(members, () => 1)),
      make("span", "name", [isModule ? item.label : shortOp(item.op)]),
      make("span", "dim", [isModule ? `${members.length} ops` : `${item.label} ${item.type}`]),
      make("span", "cost", [item.cost ? (profile ? ms : flops)(item.cost) : ""]),
      make("span", "share", [make("span", "", byBackend(members, ownCost), { display: "flex", width: `${100 * share}%` })]),
    ], { top: `${index * ROW}px`, paddingLeft: `calc(${item.depth} * var(--indent))` });
    row.onclick = () => {
      this.choose(item);
      if (isModule) this.setOpen([item], !isOpen);
    };
    const expanded = isModule ? { "aria-expanded": isOpen } : {};
    return withAttributes(row, { id: `row-${index}`, role: "treeitem", "aria-level": item.depth + 1, "aria-selected": isChosen, ...expanded });
  }
}
