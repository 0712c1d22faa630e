// Keyboard shortcuts of the current page. A binding is [space-separated keys, description, handler].
import { $, createElement } from "./dom.js";

let bindings = [];
const GLOBAL_BINDINGS = [
  ["/", "Search by id or position", () => $("#search input").focus()],
  ["?", "These keys", showKeyHelp],
];

export function bindKeys(pageBindings) {
  bindings = [...pageBindings, ...GLOBAL_BINDINGS];
}

export function showKeyHelp() {
  const renderBinding = ([keys, description]) => [
    createElement("dt", {}, ...keys.split(" ").flatMap((key) => [createElement("kbd", {}, key), " "])),
    createElement("dd", {}, description),
  ];
  $("#keys dl").replaceChildren(...bindings.flatMap(renderBinding));
  $("#keys").showModal();
}

const KEY_NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc", Delete: "Del", Backspace: "Del", " ": "Space" };

document.addEventListener("keydown", (event) => {
  if (event.defaultPrevented || $("#keys").open || event.metaKey || (event.ctrlKey !== event.altKey)) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.target.matches("button, a, input") && ["Enter", " "].includes(event.key)) return;
  const key = KEY_NAMES[event.key] ?? (event.key.length === 1 ? event.key.toLowerCase() : event.key);
  const binding = bindings.find(([keys]) => keys.split(" ").includes(key));
  if (!binding) return;
  event.preventDefault();
  binding[2](key, event);
});

// A control activated by the pointer loses focus, so that the shortcuts keep working.
let isPointerInput = false;
document.addEventListener("pointerdown", () => (isPointerInput = true));
document.addEventListener("keydown", () => (isPointerInput = false), true);
document.addEventListener("change", (event) => isPointerInput && event.target.matches("select, [type=checkbox]") && event.target.blur());
document.addEventListener("click", (event) => isPointerInput && event.target.closest("button, a")?.blur());
