// The current object's heading, measurements, catalogue matches, neighbours and most deviant features.
import { $, createElement, createMutedText, formatNumber } from "./dom.js";

const createObjectLink = ({ id, tags }, detail) =>
  createElement("a", { href: `#review/${encodeURIComponent(id)}` }, createElement("span", {}, id), createMutedText([...tags, detail].join(" · ")));

export function renderDetails(object, title, selectObject) {
  $("#name").textContent = title;
  $("#verdict").textContent = object.verdict;
  const position = object.ra != null && `${object.ra.toFixed(5)}  ${object.dec < 0 ? "" : "+"}${object.dec.toFixed(5)}`;
  $("#position").textContent = [object.rank && `rank ${object.rank}`, object.entry == null && "not a candidate", position].filter(Boolean).join(" · ");
  const renderSibling = (entry, index) => createElement("button", { disabled: entry === object.entry, title: "Another of its candidates", onclick: () => selectObject(object.row, entry) }, index + 1);
  $("#siblings").replaceChildren(...(object.entries.length > 1 ? object.entries.slice(0, 12).map(renderSibling) : []));
  $("#links").replaceChildren(...Object.entries(object.links).map(([site, href]) => createElement("a", { href, target: "_blank", rel: "noreferrer" }, `${site} ↗`)));
  const measurements = object.measures.filter(([, value]) => value != null && value !== "");
  $("#measures").replaceChildren(
    ...measurements.flatMap(([name, value, unit, description]) => [
      createElement("dt", { title: description }, name),
      createElement("dd", {}, `${formatNumber(value, /period|time|epoch/.test(name) ? 8 : 4)} `, createMutedText(unit)),
    ]),
  );
  $("#known").replaceChildren(...object.known.map(([name, type, separation]) => createElement("div", {}, `${name} `, createMutedText(`${type} ${formatNumber(separation, 2)}″`))));
  $("#neighbours").replaceChildren(...object.neighbours.map((neighbour) => createObjectLink(neighbour, `${formatNumber(neighbour.arcseconds, 2)}″`)));
  for (const selector of ["#features", "#similar"]) $(selector).replaceChildren(createMutedText("…"));
}

export function renderSimilarity({ features, similar }) {
  const renderFeature = ({ name, value, median, quantile, description }) => {
    const title = `${description}. The median is ${formatNumber(median)}, and ${formatNumber(100 * quantile, 3)}% are lower.`;
    const gauge = createElement("div", { className: "gauge", "--value": `${100 * quantile}%` });
    return createElement("div", { className: "feature", title }, createElement("span", {}, name), createElement("span", {}, formatNumber(value, 3)), gauge);
  };
  $("#features").replaceChildren(...features.map(renderFeature));
  $("#similar").replaceChildren(...similar.map((object) => createObjectLink(object, formatNumber(object.distance, 2))));
}
