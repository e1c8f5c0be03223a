// Layers across, roles down. Where a cell has to hold several tensors, it shows the worst.

const MOST_ROLES = 32, MOST_COLUMNS = 96, MOST_CHIPS = 12, MOST_LAYER_LABELS = 16;
const STAGE_AND_BLOCK = /(?=\d)(?<=^\D*[a-z])\d+\.\d+(?![a-z\d])/gi; // layer3.1.conv2
const LONE_NUMBER = /(?<![a-z\d])\d+(?![a-z\d])/gi; // blk.7.ffn_up
const TRAILING_NUMBER = /(?<!\d)\d+(?![a-z\d])/gi; // fc1

// "blk.7.ffn.2.weight" is in layer 7, with the role "blk.*.ffn.*.weight".
function placeOf(row, patterns) {
  for (const pattern of patterns) {
    const numbers = row.name.match(pattern);
    if (numbers) return { row, layer: numbers[0], role: row.name.replace(pattern, "*") };
  }
  return { row };
}

// The 1 of "fc1" is a layer only in a model that numbers nothing else.
function placesOf(rows) {
  const places = rows.map((row) => placeOf(row, [STAGE_AND_BLOCK, LONE_NUMBER]));
  return places.some((place) => place.role) ? places : rows.map((row) => placeOf(row, [TRAILING_NUMBER]));
}

// Drops what tells no role from another: a shared "model.layers.*." and the ending ".weight".
function roleLabels(roles) {
  const prefix = roles[0].match(/^[^*]*\*[./]/)?.[0] ?? "";
  const start = roles.every((role) => role.startsWith(prefix) && role !== prefix) ? prefix.length : 0;
  return roles.map((role) => role.slice(start).replace(/(?<=.)\.weight$/, ""));
}

function worstRoles(roles) {
  const ranked = [...roles].map(([role, places]) => [role, worstOf(places.map((place) => place.row))]);
  const kept = new Set(ranked.sort((a, b) => worstFirst(a[1], b[1])).slice(0, MOST_ROLES).map(([role]) => role));
  return [...roles.keys()].filter((role) => kept.has(role)).sort(naturally);
}

function heatCell(places, scale) {
  if (!places) return html("div");
  const rows = places.map((place) => place.row);
  return html("div", { class: "cell", style: `background:${scale.colour(worstOf(rows).snr)}`, ...standsFor(rows) });
}

function heatGrid(places, scale) {
  const roles = groupBy(places, (place) => place.role), shown = worstRoles(roles), labels = roleLabels(shown);
  const layers = [...new Set(shown.flatMap((role) => roles.get(role).map((place) => place.layer)))].sort(naturally);
  const perColumn = Math.ceil(layers.length / MOST_COLUMNS), width = Math.ceil(layers.length / perColumn);
  const columnOf = new Map(layers.map((layer, i) => [layer, Math.floor(i / perColumn)]));
  const acrossColumns = (make) => Array.from({ length: width }, (_, column) => make(column));
  const height = Math.max(14, Math.min(56, Math.floor(220 / shown.length)));
  const grid = html("div", {
    class: width > MOST_COLUMNS / 2 ? "grid dense" : "grid",
    style: `grid-template-columns:fit-content(34%) repeat(${width},minmax(0,1fr));--cell-height:${height}px`,
  });
  shown.forEach((role, i) => {
    const cells = groupBy(roles.get(role), (place) => columnOf.get(place.layer));
    grid.append(html("div", { class: "role name clip", title: role }, labels[i]));
    grid.append(...acrossColumns((column) => heatCell(cells.get(column), scale)));
  });
  const every = Math.ceil(width / MOST_LAYER_LABELS);
  const label = (column) => html("div", { class: "layer" }, column % every ? "" : layers[column * perColumn]);
  grid.append(html("div", { class: "role hint" }, "layer"), ...acrossColumns(label));
  return roles.size > shown.length ? [grid, hint(`The worst ${shown.length} of ${plural(roles.size, "role")}.`)] : [grid];
}

function chips(rows, most, scale) {
  const chip = (row) => html("button", { class: "chip", type: "button", ...standsFor([row]) },
    swatch(scale.colour(row.snr)), html("span", { class: "name clip" }, row.name), hint(formatSnr(row.snr)));
  const rest = rows.length > most ? [hint(`and ${formatCount(rows.length - most)} more`)] : [];
  return [...rows.sort(worstFirst).slice(0, most).map(chip), ...rest];
}

function legend(rows, scale) {
  const ramp = html("span", { class: "ramp", style: `background:linear-gradient(90deg,${RAMP.map((c) => `rgb(${c})`)})` });
  const key = (snr, text) => (rows.some((row) => quality(row) === snr) ? [swatch(scale.colour(snr)), text] : []);
  const range = scale.isEmpty ? [] : [`worse ${formatNumber(scale.low)}`, ramp, `${formatNumber(scale.high)} dB better`];
  return [...range, ...key(Infinity, "exact"), ...key(-Infinity, "broken")];
}

function drawHeatMap(rows, scale) {
  const places = placesOf(rows), layered = places.filter((place) => place.role);
  const others = places.filter((place) => !place.role).map((place) => place.row);
  byId("legend").replaceChildren(...legend(rows, scale));
  byId("heatmap").replaceChildren(...(layered.length ? heatGrid(layered, scale) : []));
  byId("unlayered").replaceChildren(...chips(others, layered.length ? MOST_CHIPS : 3 * MOST_CHIPS, scale));
}
