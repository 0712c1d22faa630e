// The Knowledge base page: the tag taxonomy, and import and export of the label database.
import { $, createElement, createMutedText, fillSelect, formatCount, showMessage } from "./dom.js";
import { buildUrl, getApi, postApi, postToUrl } from "./http.js";

const quoteForShell = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

export function createPage(storeInfo) {
  const form = $("#tag-form");
  let [taxonomy, editedTerm] = [[], null];

  // A null `term` resets the form, to define a new tag.
  function editTerm(term) {
    editedTerm = term;
    const options = taxonomy.filter((other) => other !== term).map((other) => [other.tag, other.path]);
    form.querySelector("h3").textContent = term ? `Change ${term.tag}` : "New tag";
    form.elements.name.value = term?.tag ?? "";
    fillSelect(form.elements.parent, [["", "nothing"], ...options], term?.path.split("/").at(-2) ?? "");
    fillSelect(form.elements.merge_into, [["", "nothing"], ...options], "");
    form.elements.merge_into.parentElement.hidden = !term;
    const renderNode = (node) =>
      createElement("button", { "--depth": node.depth, ariaPressed: node === term, onclick: () => editTerm(node) }, createElement("span", {}, node.tag), createMutedText(node.objects || ""));
    $("#tree").replaceChildren(...taxonomy.map(renderNode));
  }

  function renderExportLinks() {
    const parameters = { form: $("#form").value, everything: $("#everything").checked };
    const tables = { objects: "Labelled objects", history: "The full history", tags: "The tag tree" };
    $("#exports").replaceChildren(
      ...Object.entries(tables).map(([table, title]) => createElement("a", { href: buildUrl("export", { table, ...parameters }) }, title)),
      ...Object.entries(storeInfo.exports).map(([name, title]) => createElement("a", { href: buildUrl("download", { name }) }, title)),
    );
  }

  async function open() {
    taxonomy = await getApi("tree");
    editTerm(null);
    const goalOption = ["", "interesting"].includes($("#goal").value) ? [] : [`--goal=${$("#goal").value}`];
    const formatCommand = (words) => ["skysweep", ...words, "--labels", storeInfo.labels, ...goalOption].map(quoteForShell).join(" ");
    $("#commands").replaceChildren(...Object.entries(storeInfo.commands).flatMap(([title, words]) => [createElement("h3", {}, title), createElement("code", {}, formatCommand(words))]));
  }

  form.onreset = (event) => {
    event.preventDefault();
    editTerm(null);
  };
  form.onsubmit = async (event) => {
    event.preventDefault();
    const { name, parent, merge_into } = Object.fromEntries(new FormData(form));
    if (merge_into && !confirm(`Merge ${editedTerm.tag} into ${merge_into}? This cannot be undone.`)) return;
    await (editedTerm ? postApi("edit_tag", { tag: editedTerm.tag, name, parent, merge_into }) : postApi("new_tag", { name, parent }));
    await open();
  };
  $("#form").onchange = $("#everything").onchange = renderExportLinks;
  $("#upload").onchange = async ({ target }) => {
    const [file] = target.files;
    const counts = await postToUrl(buildUrl("upload", { name: file.name }), file).finally(() => (target.value = ""));
    const warning = counts.rows_left_out ? ` ${formatCount(counts.rows_left_out, "row")} had no id or position.` : "";
    const labelCount = storeInfo.object_kind === "detection" ? formatCount(counts.classes, "class") : formatCount(counts.answers, "answer");
    showMessage(`Imported ${formatCount(counts.tags, "tag")}, ${labelCount} and ${formatCount(counts.notes, "note")}.${warning}`, Boolean(warning));
    await open();
  };
  renderExportLinks();
  return { open, keys: [] };
}
