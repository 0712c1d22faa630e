// The view of a transit candidate: the detrended light curve, the folded transit and the vetting sheet.
import { createView as createCurveView } from "../curve.js";
import { $, createElement } from "../dom.js";
import { buildUrl } from "../http.js";
import { createLineLayer, createScatterLayer, getExtent, getThemeColor, toFloats } from "../plots.js";

export const UNITS = { flux: { label: "detrended flux", action: "Remove the trend" }, raw: { label: "flux", action: "Show the trend" } };

function drawFolded(plot, { epoch, duration, bands: [band], fits }, period, unit) {
  const toHours = (time) => 24 * (time - epoch - (period ? period * Math.round((time - epoch) / period) : 0));
  const nearby = [...band.time.keys()].filter((index) => Math.abs(toHours(band.time[index])) < 24 * 3 * duration);
  const [x, y] = [nearby.map((index) => toHours(band.time[index])), nearby.map((index) => band[unit][index])];
  const bins = [...Map.groupBy(x.keys(), (index) => Math.round(x[index] / (3 * duration))).values()];
  const averageBins = (values) => bins.map((indices) => indices.reduce((sum, index) => sum + values[index], 0) / indices.length);
  const buildFitLayer = (fit) => createLineLayer("fit", fit.time.map((time) => 24 * (time - epoch)), toFloats(fit[unit]), { line_color: getThemeColor("no"), line_width: 2 });
  plot.setAxisLabels("hours from mid-transit", UNITS[unit].label);
  plot.drawLayers([
    createScatterLayer("points", x, y, { size: 3, fill_color: getThemeColor("points"), fill_alpha: 0.5 }),
    createScatterLayer("means", averageBins(x), averageBins(y), { size: 6, fill_color: getThemeColor("accent") }),
    ...fits.filter((fit) => fit[unit]).map(buildFitLayer),
  ]);
  plot.setDefaultRanges(getExtent([x], 0), nearby.length > 20 * bins.length ? getExtent([averageBins(y)], 0.8) : getExtent([y]));
}

export function createView(storeInfo) {
  const curveView = createCurveView(storeInfo, { endpoint: "transit", units: UNITS, hasAnalysis: false, drawFolded });
  const image = createElement("img", { alt: "The vetting sheet" });
  const panel = $("#panels").appendChild(createElement("section", { id: "sheet", className: "card", hidden: true }, image));

  // The sheet is slow to render, so it is requested after the curve.
  async function showObject(object) {
    image.removeAttribute("src");
    const curve = await curveView.showObject(object);
    if (!curve) return;
    panel.hidden = curve.entry == null;
    if (!panel.hidden) image.src = buildUrl("vetting", { entry: curve.entry });
  }
  return curveView && { ...curveView, showObject };
}
