// The page of `evaluate`: how far each candidate's outputs moved, against its size.

const percent = (share) => `${formatFixed(100 * share, 1)}%`;
const within = (value, error) => `${formatNumber(value, 4)} ± ${formatNumber(error, 2)}`;

// A column's `cell` is for candidates, and for the original too if it is `shared`.
const SIZE_COLUMN = { title: "Size", shared: true, cell: (model) => formatBytes(model.bytes) };
const BITS_COLUMN = { title: "Bits per weight", shared: true, cell: (model) => formatFixed(model.bits_per_weight, 2) };

const outputSnr = (output) => decibels(output.snr_db, !output.exact);
const worstSnr = (model) => Math.min(...model.outputs.map(outputSnr));
const forEachOutput = (text) => (model) => model.outputs.map((output) => html("div", {}, text(output) || "–"));

const KINDS = {
  language: {
    measure: "KL divergence",
    meaning: "KL divergence is the mean over the tokens of Σ p ln(p / q), where p is the original's prediction and q " +
      "the candidate's. After ± stands one standard error.",
    distance: (model) => model.kl ?? Infinity,
    uncertainty: (model) => model.kl_error ?? 0,
    columns: [
      BITS_COLUMN,
      { title: "KL divergence", judged: true, cell: (model) => within(model.kl ?? Infinity, model.kl_error ?? NaN) },
      { title: "99th percentile", cell: (model) => formatNumber(model.kl_99 ?? Infinity) },
      { title: "Same top token", cell: (model) => percent(model.top1) },
      { title: "Perplexity", shared: true, cell: (model) => within(model.perplexity ?? Infinity, model.perplexity_error ?? NaN) },
    ],
  },
  embedding: {
    measure: "1 − cosine",
    meaning: "The cosine is between the original's and the candidate's embedding of the same passage.",
    distance: (model) => 1 - model.cosine,
    uncertainty: () => 0,
    columns: [
      BITS_COLUMN,
      { title: "Mean cosine", judged: true, cell: (model) => formatFixed(model.cosine, 5) },
      { title: "Worst cosine", cell: (model) => formatFixed(model.worst_cosine, 5) },
    ],
  },
  graph: {
    measure: "Relative error",
    meaning: "The signal-to-noise ratio (SNR) holds the squares of the original's values against those of the errors, " +
      "each summed over all samples. The relative error is that of the worst output: 0.01 is 40 dB.",
    distance: (model) => Math.sqrt(noiseShare(worstSnr(model))),
    uncertainty: () => 0,
    columns: [
      { title: "Latency", shared: true, cell: (model) => `${formatNumber(model.latency_ms)} ms` },
      { title: "Output", cell: forEachOutput((output) => printable(output.name)) },
      { title: "SNR", judged: true, cell: forEachOutput((output) => formatNodeSnr(outputSnr(output))) },
      { title: "Same top class", cell: forEachOutput((output) => output.top1 !== null && percent(output.top1)) },
    ],
  },
};

const kind = KINDS[report.evaluation.kind];
const { original, candidates } = report.evaluation;

function drawModels() {
  const columns = [SIZE_COLUMN, ...kind.columns];
  const cell = (model) => (column) =>
    html("td", column.judged && model.passed === false ? { class: "missed" } : {},
      model !== original || column.shared ? column.cell(model) : "");
  const row = (model) => html("tr", {}, html("td", { class: "text name" }, printable(model.path)), columns.map(cell(model)));
  const headings = columns.map((column) => html("th", {}, column.title));
  fill(byId("models").tHead, {}, [html("tr", {}, html("th", { class: "text" }, "Model"), headings)]);
  fill(byId("models").tBodies[0], {}, [original, ...candidates].map(row));
}

