const MOST_OUTLINED = 20; // For each photo.
const PATCHES_OUTLINED = 6;

export const part = (id) => document.getElementById(id);
export const percent = (share) => `${Math.round(100 * share)}%`;

/** Strings among the children become text, never markup. */
export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

/** The response, or an error whose message is for the person and whose `reply` is the server's. */
export async function call(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new Error("The server did not answer. Is it still running?");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({}));
  const message = reply.error ?? `The server failed (status ${response.status}). Its terminal says why.`;
  throw Object.assign(new Error(message), { reply });
}

/** An amount comes with its unit, and with the interval that likely holds the true one. */
export function spelled({ answer, interval }, kind) {
  if (kind?.name !== "amount") return answer;
  const [low, high] = (interval ?? []).map((end) => Number(end.toPrecision(Math.abs(end) < 1000 ? 3 : 6)));
  return `${answer} ${kind.unit}`.trim() + (interval ? ` (likely ${low} to ${high})` : "");
}

function drawing(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** A photo under a sheet for regions, which keeps to the photo however that is fitted. */
export function frameOf(src, alt) {
  const [image, sheet] = [make("img", { src, alt }), drawing("svg", { "aria-hidden": true })];
  sheet.append(drawing("g", {}));
  image.addEventListener("load", () => {
    sheet.setAttribute("viewBox", `0 0 ${image.naturalWidth} ${image.naturalHeight}`);
    sheet.firstChild.setAttribute("transform", `scale(${image.naturalWidth} ${image.naturalHeight})`);
  });
  return make("div", { className: "frame" }, image, sheet);
}

/**
 * A few regions are outlined, the heaviest most boldly. With `mayTint`, a whole grid of patches is a
 * heat map. Without it, only the heaviest are drawn, so that no colour in the photo changes.
 */
export function drawRegions(regions = [], mayTint = false) {
  const sheets = [...document.querySelectorAll(".frame")].map((frame) => frame.querySelector("g"));
  sheets.forEach((sheet) => sheet?.replaceChildren());
  const ranked = regions.filter(({ weight }) => weight > 0).sort((a, b) => b.weight - a.weight);
  const isGrid = regions.length > MOST_OUTLINED * sheets.length;
  const isHeat = isGrid && mayTint;
  for (const { view, box, weight } of isGrid && !isHeat ? ranked.slice(0, PATCHES_OUTLINED) : ranked) {
    const [[x, y, right, bottom], share] = [box, weight / ranked[0].weight];
    const look = isHeat ? { class: "region heat", opacity: 0.6 * share } : { class: "region", opacity: Math.max(share, 0.25) };
    sheets[view]?.append(drawing("rect", { x, y, width: right - x, height: bottom - y, ...look }));
  }
  part("box-choice").hidden = !ranked.length;
}
