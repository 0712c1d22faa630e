// DOM helpers. Elements are built from text nodes, never from HTML, so user input cannot become markup.

export const $ = (selector) => document.querySelector(selector);

export function createElement(tagName, properties = {}, ...children) {
  const element = document.createElement(tagName);
  for (const [key, value] of Object.entries(properties)) {
    if (key.startsWith("--")) element.style.setProperty(key, value);
    else element[key] = value;
  }
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export const createMutedText = (text) => createElement("span", { className: "muted" }, text);

// Each option is [value, text]. `value` stays selected if it is among them.
export function fillSelect(select, options, value = select.value) {
  select.replaceChildren(...options.map(([key, text]) => createElement("option", { value: key }, text)));
  if (options.some(([key]) => key === value)) select.value = value;
}

export function formatNumber(value, digits = 4) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value !== "number" || Number.isInteger(value) && Math.abs(value) < 1e9) return String(value ?? "");
  const magnitude = Math.abs(value);
  if (magnitude >= 1e7 || magnitude < 1e-4) return value.toExponential(2);
  return magnitude >= 1e4 ? value.toFixed(Math.max(0, digits - 4)) : String(Number(value.toPrecision(digits)));
}

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

export const formatTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

export const createHistoryItem = (event) =>
  createElement("li", { className: event.undone ? "undone" : "" }, `${event.user} ${event.change} `, createMutedText(formatTime(event.time)));

// Returns a function that runs an async task. `page` has aria-busy set while any such task is pending.
export function createBusyTracker(page) {
  let pendingCount = 0;
  return async (task) => {
    page.ariaBusy = ++pendingCount > 0;
    try {
      return await task();
    } finally {
      page.ariaBusy = --pendingCount > 0;
    }
  };
}

let hideTimer;
export function showMessage(text, isError = false) {
  const message = $("#message");
  Object.assign(message, { textContent: text, hidden: false, className: isError ? "error" : "" });
  clearTimeout(hideTimer);
  hideTimer = setTimeout(() => (message.hidden = true), isError ? 10000 : 2500);
}

// A text input with a popup of options, each {text, detail, onSelect}, navigated with the arrow keys and Enter.
export function createCombobox(form) {
  const input = form.querySelector("input");
  const popup = form.querySelector(".popup");
  let options = [];
  let activeIndex = 0;
  const selectOption = (option) => {
    input.value = "";
    input.blur();
    return option.onSelect();
  };
  const renderOption = (option, index) =>
    createElement("div", { ariaSelected: index === activeIndex, onmousedown: () => selectOption(option) }, createElement("span", {}, option.text), createMutedText(option.detail));
  const setOptions = (newOptions, index = 0) => {
    [options, activeIndex] = [newOptions, index];
    popup.replaceChildren(...options.map(renderOption));
    popup.hidden = !options.length;
  };
  input.addEventListener("blur", () => setOptions([]));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!options.length || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) setOptions(options, (activeIndex + step + options.length) % options.length);
    else selectOption(options[activeIndex]);
  });
  return { input, setOptions, selectOption };
}
