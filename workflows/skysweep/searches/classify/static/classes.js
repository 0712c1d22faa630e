// The Classes page: a summary of every class, or the members of one.
import { $, createElement, createMutedText, fillSelect, formatCount } from "../dom.js";
import { getApi, postApi } from "../http.js";
import { Gallery, buildStampUrl, createRealBadge } from "./gallery.js";

export function createPage() {
  const gallery = new Gallery($("#classes"), (undoneRows) => (undoneRows || gallery.cells.every((cell) => cell.assignedClass)) && loadContent());
  const form = $("#class-form");
  let [name, offset, pageSize] = [null, 0, 0];

  async function loadSummary() {
    const renderCard = (item) =>
      createElement(
        "a",
        { className: "card", href: `#classes/${encodeURIComponent(item.name)}` },
        createElement("div", { className: "bar" }, createElement("h2", {}, item.name), createRealBadge(item), createMutedText(`${formatCount(item.labels, "label")}, and ${item.predicted.toLocaleString("en")} more by the forest`)),
        createElement("div", { className: "examples" }, ...item.examples.map((row) => createElement("img", { src: buildStampUrl(row), alt: "" }))),
      );
    const classes = await getApi("summary");
    $("#summary").replaceChildren(...(classes.length ? classes.map(renderCard) : [createMutedText("There are no classes yet. Label some detections first.")]));
  }

  async function loadContent() {
    if (name == null) return loadSummary();
    const { rows, total, page } = await getApi("members", { name, which: $("#which").value, offset });
    pageSize = page;
    gallery.setCells(rows.map((row) => ({ row })));
    $("#page-range").textContent = rows.length ? `${offset + 1} to ${offset + rows.length} of ${total.toLocaleString("en")}` : "None";
    [$("#previous-page").disabled, $("#next-page").disabled] = [!offset, offset + pageSize >= total];
  }

  const setOffset = (newOffset) => {
    offset = Math.max(0, newOffset);
    return gallery.runBusy(loadContent);
  };

  const open = (className) =>
    gallery.runBusy(async () => {
      [name, offset] = [className, 0];
      $("#summary").hidden = name != null;
      $("#one-class").hidden = gallery.sidebar.hidden = name == null;
      gallery.setCells([]);
      gallery.renderClasses(await getApi("classes"));
      form.elements.name.value = name;
      form.elements.real.checked = gallery.classes.find((item) => item.name === name)?.real;
      fillSelect(form.elements.merge_into, [["", "nothing"], ...gallery.classes.filter((item) => item.name !== name).map((item) => [item.name, item.name])], "");
      await loadContent();
    });

  function selectAll() {
    gallery.selection = new Set(gallery.cells.filter((cell) => !cell.assignedClass));
    gallery.renderCells();
  }

  form.onsubmit = async (event) => {
    event.preventDefault();
    const fields = { ...Object.fromEntries(new FormData(form)), real: form.elements.real.checked };
    if (fields.merge_into && !confirm(`Merge ${name} into ${fields.merge_into}? This cannot be undone.`)) return;
    await postApi("edit_class", { old: name, ...fields });
    document.activeElement.blur();
    const newName = fields.merge_into || fields.name.trim().replace(/\s+/g, " ");
    history.replaceState(null, "", `#classes/${encodeURIComponent(newName)}`);
    await open(newName);
  };
  $("#which").onchange = () => setOffset(0);
  $("#previous-page").onclick = () => setOffset(offset - pageSize);
  // Cells that were assigned a class have left the server's list, which shifts the later offsets.
  $("#next-page").onclick = () => setOffset(offset + pageSize - gallery.cells.filter((cell) => cell.assignedClass && ($("#which").value !== "labelled" || cell.assignedClass !== name)).length);
  $("#select-all").onclick = selectAll;
  $("#confirm-class").onclick = () => gallery.classifySelection(name);
  const keys = [...gallery.keys, ["Enter", "Confirm the selection", (_, event) => event.repeat || gallery.classifySelection(name)], ["a", "Select all", selectAll]];
  return { open, keys };
}
