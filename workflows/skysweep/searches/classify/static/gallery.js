// A gallery of selectable thumbnails, with a sidebar that displays one detection and assigns a class to the selection.
import { $, createBusyTracker, createElement, createHistoryItem, createMutedText, formatCount, formatNumber, showMessage } from "../dom.js";
import { buildUrl, createStaleFilter, getApi, postApi } from "../http.js";

export const buildStampUrl = (row, plane = "difference") => buildUrl("stamp", { row, plane });
export const createRealBadge = ({ real }) => real && createElement("span", { className: "badge" }, "real");

export class Gallery {
  // `onChange` is called after an assignment has been saved, and with the affected rows after an undo.
  constructor(page, onChange) {
    page.append($("#detection").content.cloneNode(true));
    const [container, sidebar] = [page.querySelector(".cells"), page.querySelector("aside")];
    Object.assign(this, { container, sidebar, onChange, runBusy: createBusyTracker(page), cells: [], selection: new Set(), cursor: 0, classes: [] });
    [this.dropStaleDetection, this.saveQueue] = [createStaleFilter(), Promise.resolve()];
    const form = sidebar.querySelector("form");
    form.onsubmit = async (event) => {
      event.preventDefault();
      const [name, real] = [form.elements.name.value.trim(), form.elements.real.checked || null];
      form.reset();
      document.activeElement.blur();
      await this.assignClasses([...this.selection], () => name, real);
    };
    sidebar.querySelector(".undo").onclick = () => this.undoChange();
    const countColumns = () => getComputedStyle(container).gridTemplateColumns.split(" ").length;
    const steps = { "←": () => -1, "→": () => 1, "↑": () => -countColumns(), "↓": countColumns };
    this.keys = [
      ["1 2 3 4 5 6 7 8 9", "Assign that class to the selection", (key, event) => event.repeat || this.classifySelection(this.classes[key - 1]?.name)],
      ["n", "Assign a class by name, new or existing", () => form.elements.name.focus()],
      ["← → ↑ ↓", "Move the selection; with Shift, extend it", (key, event) => this.selectCell(this.cursor + steps[key](), event.shiftKey)],
      ["x", "Clear the selection's class", () => this.classifySelection(null)],
      ["u", "Undo your last change", () => this.undoChange()],
    ];
  }

  // Each cell is {row, caption?}.
  setCells(cells) {
    this.cells = cells;
    cells.forEach((cell, index) => {
      const onclick = (event) => this.handleClick(index, event);
      cell.element = createElement("figure", { onclick }, createElement("img", { src: buildStampUrl(cell.row), alt: "", loading: "lazy", draggable: false }), createElement("figcaption"));
    });
    this.container.replaceChildren(...cells.map((cell) => cell.element));
    this.selection.clear();
    this.selectCell(0);
  }

  handleClick(index, event) {
    if (event.shiftKey) this.cells.slice(Math.min(index, this.cursor), Math.max(index, this.cursor)).forEach((cell) => this.selection.add(cell));
    if ((event.ctrlKey || event.metaKey) && this.selection.delete(this.cells[index])) this.renderCells();
    else this.selectCell(index, event.shiftKey || event.ctrlKey || event.metaKey);
  }

  selectCell(index, extendSelection = false) {
    const cell = this.cells[index];
    if (cell) {
      if (!extendSelection) this.selection.clear();
      this.selection.add(cell);
      this.cursor = index;
      cell.element.scrollIntoView({ block: "nearest" });
      this.loadDetection(cell.row);
    }
    this.renderCells();
  }

  renderCells() {
    for (const cell of this.cells) {
      Object.assign(cell.element, { ariaSelected: this.selection.has(cell), className: cell.assignedClass ? "done" : "" });
      cell.element.lastChild.textContent = cell.assignedClass ?? cell.caption ?? "";
    }
    this.sidebar.querySelector(".selection").textContent = `Class of ${formatCount(this.selection.size, "detection")}`;
  }

  async loadDetection(row) {
    for (const image of this.sidebar.querySelectorAll("[data-plane]")) image.src = buildStampUrl(row, image.dataset.plane);
    const detection = await this.dropStaleDetection(getApi("detection", { row }));
    if (!detection) return;
    const fields = Object.entries({ candid: detection.id, ...detection.facts }).filter(([, value]) => value != null && value !== "");
    const renderField = ([name, value]) => [createElement("dt", {}, name), createElement("dd", {}, formatNumber(value, ["ra", "dec"].includes(name) ? 8 : 3))];
    this.sidebar.querySelector("dl").replaceChildren(...fields.flatMap(renderField));
    this.sidebar.querySelector(".history").replaceChildren(...detection.history.map(createHistoryItem));
  }

  renderClasses({ classes, labels, audited }) {
    Object.assign(this, { classes, labelCount: labels, auditCount: audited });
    const renderButton = (item, index) =>
      createElement("button", { onclick: () => this.classifySelection(item.name) }, index < 9 && createElement("kbd", {}, index + 1), item.name, createRealBadge(item), createElement("span", { className: "muted end" }, item.labels));
    this.sidebar.querySelector(".class-list").replaceChildren(...(classes.length ? classes.map(renderButton) : [createMutedText("There are no classes yet. Name the first.")]));
  }

  // A null `name` clears the class. An undefined one (a digit key with no class) is ignored.
  classifySelection(name) {
    return name === undefined ? null : this.assignClasses([...this.selection], () => name);
  }

  // The selection advances immediately, to allow fast typing. A cell displays its class only once that is saved.
  assignClasses(cells, getClassName, real = null) {
    cells = cells.filter((cell) => !cell.isSaving);
    if (!cells.length) return null;
    const names = cells.map(getClassName);
    cells.forEach((cell) => (cell.isSaving = true));
    const unassigned = [...this.cells.keys()].filter((index) => !this.cells[index].assignedClass && !this.cells[index].isSaving);
    this.selectCell(unassigned.find((index) => index > this.cursor) ?? unassigned[0]);
    const saved = this.saveQueue.then(() => postApi("assign", { rows: cells.map((cell) => cell.row), names, real }));
    this.saveQueue = saved.catch(() => {});
    return this.runBusy(async () => {
      this.renderClasses(await saved.finally(() => cells.forEach((cell) => (cell.isSaving = false))));
      cells.forEach((cell, index) => (cell.assignedClass = names[index]));
      this.renderCells();
      await this.onChange();
    });
  }

  undoChange() {
    return this.runBusy(async () => {
      await this.saveQueue;
      const rows = await postApi("undo");
      showMessage(`Undone for ${formatCount(rows.length, "detection")}.`);
      this.renderClasses(await getApi("classes"));
      await this.onChange(rows);
    });
  }
}
