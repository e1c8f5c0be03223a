// The summary, and what ties the parts together.

function drawSummary(rows) {
  const values = sum(rows, (row) => row.count), changed = rows.filter((row) => row.changed).length;
  const before = sum(rows, (row) => row.count * row.bitsA), after = sum(rows, (row) => row.count * row.bitsB);
  const snr = overallSnr(rows), worst = worstOf(rows);
  const meaning = Number.isFinite(snr) ? `the error is ${formatNumber(100 * 10 ** (-snr / 20), 2)}% of the signal`
    : snr > 0 ? "no value changed" : "some values are beyond comparison";
  const ratio = after < before ? `, ${formatNumber(before / after)}× smaller` : "";
  byId("summary").replaceChildren(
    report.unread ? summaryTile("Overall SNR", "unknown", `${plural(report.unread, "tensor")} could not be decoded`)
      : summaryTile("Overall SNR", formatSnr(snr), meaning),
    summaryTile("Worst tensor", changed ? formatSnr(worst.snr) : "none", changed ? worst.name : ""),
    summaryTile("Size", formatBytes(after / 8), `from ${formatBytes(before / 8)}${ratio}`),
    summaryTile("Bits per value", formatNumber(after / values), `from ${formatNumber(before / values)}`),
    summaryTile("Tensors changed", formatCount(changed + report.unread),
      `of ${formatCount(rows.length + report.unread)}, with ${formatScaled(values, ["", "k", "M", "B", "T"])} values`));
}

function choose(row) {
  table.chosen = row;
  drawDetail(row);
  scrollToRow(row);
  markChosen(row);
}

// All groups share one colour scale, so that switching between them shows a real difference.
function setUpGroups() {
  const groups = groupBy(report.rows, (row) => row.group), scale = colourScale(report.rows);
  const buttons = [...groups].map(([name, rows]) => {
    const button = html("button", { type: "button" }, printable(name));
    button.addEventListener("click", () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      drawSummary(rows);
      drawHeatMap(rows, scale);
      drawScatter(rows, scale);
      drawTable(rows, scale);
      choose(worstOf(rows));
    });
    return button;
  });
  if (buttons.length > 1) fill(byId("groups"), {}, buttons);
  buttons[0].click();
}

setUpTheme();
drawFrame();
if (report.rows.length) {
  setUpTable(choose);
  setUpGroups();
  document.addEventListener("pointermove", showTooltip);
  document.addEventListener("click", (event) => {
    const target = event.target.closest("[data-row]");
    if (!target) return;
    choose(report.rows[target.dataset.row]);
    byId("detail").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
} else {
  document.querySelector("main").replaceChildren(html("p", { class: "card empty" }, "No tensors could be paired."));
}
