// The events of the median run. The upper row has the runtime's calls, and the lower one the events
// that backends report within them.

class Timeline {
  constructor(reveal) {
    const canvas = $("timeline"), whole = profile.span_ms || 1;
    Object.assign(this, { whole, start: 0, span: whole, events: this.findEvents() });
    this.boxes = new Boxes(canvas, (event, isFinal) => {
      $("event").textContent = event.tip.replace("\n", ", in ");
      this.setView(clamp(this.start, event.end - this.span, event.start), this.span);
      if (event.node) reveal(event.node, isFinal);
    });
    const zoomIn = () => this.zoom(0.5), zoomOut = () => this.zoom(2), reset = () => this.setView(0, whole);
    const pan = (share) => () => this.setView(this.start + share * this.span, this.span);
    onKeys(canvas, { "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: reset, PageUp: pan(-0.5), PageDown: pan(0.5) });
    const buttons = { "zoom-in": zoomIn, "zoom-out": zoomOut, "pan-left": pan(-0.5), "pan-right": pan(0.5), "zoom-reset": reset };
    for (const [id, action] of Object.entries(buttons)) $(id).onclick = action;
    // A plain turn of the wheel is left to scroll the page. A pinch arrives with Ctrl.
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.zoom(Math.exp(event.deltaY / 300), event.offsetX / canvas.clientWidth);
    };
    this.panByDragging(canvas);
    $("timeline-card").hidden = false;
  }

  findEvents() {
    let backend = "";
    return profile.spans.map(([name, start, end, index, inside]) => {
      const op = profile.ops[index];
      // A delegate call has no op of its own, so it keeps the backend of the events before it.
      if (op) backend = op.backend === "portable" ? op.lead?.backend || "" : op.backend;
      return {
        start, end, top: inside ? 0.5 : 0, bottom: inside ? 1 : 0.5, colour: colourOf(backend),
        name: op ? shortOp(op.op) : backend, node: op?.lead,
        tip: `${ms(end - start)} from ${ms(start)}: ${name}${op?.module ? `\n${op.module}` : ""}`,
      };
    }).sort((a, b) => a.start - b.start);
  }

  panByDragging(canvas) {
    let from = null, hasMoved = false;
    canvas.onpointerdown = (event) => {
      from = { x: event.clientX, start: this.start };
      hasMoved = false;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      hasMoved ||= from !== null && Math.abs(event.clientX - from.x) > 3;
      if (from && hasMoved) this.setView(from.start + ((from.x - event.clientX) / canvas.clientWidth) * this.span, this.span);
    };
    canvas.onlostpointercapture = () => (from = null);
    // The end of a drag is not a click on an event.
    canvas.addEventListener("click", (event) => hasMoved && event.stopImmediatePropagation(), true);
  }

  // Keeps the time at the fraction `at` of the width in place: by default, the chosen event's.
  zoom(factor, at) {
    const chosen = this.boxes.boxes[this.boxes.chosen];
    at ??= chosen ? clamp((chosen.left + chosen.right) / 2, 0, 1) : 0.5;
    const span = clamp(this.span * factor, 1e-4, this.whole);
    this.setView(this.start + (this.span - span) * at, span);
  }

  setView(start, span) {
    Object.assign(this, { start: clamp(start, 0, this.whole - span), span });
    this.draw();
  }

  draw() {
    const place = (time) => (time - this.start) / this.span;
    this.boxes.draw(this.events.map((event) => ({ ...event, left: place(event.start), right: place(event.end) })));
    $("window").textContent = `${ms(this.start)} to ${ms(this.start + this.span)}`;
  }
}
