// The labelling page: detections are classified one grid at a time.
import { $, formatCount, showMessage } from "../dom.js";
import { getApi, postApi } from "../http.js";
import { Gallery } from "./gallery.js";

export function createPage() {
  const gallery = new Gallery($("#grid"), handleChange);
  let skipped = [];

  const renderProgress = () => ($("#progress").textContent = `${formatCount(gallery.labelCount, "label")}, ${gallery.auditCount.toLocaleString("en")} in the audit`);

  async function loadGrid() {
    const cells = await postApi("grid", { skipped });
    gallery.setCells(cells.map((cell) => ({ ...cell, caption: cell.is_audit ? "audit" : cell.guess && `${cell.guess}?` })));
    if (!cells.length) showMessage("Every detection has a class.");
  }

  // Selects the first of `rows`, and prepends those that are not in the grid, as after an undo in an earlier grid.
  function revealRows(rows) {
    const isRequested = (cell) => rows.includes(cell.row);
    const missingRows = rows.filter((row) => !gallery.cells.some((cell) => cell.row === row)).slice(0, 24);
    gallery.cells.filter(isRequested).forEach((cell) => delete cell.assignedClass);
    gallery.setCells([...missingRows.map((row) => ({ row })), ...gallery.cells]);
    gallery.selectCell(gallery.cells.findIndex(isRequested));
  }

  async function handleChange(undoneRows) {
    renderProgress();
    if (undoneRows) revealRows(undoneRows);
    else if (gallery.cells.every((cell) => cell.assignedClass)) await loadGrid();
  }

  const skipGrid = () =>
    gallery.runBusy(async () => {
      await gallery.saveQueue;
      skipped = [...skipped, ...gallery.cells.filter((cell) => !cell.assignedClass).map((cell) => cell.row)].slice(-5000);
      await loadGrid();
    });
  const acceptPredictions = (cells) => gallery.assignClasses(cells.filter((cell) => cell.guess && !cell.assignedClass), (cell) => cell.guess);
  $("#next-grid").onclick = skipGrid;
  $("#accept").onclick = () => acceptPredictions(gallery.cells);

  const open = (objectId) =>
    gallery.runBusy(async () => {
      gallery.renderClasses(await getApi("classes"));
      renderProgress();
      await loadGrid();
      if (objectId == null) return;
      revealRows((await getApi("search", { text: objectId })).map((match) => match.row));
      history.replaceState(null, "", "#grid");
    });
  const keys = [
    ...gallery.keys,
    ["Enter", "Accept the guess for the selection", (_, event) => event.repeat || acceptPredictions([...gallery.selection])],
    ["a", "Accept every remaining guess", (_, event) => event.repeat || acceptPredictions(gallery.cells)],
    ["s", "Next grid", skipGrid],
  ];
  return { open, keys };
}
