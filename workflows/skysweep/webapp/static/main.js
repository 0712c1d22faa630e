// Entry point and hash router. A page's module exports `createPage(storeInfo)`, which returns {open, keys}.
import { $, createCombobox, createElement, formatNumber, showMessage } from "./dom.js";
import { getApi, postToUrl } from "./http.js";
import { bindKeys, showKeyHelp } from "./keys.js";

addEventListener("unhandledrejection", (event) => showMessage(event.reason.message, true));

const storeInfo = await getApi("about");
const [defaultPage] = storeInfo.pages;
const loadedPages = {};
let currentPage;

async function handleRoute() {
  const [requestedName, ...segments] = location.hash.slice(1).split("/");
  const { name, script } = storeInfo.pages.find((page) => page.name === requestedName) ?? defaultPage;
  for (const link of $("nav").children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== name;
  bindKeys([]);
  currentPage = await (loadedPages[name] ??= import(script).then((module) => module.createPage(storeInfo)));
  bindKeys(currentPage.keys);
  await currentPage.open(segments.length ? decodeURIComponent(segments.join("/")) : null);
}

function initSearchBox() {
  const combobox = createCombobox($("#search"));
  combobox.input.oninput = () => combobox.setOptions([]);
  $("#search").onsubmit = async (event) => {
    event.preventDefault();
    const options = (await getApi("search", { text: combobox.input.value })).map((match) => ({
      text: match.id,
      detail: match.arcseconds == null ? "" : `${formatNumber(match.arcseconds, 2)}″`,
      onSelect: () => (location.hash = `${currentPage.searchTarget ?? defaultPage.name}/${encodeURIComponent(match.id)}`),
    }));
    if (options.length === 1) combobox.selectOption(options[0]);
    else combobox.setOptions(options);
  };
}

document.title = `${storeInfo.path.split("/").pop()} · skysweep`;
$("nav").append(...storeInfo.pages.map(({ name, title }) => createElement("a", { href: `#${name}` }, title)));
$("#store").onchange = (event) => location.assign(`?store=${event.target.value}`);
Object.assign($("#notice"), { textContent: storeInfo.notice, hidden: !storeInfo.notice });
$("#help").onclick = showKeyHelp;
$("#logout").onclick = () => postToUrl("logout").then(() => location.reload());
initSearchBox();
addEventListener("hashchange", handleRoute);
handleRoute();
