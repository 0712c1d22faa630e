// Time windows on a plot, which are added, moved and resized by dragging. A window is [start, end].

const EDGE_PIXELS = 5;
const MIN_DRAG_PIXELS = 3;

export class WindowEditor {
  // `onChange` is called whenever the windows need redrawing.
  constructor(plot, onChange) {
    Object.assign(this, { plot, onChange, windows: [], undoStack: [], selectedIndex: null });
    const { container } = plot;
    container.addEventListener("pointerdown", (event) => this.startDrag(event), true);
    container.addEventListener("pointermove", (event) => this.handleMove(event), true);
    for (const name of ["pointerup", "pointercancel"]) container.addEventListener(name, () => this.endDrag(), true);
  }

  loadWindows(windows) {
    this.undoStack = [];
    this.setState(structuredClone(windows));
  }

  setState(windows, selectedIndex = null) {
    Object.assign(this, { windows, selectedIndex });
    this.onChange();
  }

  // Like setState, but undoable.
  applyEdit(windows, selectedIndex = null) {
    this.undoStack.push(this.windows);
    this.setState(structuredClone(windows), selectedIndex);
  }

  undoEdit() {
    if (this.undoStack.length) this.setState(this.undoStack.pop());
  }

  // The index of the window under the pointer, and the edges that a drag would move. A narrow window is resized from outside.
  hitTest(event) {
    for (const [index, bounds] of this.windows.entries()) {
      const [left, right] = bounds.map((time) => event.x - this.plot.toPixel("x", time));
      const innerMargin = Math.min(EDGE_PIXELS, (left - right) / 4);
      if (left >= -EDGE_PIXELS && right <= EDGE_PIXELS) return { index, edges: left < innerMargin ? [0] : right > -innerMargin ? [1] : [0, 1] };
    }
    return null;
  }

  startDrag(event) {
    const time = this.plot.fromPixel("x", event.x);
    if (event.button || time < this.plot.xRange[0]) return;
    this.plot.container.setPointerCapture(event.pointerId);
    const hit = this.hitTest(event);
    this.drag = { index: this.windows.length, edges: [1], ...hit, initialBounds: hit ? this.windows[hit.index] : [time, time], time, x: event.x };
    this.setState(this.windows, hit?.index ?? null);
  }

  handleMove(event) {
    const { drag } = this;
    if (!drag) {
      const edgeCount = this.plot.view && this.hitTest(event)?.edges.length;
      this.plot.figure.styles = { cursor: { 1: "ew-resize", 2: "grab" }[edgeCount] ?? "crosshair" };
      return;
    }
    if (!drag.hasMoved && Math.abs(event.x - drag.x) < MIN_DRAG_PIXELS) return;
    if (!drag.hasMoved) this.applyEdit(this.windows);
    drag.hasMoved = true;
    const shift = this.plot.fromPixel("x", event.x) - drag.time;
    this.windows[drag.index] = drag.initialBounds.map((time, edge) => time + shift * drag.edges.includes(edge)).sort((a, b) => a - b);
    this.setState(this.windows, drag.index);
  }

  endDrag() {
    if (this.windows.some(([start, end]) => start === end)) this.setState(this.windows.filter(([start, end]) => start < end));
    this.drag = null;
  }

  // Shifts the selected window's edges by fractions of its width.
  shiftSelected(startFraction, endFraction) {
    if (this.selectedIndex == null) return;
    const [start, end] = this.windows[this.selectedIndex];
    this.applyEdit(this.windows.with(this.selectedIndex, [start + startFraction * (end - start), end + endFraction * (end - start)]), this.selectedIndex);
  }

  removeSelected() {
    if (this.selectedIndex != null) this.applyEdit(this.windows.toSpliced(this.selectedIndex, 1));
  }
}
