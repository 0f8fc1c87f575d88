// The memory plan and the file's parts. Python has worded their sizes, as `depute inspect` does.

function showFile() {
  $("size").textContent = data.size;
  fillStack("parts", data.parts);
}

class Memory {
  constructor(reveal) {
    this.boxes = new Boxes($("memory"), (block, isFinal) => block.node && reveal(block.node, isFinal));
  }

  show(method, tree) {
    $("planned").textContent = `${method.planned}, besides backends' own`;
    fillStack("memory-parts", method.planned_parts);
    const size = method.memory.reduce((most, [offset, length]) => Math.max(most, offset + length), 0);
    const instructions = method.memory.reduce((most, block) => Math.max(most, block[3] + 1), 1);
    const note = size ? "This method's tensors. Instructions run across, and addresses down." : "";
    $("memory-note").textContent = method.described ? note : "Drawing the tensors needs the debug information.";
    $("memory").hidden = !size;
    this.boxes.chosen = -1;
    this.boxes.draw(method.memory.map(([offset, length, first, last, index]) => {
      const node = tree.nodes[index];
      return {
        left: first / instructions, right: (last + 1) / instructions, top: offset / size, bottom: (offset + length) / size,
        colour: colourOf(node?.backend || ""), node,
        tip: `${length.toLocaleString("en")} bytes\n${node ? `${node.op} ${node.module}` : ""}`,
      };
    }).sort((a, b) => a.left - b.left));
  }
}
