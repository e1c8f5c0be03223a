// One tensor: its figures, and the histograms of its values and errors.

const LEVELS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const CHART = { width: 362, height: 122, bottom: 104, fewestBins: 24 };

function histogram([first, exponent, heights]) {
  const margin = Math.max(0, CHART.fewestBins - heights.length) / 2, binWidth = 2 ** exponent;
  const x = linear(-margin, heights.length + margin, 0, CHART.width), barWidth = (x(1) - x(0)) * 0.86;
  const bars = [...heights].map((level, i) => {
    const height = (LEVELS.indexOf(level) / (LEVELS.length - 1)) * CHART.bottom;
    return `M${x(i)} ${CHART.bottom}v${-height}h${barWidth}v${height}z`;
  });
  const low = (first - margin) * binWidth, high = (first + heights.length + margin) * binWidth;
  const marks = heights.length > 1 ? ticks(low, high, 6) : [first * binWidth];
  const label = (value) => svg("text", { x: x(value / binWidth - first), y: CHART.height - 3 }, formatNumber(value, 6));
  return svg("svg", { viewBox: `0 0 ${CHART.width} ${CHART.height}`, role: "img", "aria-label": "Histogram" },
    svg("line", { class: "rule", x1: 0, x2: CHART.width, y1: CHART.bottom, y2: CHART.bottom }),
    svg("path", { d: bars.join("") }), marks.map(label));
}

function chart(kind, title, bins, otherwise) {
  const caption = html("figcaption", {}, title, otherwise ? "" : hint("counts on a square-root scale"));
  return html("figure", { class: kind }, caption, otherwise ? html("p", { class: "empty" }, otherwise) : histogram(bins));
}

function oddities(row) {
  const counts = [[row.nanA, "NaN before"], [row.nanB, "NaN after"], [row.infA, "infinite before"], [row.infB, "infinite after"]];
  return counts.filter(([count]) => count).map(([count, what]) => `${formatCount(count)} ${what}`).join(" · ");
}

function drawDetail(row) {
  const share = row.changed / row.measured;
  const figures = {
    "SNR": formatSnr(row.snr), "RMSE": formatNumber(row.rmse), "Cosine": formatFixed(row.cosine, 6),
    "Max error": formatNumber(row.maxAbs), "Max relative": formatNumber(row.maxRel),
    "Changed": share > 0.01 ? `${formatNumber(100 * share)}%` : plural(row.changed, "value"),
  };
  const lacking = (bins) => (!row.measured && row.count ? "Kept as it was." : bins[2] ? "" : "No finite values.");
  byId("detail").replaceChildren(
    html("h2", {}, row.name),
    html("p", { class: "hint" }, [row.types, formatShape(row.shape), row.note].filter(Boolean).join(" · ")),
    html("p", { class: "warning" }, oddities(row)),
    html("dl", {}, Object.entries(figures).map(([term, text]) => html("div", {}, html("dt", {}, term), html("dd", {}, text)))),
    chart("values", "Original values", row.values, lacking(row.values)),
    chart("errors", "Errors", row.errors, row.changed ? lacking(row.errors) : "No value changed."));
}