// Without what all the names start and end with, up to a separator: "Q4_K_M" for "model-Q4_K_M.gguf".
function shortNames(names) {
  let parts = names.map((name) => printable(name).replace(/\.(gguf|onnx|tflite|circle)$/i, "").split(/(?<=[-./])/));
  while (parts.length > 1 && parts.every((words) => words.length > 1 && words[0] === parts[0][0])) {
    parts = parts.map((words) => words.slice(1));
  }
  return parts.map((words) => words.join(""));
}

function logTicks(low, high) {
  const factors = high / low > 1000 ? [1] : [1, 2, 5], found = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    found.push(...factors.map((factor) => factor * 10 ** power).filter((tick) => tick >= low && tick <= high));
  }
  return found;
}

const WIDTH = 860, HEIGHT = 380, LEFT = 64, RIGHT = 110, TOP = 12, BOTTOM = 40, LINE_HEIGHT = 13;

function drawAxes(x, y, sizes, distances) {
  const across = (tick) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH, y1: y(tick), y2: y(tick) }),
    svg("text", { class: "end", x: LEFT - 8, y: y(tick) + 4 }, formatNumber(tick)),
  ];
  const along = (tick) => svg("text", { x: x(tick), y: HEIGHT - BOTTOM + 20 }, formatBytes(tick));
  return [...logTicks(...distances).flatMap(across), ...ticks(...sizes, 7).map(along)];
}

// A label moves down until it is clear of those that are placed already.
function placeLabel(placed, left, top) {
  while (placed.some((other) => Math.abs(other.left - left) < RIGHT && Math.abs(other.top - top) < LINE_HEIGHT)) top += 4;
  placed.push({ left, top });
  return { x: left, y: top };
}

function drawPlot() {
  const names = shortNames(candidates.map((model) => model.path));
  const points = candidates.map((model, i) => ({ model, name: names[i], distance: kind.distance(model) }))
    .filter(({ distance }) => distance > 0 && distance < Infinity)
    .sort((a, b) => a.model.bytes - b.model.bytes || a.distance - b.distance);
  if (!points.length) return html("p", { class: "empty" }, "No candidate has a figure above 0 to plot.");
  const [least, most] = extent(points.map((point) => point.model.bytes)), margin = 0.06 * (most - least || most);
  const [lowest, highest] = extent(points.map((point) => point.distance));
  const sizes = [least - margin, most + margin], distances = [lowest / 2, highest * 2];
  const x = linear(...sizes, LEFT, WIDTH - RIGHT), logY = linear(...distances.map(Math.log), HEIGHT - BOTTOM, TOP);
  const y = (distance) => logY(Math.log(Math.max(distance, distances[0])));
  const best = points.filter((point, i) => points.slice(0, i).every((smaller) => smaller.distance > point.distance));
  const placed = [];
  const mark = (point) => {
    const { model, name, distance } = point, cx = x(model.bytes), spread = kind.uncertainty(model);
    const style = !best.includes(point) ? "beaten" : model.passed ? "" : "missed";
    return [
      svg("line", { class: "uncertainty", x1: cx, x2: cx, y1: y(distance - spread), y2: y(distance + spread) }),
      svg("circle", { class: style, cx, cy: y(distance), r: 5 },
        svg("title", {}, `${name}: ${formatNumber(distance)} at ${formatBytes(model.bytes)}`)),
      svg("text", { class: "type", ...placeLabel(placed, cx + 9, y(distance) - 5) }, name),
    ];
  };
  const frontier = best.map((point) => `${x(point.model.bytes)},${y(point.distance)}`).join(" ");
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${kind.measure} against size` },
    drawAxes(x, y, sizes, distances), svg("polyline", { class: "frontier", points: frontier }), points.flatMap(mark));
}

setUpTheme();
drawFrame();
byId("measure").textContent = `${kind.measure} against size`;
byId("meaning").textContent = kind.meaning;
byId("divergence").append(drawPlot());
byId("divergence").hidden = candidates.length === 1 && Boolean(candidates[0].nodes);
drawModels();
byId("nodes").append(...candidates.filter((model) => model.nodes).map(drawNodes));
