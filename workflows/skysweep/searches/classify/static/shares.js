// The Shares page: the estimated fraction of each class, compared between pipeline runs.
import { $, createBusyTracker, createElement, createMutedText } from "../dom.js";
import { getApi } from "../http.js";

const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const formatInterval = ({ low, high }) => `${formatPercent(low)} to ${formatPercent(high)}`;
const getVerdictStyle = ({ verdict }) => ({ significant: "significant", "by the forest alone": "unaudited" })[verdict] ?? "";
const createRow = (tagName, ...cells) => createElement("tr", {}, ...cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : createElement(tagName, {}, cell))));

function renderTotals(estimates, runs) {
  const maxFraction = Math.max(...estimates.map(({ high }) => high));
  const toWidth = (fraction) => `${(100 * fraction) / maxFraction}%`;
  const renderBar = ({ low, high, share }) => createElement("div", { className: "interval", "--low": toWidth(low), "--high": toWidth(high), "--value": toWidth(share) });
  const renderChange = (item) => createElement("td", { className: getVerdictStyle(item) }, item.change == null ? "" : `${item.change > 0 ? "+" : ""}${formatPercent(item.change)} ${item.verdict}`);
  const renderEstimate = (item, index) =>
    createRow("td", index ? "" : item.class, createMutedText(item.store), formatPercent(item.share), createMutedText(formatInterval(item)), renderBar(item), item.count.toLocaleString("en"), renderChange(item));
  const byClass = [...Map.groupBy(estimates, (item) => item.class).values()].sort((a, b) => b[0].share - a[0].share);
  return [createRow("th", "class", "run", "share", "95% interval", "", "detections", runs.length > 1 ? "change" : ""), ...byClass.flatMap((items) => items.map(renderEstimate))];
}

function renderGroups(estimates, runs) {
  const names = [...new Set(estimates.map((item) => item.class))];
  const renderCell = (items) => {
    const byRun = runs.map((run) => items.find((item) => item.run === run));
    const title = items.map((item) => `${item.store}: ${formatInterval(item)} ${item.verdict ?? ""}`).join("\n");
    return createElement("td", { title, className: items.map(getVerdictStyle).find(Boolean) ?? "" }, byRun.map((item) => (item ? formatPercent(item.share) : "none")).join(" → "));
  };
  const groups = [...Map.groupBy(estimates, (item) => item.group)];
  return [createRow("th", $("#by").value, ...names), ...groups.map(([group, items]) => createRow("td", group, ...names.map((name) => renderCell(items.filter((item) => item.class === name)))))];
}

export function createPage() {
  const runBusy = createBusyTracker($("#shares"));
  const open = () =>
    runBusy(async () => {
      const by = $("#by").value;
      const estimates = await getApi("shares", { by });
      const runs = Map.groupBy(estimates.filter((item) => item.class === estimates[0].class), (item) => item.run);
      $("#audits").textContent = [...runs.values()].map((items) => `${items[0].store}: ${items.reduce((sum, item) => sum + item.audited, 0)} audited`).join(" · ");
      $("#share-table").replaceChildren(...(estimates.length ? (by ? renderGroups : renderTotals)(estimates, [...runs.keys()]) : [createRow("td", "No detection has a class yet.")]));
    });
  $("#by").onchange = open;
  return { open, keys: [] };
}
