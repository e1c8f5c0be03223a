// Each tensor's SNR over the bits that it is stored in.

const PLOT = { width: 362, height: 272, left: 26, top: 6, bottom: 236 };
const DB_PER_BIT = 20 * Math.log10(2), SPREAD_PIXELS = 22, DOT_PITCH = 2;

// Tensors of one type would hide one another, so they are spread sideways. Those that still coincide share a dot.
function dots(rows, x, y, scale) {
  const spread = (row) => (((row.id * 0.618034) % 1) - 0.5) * SPREAD_PIXELS;
  const snap = (pixels) => Math.round(pixels / DOT_PITCH) * DOT_PITCH;
  const spots = groupBy(rows, (row) => `${snap(x(row.bitsB) + spread(row))} ${snap(y(row.snr))}`);
  return [...spots].map(([spot, here]) => {
    const [cx, cy] = spot.split(" ");
    return svg("circle", { cx, cy, r: 3.2, fill: scale.colour(worstOf(here).snr), ...standsFor(here) });
  });
}

// Each name stands beside its dots, moved up if the one before is in its way.
function typeLabels(rows, x, y) {
  const types = [...groupBy(rows, (row) => row.typeB)].map(([type, here]) => ({
    type, x: x(here[0].bitsB) + SPREAD_PIXELS / 2 + 7, y: y(sum(here, (row) => row.snr) / here.length) + 4,
  }));
  types.sort((a, b) => b.y - a.y).forEach((label, i) => {
    if (i && Math.abs(label.x - types[i - 1].x) < 44) label.y = Math.min(label.y, types[i - 1].y - 12);
  });
  return types.map((label) => svg("text", { class: "type", x: label.x, y: label.y }, label.type));
}

// What one more bit is worth to an ideal quantizer, drawn through the middle of the dots.
function guide(rows, [fewest, most], [low, high], x, y) {
  const offset = sum(rows, (row) => row.snr - DB_PER_BIT * row.bitsB) / rows.length;
  const from = Math.max(fewest, (low - offset) / DB_PER_BIT), to = Math.min(most, (high - offset) / DB_PER_BIT);
  const at = (bits) => y(offset + DB_PER_BIT * bits);
  return [
    svg("line", { class: "guide", x1: x(from), y1: at(from), x2: x(to), y2: at(to) }),
    svg("text", { class: "end", x: PLOT.width, y: PLOT.bottom - 6 }, "dashed: 6 dB a bit"),
  ];
}

function drawScatter(allRows, scale) {
  const rows = allRows.filter((row) => Number.isFinite(row.snr));
  if (!rows.length) {
    byId("scatter").replaceChildren(html("p", { class: "empty" }, "No tensor has an error to plot."));
    return;
  }
  const [fewest, most] = extent(rows.map((row) => row.bitsB)), margin = most > fewest ? Math.max(most - fewest, 4) / 9 : 2;
  const across = [Math.max(0, fewest - margin), most + 2 * margin];
  const slack = (scale.high - scale.low) / 12, up = [scale.low - slack, scale.high + slack];
  const x = linear(...across, PLOT.left, PLOT.width), y = linear(...up, PLOT.bottom, PLOT.top);
  const rule = (at) => svg("line", { class: "rule", x1: PLOT.left, x2: PLOT.width, y1: at, y2: at });
  byId("scatter").replaceChildren(svg("svg",
    { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": "SNR over bits per value" },
    rule(PLOT.bottom),
    ticks(...up, 7).flatMap((snr) =>
      [rule(y(snr)), svg("text", { class: "end", x: PLOT.left - 7, y: y(snr) + 4 }, formatNumber(snr))]),
    ticks(...across, 7).map((bits) => svg("text", { x: x(bits), y: PLOT.bottom + 15 }, formatNumber(bits))),
    svg("text", { x: (PLOT.left + PLOT.width) / 2, y: PLOT.height - 3 }, "bits per value"),
    most > fewest ? guide(rows, across, up, x, y) : [],
    dots(rows, x, y, scale),
    typeLabels(rows, x, y)));
}
