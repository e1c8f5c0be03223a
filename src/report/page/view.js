// What the charts share: making elements, the colours, the tooltip and the chosen tensor.

const byId = (id) => document.getElementById(id);

// Strings among the children become text nodes. Nothing on this page is ever parsed as markup.
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const hint = (text) => html("span", { class: "hint" }, text);
const swatch = (colour) => html("span", { class: "swatch", style: `background:${colour}` });

// From worst to best. Red against blue stays apart for readers who confuse red and green.
const RAMP = [[196, 42, 78], [244, 170, 104], [236, 220, 150], [156, 208, 172], [96, 178, 192], [58, 126, 184]];
const NARROWEST_SCALE_DB = 6;

function colourScale(rows) {
  const finite = rows.map((row) => row.snr).filter(Number.isFinite);
  const [least, most] = extent(finite);
  const low = Math.floor(least), high = Math.max(Math.ceil(most), low + NARROWEST_SCALE_DB);
  const colour = (snr) => {
    if (!Number.isFinite(snr)) return snr > 0 ? "var(--faint)" : "var(--broken)";
    const place = ((snr - low) / (high - low)) * (RAMP.length - 1);
    const i = Math.min(Math.floor(place), RAMP.length - 2);
    return `rgb(${RAMP[i].map((c, k) => Math.round(c + (RAMP[i + 1][k] - c) * (place - i)))})`;
  };
  return { low, high, colour, isEmpty: finite.length === 0 };
}

// Round numbers from `low` to `high`, at most about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

const linear = (low, high, from, to) => (x) => from + ((x - low) / (high - low)) * (to - from);

// Any element with data-row stands for that tensor, and with data-among for the worst of several.
const standsFor = (rows) => ({ "data-row": worstOf(rows).id, "data-among": rows.length });

function showTooltip(event) {
  const tooltip = byId("tooltip"), target = event.target.closest("[data-among]");
  tooltip.hidden = !target;
  if (!target) return;
  const row = report.rows[target.dataset.row], among = Number(target.dataset.among);
  const others = among > 1 ? ` · worst of ${formatCount(among)}` : "";
  tooltip.replaceChildren(html("div", { class: "name" }, row.name), `${formatSnr(row.snr)} · ${row.types}${others}`);
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 12, room))}px`;
  tooltip.style.top = `${Math.max(0, event.clientY - tooltip.offsetHeight - 10)}px`;
}

function markChosen(row) {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  for (const element of document.querySelectorAll(`[data-row="${row.id}"]`)) element.classList.add("chosen");
  const dot = document.querySelector("circle.chosen");
  dot?.parentNode.append(dot); // in front of its neighbours
}
