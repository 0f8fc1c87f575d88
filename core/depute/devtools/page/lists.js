// The side panels that are tables. `follow(items)` steps through some items of the graph.

function showSignature(method) {
  const rows = (side, values) => values.map((value, i) => [`${side} ${i}`, value.name, value.type]);
  fillTable("signature", [...rows("input", method.inputs), ...rows("output", method.outputs)]);
}

function showChecks(method) {
  fillTable("checks", method.checks);
}

function showFallbacks(method, tree, follow) {
  const kinds = new Map();
  for (const node of tree.inOrder.filter((node) => node.reason)) {
    const key = `${node.op} ${node.reason}`;
    if (!kinds.has(key)) kinds.set(key, []);
    kinds.get(key).push(node);
  }
  const found = [...kinds.values()].sort((a, b) => sum(b, ownCost) - sum(a, ownCost));
  const cells = found.map((same) => [shortOp(same[0].op), figure(`${same.length}×`), same[0].reason]);
  if (found.length) fillTable("fallbacks", cells, (i) => follow(found[i]));
  else fillTable("fallbacks", [[method.described ? "None." : "Reasons need the debug information."]]);
}

function showLayers(method, tree, follow) {
  $("layers-card").hidden = !method.layers.length;
  const cells = method.layers.map(([module, snr, note]) => [module || "(the model)", figure(snr), note]);
  const opsOf = (module) => tree.inOrder.filter((node) => node.module === module).sort((a, b) => b.flops - a.flops);
  fillTable("layers", cells, (i) => follow(opsOf(method.layers[i][0])));
}

function showTimes(follow) {
  const totals = Object.entries(profile.totals_ms.op);
  const share = (time) => `${((100 * time) / profile.mean_ms).toFixed(1)}%`;
  const slowestFirst = totals.map(([name]) =>
    profile.ops.filter((op) => op.op === name && op.lead).sort((a, b) => b.mean_ms - a.mean_ms).map((op) => op.lead));
  fillTable("slowest", totals.map(([op, time]) => [shortOp(op), figure(ms(time)), figure(share(time))]), (i) => follow(slowestFirst[i]));
  fillTable("load", Object.entries(profile.load_ms).map(([phase, time]) => [phase, figure(ms(time))]));
  $("slowest-card").hidden = false;
  $("load-card").hidden = !Object.keys(profile.load_ms).length;
}

function showSummary(method, tree) {
  const work = method.described ? `${flops(sum(tree.nodes, (node) => node.flops))} at the largest sizes` : "no debug information";
  const times = profile ? `. Of ${profile.runs} runs, the median took ${ms(profile.p50_ms)} and the mean ${ms(profile.mean_ms)}. The graph has means.` : "";
  $("summary").textContent = (tree.nodes.length ? work : "no ops") + times;
  const total = sum(tree.nodes, ownCost) || 1;
  $("legend").replaceChildren(...backends.flatMap((backend) => {
    const own = tree.nodes.filter((node) => node.backend === backend);
    const part = method.described ? ` ${((100 * sum(own, ownCost)) / total).toFixed(1)}% of the ${profile ? "time" : "work"}` : "";
    return own.length ? [make("span", "", [swatch(colourOf(backend)), (backend || "portable") + part])] : [];
  }));
}
