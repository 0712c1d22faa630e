// The default view: a light curve against time and against phase, with its periodogram and fits.
import { $, createElement, createMutedText, formatNumber, showMessage } from "./dom.js";
import { createStaleFilter, getApi } from "./http.js";
import { Plot, createLineLayer, createScatterLayer, getBandColor, getExtent, getThemeColor, toFloats } from "./plots.js";

const MAX_ERROR_BARS = 4000;
const PEAK_RADIUS_PIXELS = 5;
const DEFAULT_UNITS = { mag: { label: "magnitude", action: "Show magnitude" }, flux: { label: "flux", action: "Show flux" } };

// A search's view may override the `endpoint` that serves the curve and its two `units`, and disable the periodogram and
// fitting (`hasAnalysis`). `drawFolded(plot, curve, period, unit)` replaces the phase plot of a curve that has an epoch.
export function createView(storeInfo, { endpoint = "curve", units = DEFAULT_UNITS, hasAnalysis = true, drawFolded } = {}) {
  if (!storeInfo.has_curves) return null;
  $("#curve-view").hidden = false;
  for (const selector of ["#fit", "#periodogram", "#peak-hint"]) $(selector).hidden = !hasAnalysis;
  const timePlot = new Plot($("#curve"));
  const phasePlot = new Plot($("#folded"));
  const powerPlot = hasAnalysis && new Plot($("#periodogram"), { x: "period (days)", y: "power", logX: true });
  const [dropStaleCurve, dropStalePeriodogram, dropStaleFit] = [createStaleFilter(), createStaleFilter(), createStaleFilter()];
  let [row, curve, periodogram, period, unit] = [];

  const getColor = (name) => getBandColor(name, Math.max(0, curve.bands.findIndex((band) => band.name === name)));
  const getOtherUnit = () => Object.keys(units).find((name) => name !== unit);

  // `transform` maps a band's times, values and errors to the plotted x, y and errors.
  function buildPointLayers(transform) {
    const pointCount = curve.bands.reduce((sum, band) => sum + band.time.length, 0);
    const [size, fill_alpha] = pointCount > 20000 ? [2, 0.4] : pointCount > 1500 ? [3, 0.6] : [5, 0.85];
    return curve.bands.flatMap((band) => {
      const [x, y, error] = transform(band.time, band[unit], band[`${unit}err`] ?? []).map(toFloats);
      const [name, fill_color] = [`${band.name} ${getColor(band.name)} ${size}`, getColor(band.name)];
      const bars = { x0: x, x1: x, y0: y.map((value, index) => value - error[index]), y1: y.map((value, index) => value + error[index]) };
      return [
        pointCount <= MAX_ERROR_BARS && error.length && { name: `bars ${name}`, glyph: "segment", data: bars, style: { line_color: fill_color, line_alpha: 0.3 } },
        createScatterLayer(name, x, y, { size, fill_color, fill_alpha }),
      ].filter(Boolean);
    });
  }

  const buildLimitLayers = (limits) =>
    limits.map((band) => {
      const style = { marker: "inverted_triangle", size: 7, fill_color: null, line_color: getColor(band.name), line_alpha: 0.6 };
      return createScatterLayer(`limits ${band.name} ${style.line_color}`, toFloats(band.time), toFloats(band[unit]), style);
    });

  const buildFitLayers = () =>
    curve.fits.filter((fit) => !fit.is_folded && fit[unit]).map((fit) => {
      const line_color = getColor(fit.band);
      return createLineLayer(`fit ${fit.band} ${line_color}`, toFloats(fit.time), toFloats(fit[unit]), { line_color, line_width: 2 });
    });

  function drawTimePlot(keepZoom) {
    const previousRange = timePlot.xRange;
    timePlot.setAxisLabels("MJD", units[unit].label);
    const limits = curve.limits ?? [];
    timePlot.drawLayers([...buildLimitLayers(limits), ...buildPointLayers((...columns) => columns), ...buildFitLayers()]);
    // Only the deepest limit sets the y range: a shallow one, far brighter than the object, would flatten the curve.
    const deepestLimits = limits.map((band) => [band[unit].reduce((a, b) => (unit === "mag" ? Math.max : Math.min)(a, b))]);
    const yRange = getExtent([...curve.bands.map((band) => band[unit]), ...deepestLimits], 0.08);
    timePlot.setDefaultRanges(getExtent([...curve.bands, ...limits].map((band) => band.time), 0.015), unit === "mag" ? yRange.reverse() : yRange);
    timePlot.setRanges(keepZoom ? previousRange : curve.focus);
    $("#brightness").textContent = units[getOtherUnit()].action;
    $("#legend").replaceChildren(
      ...curve.bands.filter((band) => band.name).map((band) => createElement("span", { className: "swatch", "--swatch": getColor(band.name) }, band.name)),
      createMutedText(limits.length ? "▽ upper limit" : ""),
      createMutedText([...new Set(curve.fits.map((fit) => `${fit.name}${curve.fits.length > 1 && fit.name.includes(",") ? ` in ${fit.band}` : ""}`))].join("; ")),
      createMutedText(curve.averaged > 1 ? `Each point is the mean of ${curve.averaged}` : ""),
    );
  }

  function setPeriod(days) {
    period = days > 0 && Number.isFinite(days) ? Number(days.toPrecision(8)) : null;
    $("#period").value = period ? formatNumber(period, 8) : "";
    if (curve.epoch) return drawFolded(phasePlot, curve, period, unit);
    const foldTwoCycles = (times, values, errors) => {
      const phases = times.map((time) => (((time / period) % 1) + 1) % 1);
      return [[...phases, ...phases.map((phase) => phase + 1)], [...values, ...values], [...errors, ...errors]];
    };
    phasePlot.setAxisLabels("phase", units[unit].label);
    phasePlot.drawLayers(period ? buildPointLayers(foldTwoCycles) : []);
    phasePlot.setDefaultRanges([0, 2], timePlot.defaultRanges[1]);
    if (periodogram) drawPeriodogram();
  }

  const drawPeriodogram = () =>
    powerPlot.drawLayers([
      createLineLayer("power", periodogram.period, periodogram.power, { line_color: getThemeColor("accent") }),
      createLineLayer("selected", period ? [period, period] : [], period ? [0, 9] : [], { line_color: getThemeColor("highlight"), line_width: 2, line_alpha: 0.6 }),
    ]);

  function findPeakPeriod(isEligible) {
    const indices = [...periodogram.period.keys()].filter((index) => isEligible(periodogram.period[index]));
    return periodogram.period[indices.reduce((best, index) => (periodogram.power[index] > periodogram.power[best] ? index : best), indices[0])];
  }

  async function loadPeriodogram() {
    const response = await dropStalePeriodogram(getApi("periodogram", { row }));
    if (!response) return;
    periodogram = response;
    powerPlot.setDefaultRanges(periodogram.period.length ? getExtent([periodogram.period], 0) : [1, 10], [0, getExtent([periodogram.power, [0]], 0.08)[1]]);
    setPeriod(period ?? findPeakPeriod(() => true));
  }

  function toggleUnit() {
    unit = getOtherUnit();
    drawTimePlot(true);
    setPeriod(period);
  }

  async function fitEvent() {
    const fits = await dropStaleFit(getApi("fit", { row, model: "bazin" }));
    if (!fits) return;
    if (!fits.length) showMessage("There are too few points to fit.");
    curve.fits = fits;
    drawTimePlot(true);
  }

  // Resolves to the curve, or to null if another object has been requested meanwhile.
  async function showObject(object) {
    for (const cancelRequest of [dropStalePeriodogram, dropStaleFit]) cancelRequest(Promise.resolve());
    const [response] = await Promise.all([dropStaleCurve(getApi(endpoint, object)), timePlot.ready, phasePlot.ready]);
    if (!response) return null;
    [row, curve, periodogram] = [object.row, response, null];
    unit ??= curve.is_flux ? "flux" : "mag";
    drawTimePlot(false);
    setPeriod(curve.period);
    if (hasAnalysis) loadPeriodogram();
    return curve;
  }

  $("#brightness").onclick = toggleUnit;
  $("#fit").onclick = fitEvent;
  $("#halve").onclick = () => setPeriod(period / 2);
  $("#double").onclick = () => setPeriod(period * 2);
  $("#period").onchange = (event) => {
    setPeriod(Number(event.target.value.replace(",", ".")));
    event.target.blur();
  };
  if (hasAnalysis) {
    powerPlot.onClick((event) => periodogram && setPeriod(findPeakPeriod((days) => Math.abs(powerPlot.toPixel("x", days) - event.x) < PEAK_RADIUS_PIXELS) ?? period));
  }
  const keys = [
    ["m", `Switch between ${Object.values(units).map(({ label }) => label).join(" and ")}`, toggleUnit],
    ["p", "Type a period", () => $("#period").select()],
    ["[ ]", "Halve or double the period", (key) => setPeriod(key === "[" ? period / 2 : period * 2)],
    ["+ = -", "Zoom in time", (key) => timePlot.zoomX(key === "-" ? 2 : 0.5)],
    ["← →", "Pan in time", (key) => timePlot.zoomX(1, key === "←" ? -0.3 : 0.3)],
    ["0", "Reset the zoom", () => timePlot.resetRanges()],
  ];
  return { showObject, keys: hasAnalysis ? [...keys, ["f", "Fit Bazin's function", fitEvent]] : keys };
}
