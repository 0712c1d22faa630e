// The sortable list of entries, with infinite scrolling.
import { $, createElement, fillSelect, formatNumber } from "./dom.js";
import { createStaleFilter, getApi } from "./http.js";

const DESCENDING_BY_DEFAULT = /score|snr/;

export function createList(storeInfo, selectObject, getLearnerSettings) {
  const [body, dropStalePage] = [$("#list tbody"), createStaleFilter()];
  let [items, hasPrevious, hasNext, descending, pendingLoad, selectedEntry] = [[], false, false, false, null, null];

  // `cursor` is an entry, not an offset, because new answers remove entries from a filtered list between requests.
  function loadPage(cursor) {
    const filters = { sort: $("#sort").value, descending, only: $("#only").value, tag: $("#with-tag").value };
    const request = dropStalePage(getApi("entries", { ...filters, ...getLearnerSettings(), ...cursor })).then((page) => page && insertPage(page, cursor));
    const load = request.finally(() => pendingLoad === load && (pendingLoad = null));
    return (pendingLoad = load);
  }

  function insertPage(page, { after, before }) {
    const names = Object.keys(page.cells);
    const renderHeader = (name) => {
      const ariaSort = name === $("#sort").value ? (descending ? "descending" : "ascending") : null;
      return createElement("th", { ariaSort, onclick: () => sortByColumn(name) }, name.replace("object_id", "id").replaceAll("_", " "));
    };
    const newItems = page.entries.map((entry, index) => {
      const cells = names.map((name) => createElement("td", {}, formatNumber(page.cells[name][index], ["ra", "dec", "period"].includes(name) ? 6 : 3)));
      const item = { entry, row: page.rows[index], element: createElement("tr", { onclick: () => selectObject(item.row, entry) }, ...cells) };
      renderAnswer(item, page.answers[index]);
      return item;
    });
    const list = $("#list");
    const { scrollTop, scrollHeight } = list;
    items = after != null ? [...items, ...newItems] : before != null ? [...newItems, ...items] : newItems;
    if (after == null) hasPrevious = page.earlier;
    if (before == null) hasNext = page.more;
    $("#list thead").replaceChildren(createElement("tr", {}, ...names.map(renderHeader)));
    body.replaceChildren(...items.map((item) => item.element));
    if (before != null) list.scrollTop = scrollTop + list.scrollHeight - scrollHeight;
    $("#total").textContent = page.total.toLocaleString("en");
    renderSelection();
  }

  const renderAnswer = (item, answer) => (item.element.className = answer == null ? "" : answer ? "yes" : "no");

  function renderSelection() {
    for (const item of items) item.element.ariaSelected = item.entry === selectedEntry;
  }

  const loadNextPage = () => loadPage({ after: items.at(-1).entry });
  const loadPreviousPage = () => loadPage({ before: items[0].entry });
  const findItem = (entry) => items.find((item) => item.entry === entry);

  function loadFirstPage() {
    $("#list").scrollTop = 0;
    return loadPage({});
  }

  function sortByColumn(name) {
    descending = name === $("#sort").value ? !descending : DESCENDING_BY_DEFAULT.test(name);
    $("#sort").value = name;
    loadFirstPage();
  }

  fillSelect($("#sort"), [["", "Unsorted"], ...storeInfo.sortable.map((name) => [name, name])]);
  $("#sort").onchange = () => {
    descending = DESCENDING_BY_DEFAULT.test($("#sort").value);
    loadFirstPage();
  };
  $("#only").onchange = $("#with-tag").onchange = loadFirstPage;
  $("#list").onscroll = ({ target }) => {
    if (pendingLoad) return;
    if (hasNext && target.scrollTop + 2 * target.clientHeight > target.scrollHeight) loadNextPage();
    else if (hasPrevious && target.scrollTop < target.clientHeight / 2) loadPreviousPage();
  };

  return {
    loadFirstPage,
    async selectEntry(entry) {
      selectedEntry = entry;
      renderSelection();
      await pendingLoad;
      const needsLoad = entry != null && entry === selectedEntry && !findItem(entry) && (hasPrevious || hasNext);
      if (needsLoad) await loadPage({ around: entry });
      findItem(selectedEntry)?.element.scrollIntoView({ block: needsLoad ? "center" : "nearest" });
    },
    setAnswer: (row, answer) => items.filter((item) => item.row === row).forEach((item) => renderAnswer(item, answer)),
    async getAdjacentItem(step) {
      await pendingLoad;
      const getIndex = () => items.indexOf(findItem(selectedEntry)) + step;
      if (getIndex() >= items.length && hasNext) await loadNextPage();
      if (getIndex() === -1 && hasPrevious) await loadPreviousPage();
      return items[Math.max(getIndex(), 0)];
    },
  };
}
