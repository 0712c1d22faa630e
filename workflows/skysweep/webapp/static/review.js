// The review page: displays one object at a time, and each answer determines the next suggestion.
// The plots come from the module `storeInfo.view_script`, whose `createView(storeInfo)` returns
// {showObject, keys, formatName?}, or null if it has nothing to plot.
import { renderDetails, renderSimilarity } from "./details.js";
import { $, createBusyTracker, showMessage } from "./dom.js";
import { createStaleFilter, getApi, postApi } from "./http.js";
import { createLabelPanel } from "./labels.js";
import { createList } from "./list.js";
import { createSkyMap } from "./sky.js";

export async function createPage(storeInfo) {
  const getGoal = () => $("#goal").value || "interesting";
  const getLearnerSettings = () => ({ goal: getGoal(), method: $("#method").value.replace("list", "default") });
  const list = createList(storeInfo, selectObject, getLearnerSettings);
  const labelPanel = createLabelPanel(saveChange);
  const [view, skyMap] = await Promise.all([import(storeInfo.view_script).then((module) => module.createView(storeInfo)), createSkyMap(selectObject)]);
  const [dropStaleObject, dropStaleSimilarity] = [createStaleFilter(), createStaleFilter()];
  const [runBusy, isBusy] = [createBusyTracker($("#review")), () => $("#review").ariaBusy === "true"];
  let [current, skipped, saveQueue] = [null, [], Promise.resolve()];

  function selectObject(row, entry) {
    return runBusy(async () => {
      const plotsReady = view?.showObject({ row, entry });
      const responses = await dropStaleObject(Promise.all([getApi("facts", { row, entry }), getApi("labels", { row, goal: getGoal() })]));
      if (!responses) return;
      [current] = responses;
      const hash = `#review/${encodeURIComponent(current.id)}`;
      if (location.hash !== hash && !$("#review").hidden) history[location.hash.includes("/") ? "pushState" : "replaceState"](null, "", hash);
      renderDetails(current, view?.formatName?.(current) ?? current.id, selectObject);
      renderLabels(responses[1]);
      list.selectEntry(current.entry);
      skyMap.markCurrent(current);
      dropStaleSimilarity(getApi("similarity", { row })).then((similarity) => similarity && renderSimilarity(similarity));
      await plotsReady;
    });
  }

  function renderLabels(labels) {
    if (labels.row === current.row) labelPanel.renderLabels(labels);
    list.setAnswer(labels.row, labels.answer);
  }

  // Requests are queued, so that the server applies changes in the order in which they were made.
  function saveChange(endpoint, parameters) {
    if (!current || isBusy()) return Promise.reject(new Error("Wait until the object has loaded."));
    const content = { row: current.row, goal: getGoal(), ...parameters };
    const saved = saveQueue.then(() => postApi(endpoint, content)).then(renderLabels);
    saveQueue = saved.catch(() => {});
    return saved;
  }

  const refreshPositives = async () => skyMap.markPositives(await getApi("positives", { goal: getGoal() }));

  async function moveSelection(step) {
    const item = await list.getAdjacentItem(step);
    if (item) await selectObject(item.row, item.entry);
    else showMessage("That is the end of the list.");
  }

  const selectNext = () =>
    runBusy(async () => {
      if ($("#method").value === "list") return moveSelection(1);
      const row = await postApi("suggest", { skipped, ...getLearnerSettings() });
      if (row != null) return selectObject(row, null);
      showMessage(skipped.length ? "Only those that you skipped are left." : storeInfo.rows ? "Every candidate has an answer." : "There are no candidates.");
      skipped = [];
      if (!current) await moveSelection(1);
    });

  // A key that auto-repeats, or is pressed during loading, would label an object that was never displayed.
  const requireLoaded = (action) => (_, event) => !isBusy() && current && !event?.repeat && action();

  const submitAnswer = (answer) => {
    const saved = saveChange("answer", { answer });
    return runBusy(async () => {
      await saved;
      refreshPositives();
      if (answer != null) await selectNext();
    });
  };

  function skipObject() {
    skipped.push(current.row);
    return selectNext();
  }

  const undoChange = () =>
    runBusy(async () => {
      await saveQueue;
      const [row] = await postApi("undo");
      showMessage("Undone.");
      refreshPositives();
      await selectObject(row, row === current.row ? current.entry : null);
    });

  const actions = { yes: () => submitAnswer(true), no: () => submitAnswer(false), skip: skipObject, undo: undoChange };
  for (const [id, action] of Object.entries(actions)) $(`#${id}`).onclick = actions[id] = requireLoaded(action);
  $("#goal").onchange = () => {
    skipped = [];
    return Promise.all([list.loadFirstPage(), refreshPositives(), $("#method").value === "list" ? selectObject(current.row, current.entry) : selectNext()]);
  };
  $("#method").onchange = () => $("#method").value !== "list" && selectNext();

  async function open(objectId) {
    await labelPanel.loadTaxonomy();
    if (!current) list.loadFirstPage();
    refreshPositives();
    if (objectId != null) {
      const [match] = await getApi("search", { text: objectId });
      await selectObject(match.row, null);
    } else await (current ? selectObject(current.row, current.entry) : selectNext());
  }

  const keys = [
    ["y", "Yes, and go to the next", actions.yes],
    ["n", "No, and go to the next", actions.no],
    ["s", "Skip", actions.skip],
    ["u", "Undo your last change", actions.undo],
    ["x", "Clear the answer", requireLoaded(() => submitAnswer(null))],
    ...labelPanel.keys,
    ["j k", "Down and up the list", (key) => moveSelection(key === "j" ? 1 : -1)],
    ["b", "Back to the previous object", () => history.back()],
    ["l", "The most similar object", () => $("#similar a")?.click()],
    ...(view?.keys ?? []),
  ];
  return { open, keys };
}
