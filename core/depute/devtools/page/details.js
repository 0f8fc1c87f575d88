// The details of the chosen op or module, and the buttons that step through a list of ops.

function moduleFacts(module) {
  return {
    Ops: `${module.members.length}, of which ${module.members.filter((node) => !node.backend).length} fell back`,
    Work: flops(sum(module.members, (node) => node.flops)),
    "Mean time": profile && ms(module.cost),
  };
}

function opFacts(node) {
  const op = node.timed;
  return {
    Module: node.module, Source: node.source, "Runs on": node.backend || "the portable kernels",
    "Fell back": node.reason, Result: node.type, Includes: node.folded.join(", "),
    Work: node.flops && flops(node.flops),
    "Timed as": op?.fused.length && [op.op, ...op.fused].slice(0, 8).map(shortOp).join(" + "),
    Time: op && `mean ${ms(op.mean_ms)}, median ${ms(op.p50_ms)}, p90 ${ms(op.p90_ms)}, p99 ${ms(op.p99_ms)}`,
    Rate: op && `${op.gflops_per_second.toFixed(1)} GFLOP/s, ${op.gigabytes_per_second.toFixed(1)} GB/s at the median`,
  };
}

class Details {
  // `reveal(item)` shows an item in the graph, which then calls `show`.
  constructor(reveal) {
    Object.assign(this, { reveal, list: [], at: -1 });
    $("previous").onclick = () => this.step(-1);
    $("next").onclick = () => this.step(1);
  }

  show(item) {
    this.at = this.list.indexOf(item);
    $("stepper").hidden = this.at < 0 || this.list.length < 2;
    $("step").textContent = `${this.at + 1} of ${this.list.length}`;
    $("chosen").textContent = item.children ? item.path : item.op;
    fillTable("details", Object.entries((item.children ? moduleFacts : opFacts)(item)).filter(([, value]) => value));
  }

  // For a method with no ops.
  showOutputs(outputs) {
    $("stepper").hidden = true;
    $("chosen").textContent = "This method has no ops";
    fillTable("details", outputs.map((output) => ["Returns", output.value ?? output.type]));
  }

  // Goes to the list's first item, or to its next one if it is being followed already.
  follow(list) {
    if (list !== this.list) Object.assign(this, { list, at: -1 });
    if (list.length) this.step(1);
  }

  step(by) {
    this.reveal(this.list[(this.at + by + this.list.length) % this.list.length]);
  }
}
