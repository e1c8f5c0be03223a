// For a graph: how the error of each candidate grows from node to node, and where most of it enters.

const MOST_CULPRITS = 12, MOST_MARKED = 5, NODES_HEIGHT = 280;

// JSON has no infinities.
const decibels = (figure, isBroken) => figure ?? (isBroken ? -Infinity : Infinity);
const noiseShare = (snr) => 10 ** (-snr / 10);

function readNode(node, place) {
  const snr = decibels(node.snr_db, node.broken), before = decibels(node.input_snr_db, node.input_broken);
  // A node that is as it was only magnifies an error that entered earlier, unless it breaks on it.
  const isPassive = before === -Infinity || (node.unchanged && !node.broken);
  const added = isPassive ? 0 : noiseShare(snr) - noiseShare(before);
  return { place, name: printable(node.name), operation: printable(node.operation), snr, before, added };
}

function drawCourse(nodes, culprits) {
  const finite = nodes.map((node) => node.snr).filter(Number.isFinite);
  const [least, most] = finite.length ? extent(finite) : [0, 60];
  const low = Math.floor(least / 5) * 5 - 5, high = Math.ceil(most / 5) * 5 + 5;
  const x = linear(-1, nodes.length, LEFT, WIDTH), scale = linear(low, high, NODES_HEIGHT - BOTTOM, TOP);
  const y = (snr) => scale(Math.max(low, Math.min(high, snr)));
  const across = (tick) => [
    svg("line", { class: "rule", x1: LEFT, x2: WIDTH, y1: y(tick), y2: y(tick) }),
    svg("text", { class: "end", x: LEFT - 8, y: y(tick) + 4 }, `${formatNumber(tick)} dB`),
  ];
  const dot = (node, r, style) => svg("circle", { class: style, cx: x(node.place), cy: y(node.snr), r },
    svg("title", {}, `${node.name} (${node.operation}): ${formatNodeSnr(node.snr)}`));
  const styleOf = (node) => (node.snr === Infinity ? "exact" : node.snr === -Infinity ? "broken" : "");
  const mark = (node, rank) => [
    svg("line", { class: "fall", x1: x(node.place), x2: x(node.place), y1: y(node.before), y2: y(node.snr) }),
    dot(node, 5, "culprit"),
    svg("text", { class: "rank", x: x(node.place), y: y(node.snr) + 18 }, String(rank + 1)),
  ];
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${NODES_HEIGHT}`, role: "img", "aria-label": "SNR after each node" },
    ticks(low, high, 6).flatMap(across), nodes.map((node) => dot(node, nodes.length > 300 ? 2 : 3, styleOf(node))),
    culprits.slice(0, MOST_MARKED).flatMap(mark),
    svg("text", { x: (LEFT + WIDTH) / 2, y: NODES_HEIGHT - 8 }, `${plural(nodes.length, "node")}, in the order in which they run`));
}

const formatNodeSnr = (snr) => (snr === -Infinity ? "not finite" : formatSnr(snr));

function listCulprits(culprits) {
  const row = (node, rank) => html("tr", {}, html("td", { class: "text" }, String(rank + 1)),
    html("td", { class: "text name" }, node.name), html("td", { class: "text" }, node.operation),
    html("td", {}, formatNodeSnr(node.before)), html("td", {}, formatNodeSnr(node.snr)));
  const heading = (title, i) => html("th", i < 3 ? { class: "text" } : {}, title);
  return html("div", { class: "listing" }, html("table", {},
    html("thead", {}, html("tr", {}, ["", "Node", "Operator", "Worst input", "Result"].map(heading))),
    html("tbody", {}, culprits.map(row))));
}

function drawNodes(model) {
  const nodes = model.nodes.map(readNode);
  const culprits = nodes.filter((node) => node.added > 0)
    .sort((a, b) => order(b.added, a.added) || a.place - b.place).slice(0, MOST_CULPRITS);
  const empty = nodes.length ? "No node adds any error." : "The two graphs have no value under the same name.";
  return html("section", { class: "card nodes" },
    html("div", { class: "heading" }, html("h2", {}, "Where the error enters ", html("bdi", {}, printable(model.path))),
      hint("Each node's SNR holds the error of all before it. Of the nodes that changed, the numbered ones add the most")),
    model.problem ? html("p", { class: "problem" }, printable(model.problem)) : [],
    culprits.length ? [drawCourse(nodes, culprits), listCulprits(culprits)] : html("p", { class: "empty" }, empty));
}
