// A canvas of boxes, of which one can be chosen by pointer or by the arrow keys. A box has `left`,
// `right`, `top` and `bottom` as fractions of the canvas, a `colour`, a `tip` and perhaps a `name`.

class Boxes {
  constructor(canvas, onChoose) {
    Object.assign(this, { canvas, onChoose, boxes: [], chosen: -1 });
    canvas.onmousemove = (event) => (canvas.title = this.boxes[this.under(event)]?.tip || "");
    canvas.onclick = (event) => this.choose(this.under(event), true);
    const move = (by) => () => this.choose(clamp(this.chosen + by, 0, this.boxes.length - 1), false);
    onKeys(canvas, { ArrowRight: move(1), ArrowLeft: move(-1), Enter: () => this.choose(this.chosen, true) });
  }

  under({ offsetX, offsetY }) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    return this.boxes.findIndex((box) =>
      box.left * width <= offsetX && offsetX <= box.right * width + 1 &&
      box.top * height <= offsetY && offsetY <= box.bottom * height);
  }

  // `isFinal` is false while the user is only walking through the boxes.
  choose(index, isFinal) {
    if (!this.boxes[index]) return;
    this.chosen = index;
    this.onChoose(this.boxes[index], isFinal);
    this.draw();
  }

  draw(boxes = this.boxes) {
    const { canvas } = this, { clientWidth: width, clientHeight: height } = canvas;
    this.boxes = boxes;
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11px system-ui, sans-serif";
    const place = (box) => {
      const left = Math.max(0, box.left * width);
      return [left, box.top * height, Math.min(width, box.right * width) - left, (box.bottom - box.top) * height];
    };
    for (const box of boxes) {
      const [left, top, wide, tall] = place(box);
      if (wide < 0) continue;
      pen.fillStyle = box.colour;
      pen.fillRect(left, top, Math.max(wide - 1, 0.5), Math.max(tall - 1, 0.5));
      pen.fillStyle = "#fff";
      if (box.name && pen.measureText(box.name).width < wide - 6) pen.fillText(box.name, left + 3, top + 16);
    }
    const [left, top, wide, tall] = boxes[this.chosen] ? place(boxes[this.chosen]) : [0, 0, -1, 0];
    Object.assign(pen, { strokeStyle: getComputedStyle(canvas).color, lineWidth: 2 });
    if (wide >= 0) pen.strokeRect(left, top + 1, Math.max(wide - 1, 1), Math.max(tall - 2, 1));
  }
}
