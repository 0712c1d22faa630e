// The panel with the current object's tags, notes and history.
import { $, createCombobox, createElement, createHistoryItem, fillSelect, formatCount, formatTime } from "./dom.js";
import { getApi } from "./http.js";

const DEFAULT_QUICK_TAGS = ["artefact", "variable", "transient", "AGN", "supernova", "flare", "eclipsing binary", "planet", "uncertain"];

// `saveChange(endpoint, parameters)` posts one change for the current object.
export function createLabelPanel(saveChange) {
  const combobox = createCombobox($("#add-tag"));
  let [taxonomy, tags, quickTags] = [[], [], []];
  const isDefined = (name) => taxonomy.some((term) => term.tag === name);

  async function toggleTag(name) {
    await saveChange("tag", { name, present: !tags.includes(name) });
    if (!isDefined(name)) await loadTaxonomy();
  }

  async function loadTaxonomy() {
    taxonomy = await getApi("tree");
    const options = taxonomy.map((term) => [term.tag, `${"\u2003".repeat(term.depth)}${term.tag}`]);
    fillSelect($("#with-tag"), [["", "Any tag"], ...options]);
    fillSelect($("#goal"), [["interesting", "Interesting?"], ...options.map(([tag, text]) => [tag, `${text}?`])]);
    // The existing `quickTags` come first, so that a digit key keeps its tag while the page is open.
    const usedTerms = taxonomy.filter((term) => term.objects).sort((a, b) => b.objects - a.objects);
    quickTags = [...new Set([...quickTags, ...usedTerms.map((term) => term.tag), ...DEFAULT_QUICK_TAGS])].filter(isDefined).slice(0, 9);
    $("#quick-tags").replaceChildren(...quickTags.map((name, index) => createElement("button", { onclick: () => toggleTag(name) }, createElement("kbd", {}, index + 1), ` ${name}`)));
  }

  combobox.input.oninput = () => {
    const text = combobox.input.value.trim();
    // 0 for an exact match, larger for a weaker one, and -1 for none.
    const rankMatch = ({ tag, path }) => {
      const [name, query] = [tag.toLowerCase(), text.toLowerCase()];
      return [name === query, name.startsWith(query), name.includes(query), path.toLowerCase().includes(query)].indexOf(true);
    };
    const matches = taxonomy.filter((term) => rankMatch(term) >= 0).sort((a, b) => rankMatch(a) - rankMatch(b));
    const options = matches.slice(0, 8).map(({ tag, path }) => ({ text: tag, detail: tags.includes(tag) ? "remove" : path.split("/").at(-2) ?? "", onSelect: () => toggleTag(tag) }));
    const isNew = !matches.length || rankMatch(matches[0]) > 0;
    combobox.setOptions(text ? [...options, ...(isNew ? [{ text, detail: "new tag", onSelect: () => toggleTag(text) }] : [])] : []);
  };
  $("#add-tag").onsubmit = (event) => event.preventDefault();
  $("#note").onkeydown = async (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    // The text area is cleared only after the server has acknowledged the note.
    if ($("#note").value.trim()) await saveChange("note", { text: $("#note").value });
    $("#note").value = "";
    $("#note").blur();
  };

  function renderLabels(labels) {
    tags = labels.tags;
    $("#yes").ariaPressed = labels.answer === true;
    $("#no").ariaPressed = labels.answer === false;
    $("#tally").textContent = `${formatCount(labels.positives, "find")} in ${labels.answered.toLocaleString("en")}`;
    $("#tags").replaceChildren(...tags.map((name) => createElement("button", { title: "Remove", onclick: () => toggleTag(name) }, name)));
    $("#notes").replaceChildren(...labels.notes.map((note) => createElement("p", {}, note.text, createElement("small", { className: "muted" }, `${note.user}, ${formatTime(note.time)}`))));
    $("#history").replaceChildren(...labels.history.map(createHistoryItem));
  }

  const keys = [
    ["t", "Add or remove a tag, by typing its name", () => combobox.input.focus()],
    ["1 2 3 4 5 6 7 8 9", "Add or remove a frequent tag", (key) => quickTags[key - 1] && toggleTag(quickTags[key - 1])],
    ["c", "Write a note; Enter saves it", () => $("#note").focus()],
  ];
  return { renderLabels, loadTaxonomy, keys };
}
