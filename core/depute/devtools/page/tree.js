// A method's ops as a tree of modules, with their costs. A module is an item that has `children`.

const data = JSON.parse($("data").textContent);
const profile = data.profile;
const backends = [...new Set(data.methods.flatMap((method) => method.nodes.map((node) => node.backend)))];
const colourOf = (backend) => (backend ? COLOURS[backends.filter(Boolean).indexOf(backend) % COLOURS.length] : "#ec8b23");
const ownCost = (node) => (profile ? node.ms : node.flops);
const membersOf = (item) => item.members || [item];

class Tree {
  constructor(method) {
    this.nodes = method.nodes.map((node) => ({ ...node, ms: 0 }));
    this.inOrder = [...this.nodes].sort((a, b) => a.handle - b.handle);
    this.root = { children: [], members: [], depth: -1, path: "" };
    this.modules = [];
    if (profile) this.addTimes();
    this.group();
    this.link(this.root);
    for (const item of [...this.nodes, ...this.modules]) item.cost = sum(membersOf(item), ownCost);
  }

  // Divides the time of fused ops among their nodes, in proportion to their FLOPs.
  addTimes() {
    profile.ops.forEach((op, i) => {
      const own = profile.nodes[i].map((index) => this.nodes[index]), work = sum(own, (node) => node.flops);
      op.lead = own.find((node) => node.op === op.op && node.module === op.module) || own[0];
      for (const node of own) {
        node.ms += op.mean_ms * (work ? node.flops / work : 1 / own.length);
        node.timed = op;
      }
    });
  }

  // Each module appears once, at its first op, even if other modules' ops come between its own.
  group() {
    const byPath = new Map();
    for (const node of this.inOrder) {
      let parent = this.root;
      for (const name of node.module ? node.module.split(".") : []) {
        const path = parent.path ? `${parent.path}.${name}` : name;
        if (!byPath.has(path)) {
          byPath.set(path, { path, children: [], members: [] });
          parent.children.push(byPath.get(path));
        }
        (parent = byPath.get(path)).members.push(node);
      }
      parent.children.push(node);
    }
  }

  // Sets each child's parent, depth and label. A module with a single child is replaced by it.
  link(parent) {
    parent.children = parent.children.map((child) => {
      while (child.children?.length === 1) child = child.children[0];
      const path = child.children ? child.path : child.module;
      Object.assign(child, { parent, depth: parent.depth + 1, label: path.slice(parent.path ? parent.path.length + 1 : 0) });
      if (child.children) {
        this.modules.push(child);
        this.link(child);
      }
      return child;
    });
  }

  // Returns the modules to unfold at first, for about `most` rows. The costliest ones come first.
  unfoldedToFit(most) {
    const open = new Set([this.root]);
    let count = this.root.children.length;
    for (const module of [...this.modules].sort((a, b) => b.cost - a.cost || a.depth - b.depth)) {
      if (!open.has(module.parent) || count + module.children.length > most) continue;
      open.add(module);
      count += module.children.length;
    }
    return open;
  }
}
