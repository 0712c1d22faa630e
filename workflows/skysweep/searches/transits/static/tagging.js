// The tagging page: the user marks the transit windows of one star at a time.
import { $, formatCount, showMessage } from "../dom.js";
import { buildUrl, getApi, postApi } from "../http.js";
import { Plot, createScatterLayer, getExtent, getThemeColor, toFloats } from "../plots.js";
import { UNITS } from "./transit.js";
import { WindowEditor } from "./window_editor.js";

const MAX_OVERVIEW_POINTS = 8000;
const INITIAL_RANGE_DAYS = 30;

export async function createPage() {
  const plot = new Plot($("#windows"), { x: "MJD", zoom: "time" });
  const overview = new Plot($("#overview"), { zoom: "" });
  overview.figure.yaxes[0].ticker.desired_num_ticks = 2;
  const editor = new WindowEditor(plot, drawWindows);
  let [star, unit, skipped, isBusy, yRange] = [null, "flux", [], false, [0, 1]];
  await Promise.all([plot.ready, overview.ready]);

  const toQuads = (windows, [bottom, top] = yRange) => ({
    left: windows.map(([start]) => start),
    right: windows.map(([, end]) => end),
    bottom: windows.map(() => bottom),
    top: windows.map(() => top),
  });
  const createQuadLayer = (name, data, color, fill_alpha, line_alpha = 0.7) => ({ name, glyph: "quad", data, style: { fill_color: getThemeColor(color), line_color: getThemeColor(color), fill_alpha, line_alpha } });
  const getInitialWindows = () => star.confirmed ?? ($("#start").value === "model" ? star.model : []);
  const isEdited = () => star && JSON.stringify(editor.windows) !== JSON.stringify(getInitialWindows());
  const getOtherUnit = () => (unit === "flux" ? "raw" : "flux");
  const updateUrl = () => history.replaceState(null, "", `#tagging/${encodeURIComponent(star.id)}`);

  function drawWindows() {
    if (!star) return;
    for (const target of [plot, overview]) target.updateLayer("windows", toQuads(editor.windows));
    plot.updateLayer("selected", toQuads(editor.windows.filter((_, index) => index === editor.selectedIndex)));
    $("#window-count").textContent = `${formatCount(editor.windows.length, "window")}, ${star.confirmed && !isEdited() ? "confirmed" : "not confirmed"}`;
    $("#undo-window").disabled = !editor.undoStack.length;
  }

  // Drawing only the points in the x range keeps dragging responsive on four years of data.
  function drawVisiblePoints() {
    if (!star) return;
    const [[start, end], [band]] = [plot.xRange, star.bands];
    const [first, last] = [band.time.findIndex((time) => time >= start), band.time.findLastIndex((time) => time <= end)];
    const sliceVisible = (values) => toFloats(first < 0 ? [] : values.slice(first, last + 1));
    plot.updateLayer("points", { x: sliceVisible(band.time), y: sliceVisible(band[unit]) });
    overview.updateLayer("viewport", toQuads([plot.xRange]));
  }

  function drawStar() {
    const [band] = star.bands;
    const stride = Math.ceil(band.time.length / MAX_OVERVIEW_POINTS);
    const subsamplePoints = (values) => values.filter((_, index) => index % stride === 0);
    yRange = getExtent([band[unit]], 0.08);
    plot.setAxisLabels("MJD", UNITS[unit].label);
    plot.drawLayers([
      createQuadLayer("model", toQuads(star.model, [yRange[0], yRange[0] + 0.025 * (yRange[1] - yRange[0])]), "highlight", 1),
      createQuadLayer("windows", toQuads([]), "accent", 0.16),
      createQuadLayer("selected", toQuads([]), "accent", 0.2, 1),
      createScatterLayer("points", [], [], { size: 3, fill_color: getThemeColor("text"), fill_alpha: 0.55 }),
    ]);
    overview.drawLayers([
      createQuadLayer("windows", toQuads([]), "accent", 0.3, 0.3),
      createScatterLayer("points", subsamplePoints(band.time), subsamplePoints(band[unit]), { size: 1.5, fill_color: getThemeColor("points") }),
      createQuadLayer("viewport", toQuads([]), "text", 0.07),
    ]);
    plot.defaultRanges = [getExtent([band.time], 0.01), yRange];
    plot.setRanges(null, yRange);
    overview.setDefaultRanges(...plot.defaultRanges);
    $("#raw").textContent = UNITS[getOtherUnit()].action;
    drawVisiblePoints();
  }

  async function loadStar(row) {
    star = await getApi("star", { row });
    if (!$("#tagging").hidden) updateUrl();
    $("#star").textContent = star.id;
    $("#star-details").textContent = `${formatCount(star.taggers, "tagger")} · you have confirmed ${formatCount(star.confirmed_stars, "star")}`;
    drawStar();
    const [{ time }] = star.bands;
    plot.setRanges(getExtent([[time[0], time.findLast((day) => day <= time[0] + INITIAL_RANGE_DAYS)]], 0.01));
    editor.loadWindows(getInitialWindows());
  }

  // Wraps `task` so that a call is ignored while any wrapped task is pending.
  const makeExclusive = (task) => async (...parameters) => {
    if (isBusy) return;
    $("#tagging").ariaBusy = isBusy = true;
    try {
      await task(...parameters);
    } finally {
      $("#tagging").ariaBusy = isBusy = false;
    }
  };

  async function loadNextStar() {
    const row = await postApi("next_star", { skipped, with_dips: $("#with-dips").checked });
    if (row != null) return loadStar(row);
    showMessage(skipped.length ? "Only those that you skipped are left." : "You have confirmed every star.");
    skipped = [];
    if (star) await loadStar(star.row);
  }

  const confirmLeave = () => !isEdited() || confirm("Leave this star without confirming your windows?");

  function selectAdjacentWindow(direction) {
    const origin = editor.selectedIndex == null ? plot.xRange[direction > 0 ? 0 : 1] : editor.windows[editor.selectedIndex][0];
    const indices = [...editor.windows.keys()].filter((index) => direction * (editor.windows[index][0] - origin) > 0);
    const [nearest] = indices.sort((a, b) => direction * (editor.windows[a][0] - editor.windows[b][0]));
    if (nearest == null) return;
    const [start, end] = editor.windows[nearest];
    plot.setRanges([start - 6 * (end - start), end + 6 * (end - start)]);
    editor.setState(editor.windows, nearest);
  }

  function addCentredWindow() {
    const [start, end] = plot.xRange;
    editor.applyEdit([...editor.windows, [0.47, 0.53].map((fraction) => start + fraction * (end - start))], editor.windows.length);
  }

  // Keyed by the id of the button.
  const actions = {
    confirm: makeExclusive(async () => {
      star.confirmed = await postApi("confirm_windows", { row: star.row, spans: editor.windows });
      showMessage(`Saved ${formatCount(star.confirmed.length, "window")} for ${star.id}.`);
      await loadNextStar();
    }),
    "next-star": makeExclusive(async () => {
      if (!confirmLeave()) return;
      if (star) skipped.push(star.row);
      await loadNextStar();
    }),
    "undo-window": () => editor.undoEdit(),
    cancel: () => editor.applyEdit(getInitialWindows()),
    reset: () => editor.applyEdit(star.model),
    clear: () => editor.applyEdit([]),
    raw() {
      unit = getOtherUnit();
      drawStar();
      drawWindows();
    },
  };
  for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = action;
  $("#start").onchange = actions.cancel;
  $("#consensus").href = buildUrl("consensus");
  plot.figure.x_range.change.connect(drawVisiblePoints);
  overview.onClick((event) => {
    const [start, end] = plot.xRange;
    plot.zoomX(1, (overview.fromPixel("x", event.x) - (start + end) / 2) / (end - start));
  });
  addEventListener("beforeunload", (event) => isEdited() && event.preventDefault());

  const open = makeExclusive(async (objectId) => {
    if (objectId == null) return star ? updateUrl() : loadNextStar();
    if (objectId !== star?.id && confirmLeave()) await loadStar((await getApi("search", { text: objectId }))[0].row);
  });
  const keys = [
    ["Enter", "Confirm, and go to the next star", (_, event) => event.repeat || actions.confirm()],
    ["s", "Next star, without confirming", actions["next-star"]],
    ["u", "Undo", actions["undo-window"]],
    ["Esc", "Cancel your changes", actions.cancel],
    ["r", "Reset to the model", actions.reset],
    ["x", "Clear every window", actions.clear],
    ["j k", "Select the next or the previous window", (key) => selectAdjacentWindow(key === "j" ? 1 : -1)],
    ["a", "Add a window in the centre", addCentredWindow],
    [", .", "Move the selected window", (key) => (key === "," ? editor.shiftSelected(-0.1, -0.1) : editor.shiftSelected(0.1, 0.1))],
    ["[ ]", "Narrow or widen it", (key) => (key === "[" ? editor.shiftSelected(0.05, -0.05) : editor.shiftSelected(-0.05, 0.05))],
    ["Del", "Remove it", () => editor.removeSelected()],
    ["← →", "Pan in time", (key) => plot.zoomX(1, key === "←" ? -0.4 : 0.4)],
    ["+ = -", "Zoom", (key) => plot.zoomX(key === "-" ? 2 : 0.5)],
    ["0", "Reset the zoom", () => plot.resetRanges()],
    ["m", "Show or remove the trend", actions.raw],
  ];
  return { open, keys, searchTarget: "tagging" };
}
