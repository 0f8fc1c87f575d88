// Connects the panels. The method and the search are kept in the history, for Back and Reload.

const graph = new Graph((item) => details.show(item));
const details = new Details(reveal);
const memory = new Memory(reveal);
const follow = (items) => details.follow(items);
let timeline;

// Where the graph is under the other panels, `scrolls` also brings it into view.
function reveal(item, scrolls = true) {
  graph.reveal(item);
  if (scrolls && getComputedStyle($("graph-card")).position === "static") $("graph-card").scrollIntoView({ block: "nearest" });
  remember();
}

function remember() {
  history.replaceState({ method: $("method").selectedIndex, search: $("search").value }, "");
}

function showMethod(index) {
  const method = data.methods[index], tree = new Tree(method);
  $("method").selectedIndex = index;
  graph.show(tree);
  memory.show(method, tree);
  showSummary(method, tree);
  showSignature(method);
  showChecks(method);
  showFallbacks(method, tree, follow);
  showLayers(method, tree, follow);
  if (tree.nodes.length) graph.choose(tree.nodes.reduce((a, b) => (b.cost > a.cost ? b : a)));
  else details.showOutputs(method.outputs);
}

document.title = $("title").textContent = data.title;
$("method").append(...data.methods.map((method) => new Option(method.name)));
showFile();
showMethod(data.methods[history.state?.method] ? history.state.method : 0);
graph.search(history.state?.search ?? "");
if (profile) {
  showTimes(follow);
  (timeline = new Timeline(reveal)).draw();
}
$("method").onchange = () => (showMethod($("method").selectedIndex), remember());
$("search").oninput = () => (graph.search($("search").value), remember());
window.onresize = () => (graph.draw(), memory.boxes.draw(), timeline?.draw());
