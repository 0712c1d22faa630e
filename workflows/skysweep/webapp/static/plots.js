// BokehJS plots in the page's theme. Constructing a figure is slow, so each is created once and its data replaced.

const Bokeh = window.Bokeh;
Bokeh.set_log_level("warn");
export const getThemeColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const BAND_COLORS = { u: "#8a6cc0", g: "#2aa571", r: "#dc5468", i: "#d1931f", z: "#4a90c2", y: "#96745a" };
const FALLBACK_COLORS = ["#3d8fd1", "#e08a2e", "#5fa85f", "#b06cc0", "#c0605a", "#7f8fa5"];
export const getBandColor = (name, index) => BAND_COLORS[name] ?? FALLBACK_COLORS[index % FALLBACK_COLORS.length];

// The range of the finite values in `arrays`, padded at each end by the fraction `margin`.
export function getExtent(arrays, margin = 0.04) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) {
      if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
    }
  }
  if (low > high) return [0, 1];
  const padding = (high - low || Math.abs(high) * 1e-3 || 1) * margin;
  return [low - padding, high + padding];
}

export class Plot {
  // `zoom` is "box" (box and wheel), "time" (wheel, along x only) or "" (disabled).
  constructor(container, { x = "", y = "", zoom = "box", logX = false, yAxis = true } = {}) {
    const wheelTool = new Bokeh.WheelZoomTool({ dimensions: zoom === "time" ? "width" : "both", maintain_focus: false });
    const boxTool = new Bokeh.BoxZoomTool();
    const figure = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both",
      tools: { box: [wheelTool, boxTool], time: [wheelTool] }[zoom] ?? [],
      toolbar_location: null,
      x_range: new Bokeh.Range1d({ start: 1, end: 2 }),
      y_range: new Bokeh.Range1d({ start: 0, end: 1 }),
      x_axis_type: logX ? "log" : "linear",
      background_fill_color: null,
      border_fill_color: null,
      outline_line_color: getThemeColor("line"),
      min_border_left: yAxis ? 58 : 8,
      min_border_top: 8,
      lod_threshold: 20000,
    });
    if (zoom) figure.toolbar.active_scroll = wheelTool;
    if (zoom === "box") figure.toolbar.active_drag = boxTool;
    const textStyle = { major_label_text_color: getThemeColor("muted"), axis_label_text_color: getThemeColor("muted"), axis_label_text_font_style: "normal" };
    const lineStyle = { axis_line_color: null, minor_tick_line_color: null, major_tick_line_color: null };
    for (const axis of figure.axes) axis.setv({ ...textStyle, ...lineStyle, axis_label_text_font_size: "12px", axis_label_standoff: 2 });
    for (const grid of figure.grids) grid.setv({ grid_line_color: getThemeColor("line"), grid_line_alpha: 0.5 });
    figure.yaxes[0].visible = yAxis;
    Object.assign(this, { figure, container, layers: new Map() });
    this.setAxisLabels(x, y);
    container.addEventListener("dblclick", () => this.defaultRanges && this.resetRanges());
    this.ready = Bokeh.Plotting.show(figure, container).then((view) => (this.view = view));
  }

  setAxisLabels(x, y) {
    // PlainText, because Bokeh parses dollar signs in a string as TeX.
    this.figure.xaxes[0].axis_label = new Bokeh.PlainText({ text: x });
    this.figure.yaxes[0].axis_label = new Bokeh.PlainText({ text: y });
  }

  // Each layer is {name, glyph, data, style}. Layers of earlier calls that are not in `layers` are hidden.
  drawLayers(layers) {
    for (const { name, glyph, data, style } of layers) {
      if (!this.layers.has(name)) {
        const fields = Object.fromEntries(Object.keys(data).map((field) => [field, { field }]));
        const source = new Bokeh.ColumnDataSource({ data });
        this.layers.set(name, this.figure[glyph]({ ...fields, ...style, source }));
      }
    }
    for (const [name, renderer] of this.layers) {
      const layer = layers.find((candidate) => candidate.name === name);
      renderer.visible = Boolean(layer);
      if (layer && renderer.data_source.data !== layer.data) renderer.data_source.data = layer.data;
    }
  }

  updateLayer(name, data) {
    this.layers.get(name).data_source.data = data;
  }

  setRanges(x, y) {
    if (x) this.figure.x_range.setv({ start: x[0], end: x[1] });
    if (y) this.figure.y_range.setv({ start: y[0], end: y[1] });
  }

  // Sets and applies the ranges that a double click restores.
  setDefaultRanges(x, y) {
    this.defaultRanges = [x, y];
    this.resetRanges();
  }

  resetRanges() {
    this.setRanges(...this.defaultRanges);
  }

  get xRange() {
    return [this.figure.x_range.start, this.figure.x_range.end];
  }

  // Scales the x range by `factor` and pans it by `shift` widths, within the default range.
  zoomX(factor, shift = 0) {
    const [start, end] = this.xRange;
    const [min, max] = this.defaultRanges[0];
    const halfWidth = Math.min(factor * (end - start), max - min) / 2;
    const centre = Math.min(Math.max((start + end) / 2 + shift * (end - start), min + halfWidth), max - halfWidth);
    this.setRanges([centre - halfWidth, centre + halfWidth]);
  }

  // Conversions between data coordinates and viewport pixels.
  toPixel(axis, value) {
    return this.view.frame[`${axis}_scale`].compute(value) + this.view.el.getBoundingClientRect()[axis];
  }

  fromPixel(axis, pixel) {
    return this.view.frame[`${axis}_scale`].invert(pixel - this.view.el.getBoundingClientRect()[axis]);
  }

  // `handler` is not called at the end of a drag.
  onClick(handler) {
    let downEvent;
    this.container.addEventListener("pointerdown", (event) => (downEvent = event), true);
    this.container.addEventListener("pointerup", (event) => {
      if (downEvent && Math.hypot(event.x - downEvent.x, event.y - downEvent.y) < 4) handler(event);
    }, true);
  }
}

export const createScatterLayer = (name, x, y, style) => ({ name, glyph: "scatter", data: { x, y }, style: { line_color: null, ...style } });
export const createLineLayer = (name, x, y, style) => ({ name, glyph: "line", data: { x, y }, style });
// The server encodes NaN as null in JSON.
export const toFloats = (values) => Float64Array.from(values, (value) => value ?? NaN);
