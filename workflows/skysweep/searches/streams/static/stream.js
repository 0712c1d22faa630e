// The view of a stream: its members around its track, and the stars on the track beside those of the control strips.
import { $, createElement } from "../dom.js";
import { createStaleFilter, getApi } from "../http.js";
import { Plot, createLineLayer, createScatterLayer, getExtent, getThemeColor, toFloats } from "../plots.js";

export function createView() {
  const panel = $("#panels").appendChild(createElement("section", { id: "stream-view", className: "card" }));
  const addPlotRow = (...axisLabels) => {
    const container = panel.appendChild(createElement("div", { className: "pair" }));
    return axisLabels.map(([x, y]) => new Plot(container.appendChild(createElement("div", { className: "plot" })), { x, y }));
  };
  const phi1Label = "degrees along the stream";
  const [phi2] = addPlotRow([phi1Label, "degrees across"]);
  const [pmra, pmdec] = addPlotRow([phi1Label, "pmra (mas/yr)"], [phi1Label, "pmdec (mas/yr)"]);
  const motionPlots = addPlotRow(["proper-motion offset along: on the track", "across (mas/yr)"], ["the same in control strips", "across (mas/yr)"]);
  const colourPlots = addPlotRow(["colour, at similar proper motion: on the track", "magnitude"], ["the same in control strips", "magnitude"]);
  const dropStaleStream = createStaleFilter();

  // `plots` is [on the track, in the control strips]. They share their ranges.
  function drawComparison(plots, stars, [x, y], isIncluded, invertY) {
    const included = [...stars.on_stream.keys()].filter((index) => isIncluded(index) && stars[x][index] != null && stars[y][index] != null);
    const getValues = (name, indices) => indices.map((index) => stars[name][index]);
    plots[0].container.parentElement.hidden = !included.length;
    plots.forEach((plot, plotIndex) => {
      const indices = included.filter((index) => Boolean(stars.on_stream[index]) === (plotIndex === 0));
      const yRange = getExtent([getValues(y, included)]);
      plot.drawLayers([createScatterLayer("stars", getValues(x, indices), getValues(y, indices), { size: 3, fill_color: getThemeColor("text"), fill_alpha: 0.5 })]);
      plot.setDefaultRanges(getExtent([getValues(x, included)]), invertY ? yRange.reverse() : yRange);
    });
  }

  async function showObject({ row }) {
    const stream = await dropStaleStream(getApi("stream", { row }));
    if (!stream) return;
    const { members, tracks, comparison } = stream;
    for (const [name, plot] of Object.entries({ phi2, pmra, pmdec })) {
      const memberLayer = createScatterLayer("members", members.phi1, toFloats(members[name]), { size: 5, fill_color: getThemeColor("accent") });
      memberLayer.data.fill_alpha = members.probability;
      plot.drawLayers([memberLayer, createLineLayer("track", tracks.phi1, tracks[name], { line_color: getThemeColor("no"), line_width: 1.5 })]);
      plot.setDefaultRanges(getExtent([members.phi1, tracks.phi1], 0.02), getExtent([members[name], tracks[name]]));
    }
    drawComparison(motionPlots, comparison, ["pm1_offset", "pm2_offset"], () => true, false);
    drawComparison(colourPlots, comparison, ["color", "mag"], (index) => comparison.like_motion[index], true);
  }
  return { showObject, keys: [], formatName: ({ id }) => `Stream ${id}` };
}
