// The sky map of the listed objects. East is to the left.
import { $ } from "./dom.js";
import { getApi } from "./http.js";
import { Plot, createScatterLayer, getExtent, getThemeColor } from "./plots.js";

const HIT_RADIUS_PIXELS = 12;

export async function createSkyMap(selectObject) {
  const sky = await getApi("sky");
  $("#sky").hidden = !sky.ra.length;
  if (!sky.ra.length) return { markCurrent() {}, markPositives() {} };
  // A field that crosses RA 0 is unwrapped, so that it stays contiguous.
  const crossesZero = sky.ra.every((ra) => ra < 90 || ra > 270) && sky.ra.some((ra) => ra < 90);
  const unwrapRa = (ra) => (crossesZero && ra > 180 ? ra - 360 : ra);
  const x = sky.ra.map(unwrapRa);
  const plot = new Plot($("#sky"), { x: "RA", y: "Dec" });
  const tracks = [...Map.groupBy(sky.tracks?.rank.keys() ?? [], (index) => sky.tracks.rank[index]).values()];
  const xs = tracks.map((indices) => indices.map((index) => unwrapRa(sky.tracks.ra[index])).map((ra, index, values) => (Math.abs(ra - values[index - 1]) > 180 ? NaN : ra)));
  const ys = tracks.map((indices) => indices.map((index) => sky.tracks.dec[index]));
  plot.drawLayers([
    { name: "tracks", glyph: "multi_line", data: { xs, ys }, style: { line_color: getThemeColor("points"), line_width: 2 } },
    createScatterLayer("entries", x, sky.dec, { size: x.length > 2000 ? 2 : 5, fill_color: getThemeColor("points"), fill_alpha: x.length > 2000 ? 0.45 : 0.8 }),
    createScatterLayer("positives", [], [], { size: 7, fill_color: getThemeColor("yes") }),
    createScatterLayer("current", [], [], { size: 14, fill_color: null, line_color: getThemeColor("accent"), line_width: 2.5 }),
  ]);
  plot.setDefaultRanges(getExtent([x, ...xs], 0.06).reverse(), getExtent([sky.dec, ...ys], 0.06));
  plot.onClick((event) => {
    const [ra, dec] = [plot.fromPixel("x", event.x), plot.fromPixel("y", event.y)];
    const [raPerPixel, decPerPixel] = [plot.fromPixel("x", event.x + 1) - ra, plot.fromPixel("y", event.y + 1) - dec];
    const distances = x.map((value, index) => Math.hypot((value - ra) / raPerPixel, (sky.dec[index] - dec) / decPerPixel));
    const nearest = distances.reduce((best, distance, index) => (distance < distances[best] ? index : best), 0);
    if (distances[nearest] < HIT_RADIUS_PIXELS) selectObject(sky.row[nearest], sky.entry[nearest]);
  });
  return {
    markCurrent: ({ ra, dec }) => plot.updateLayer("current", ra == null ? { x: [], y: [] } : { x: [unwrapRa(ra)], y: [dec] }),
    markPositives(rows) {
      const positiveRows = new Set(rows);
      const indices = [...sky.row.keys()].filter((index) => positiveRows.has(sky.row[index]));
      plot.updateLayer("positives", { x: indices.map((index) => x[index]), y: indices.map((index) => sky.dec[index]) });
    },
  };
}
