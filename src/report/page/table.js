// The sortable table. Only the rows in view exist as elements, so their number does not matter.

const ROW_HEIGHT = 30, SPARE_ROWS = 10, WIDEST_NAME = 56, PIXELS_PER_LETTER = 7.3;
const nameKey = (row) => (row.nameKey ??= naturalKey(row.name));
const largestFirst = (key) => (a, b) => order(b[key], a[key]);
const likeness = (row) => (Number.isNaN(row.cosine) ? -Infinity : row.cosine);

// The first click on a column of errors brings the worst to the top; `falls` says that its numbers then fall.
const COLUMNS = [
  { title: "Name", kind: "text name", show: (row) => row.name, compare: (a, b) => order(nameKey(a), nameKey(b)) },
  { title: "SNR dB", width: 80, show: (row) => [formatSnr(row.snr, ""), swatch(table.scale.colour(row.snr))],
    compare: worstFirst },
  { title: "Type", kind: "text", width: 118, show: (row) => row.types, compare: (a, b) => order(a.types, b.types) },
  { title: "Shape", width: 108, show: (row) => formatShape(row.shape), compare: largestFirst("count"), falls: true },
  { title: "RMSE", width: 80, show: (row) => formatNumber(row.rmse), compare: largestFirst("rmse"), falls: true },
  { title: "Max error", width: 84, show: (row) => formatNumber(row.maxAbs), compare: largestFirst("maxAbs"), falls: true },
  { title: "Cosine", width: 92, show: (row) => formatFixed(row.cosine, 5),
    compare: (a, b) => order(likeness(a), likeness(b)) },
];

const table = { rows: [], listed: [], scale: null, chosen: null, column: COLUMNS[1], reversed: false };

function drawVisibleRows() {
  const { scrollTop, clientHeight } = byId("scroller"), count = table.listed.length;
  const first = Math.min(count, Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS));
  const end = Math.min(count, Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
  const gap = (rows) => html("tr", { style: `height:${rows * ROW_HEIGHT}px`, "aria-hidden": true });
  const line = (row) => html("tr", { "data-row": row.id, class: row === table.chosen ? "chosen" : "", title: row.name },
    COLUMNS.map((column) => html("td", { class: column.kind ?? "" }, column.show(row))));
  byId("tensors").tBodies[0].replaceChildren(gap(first), ...table.listed.slice(first, end).map(line), gap(count - end));
}

// Every word must occur in the name, the types or the note.
function applyFilter() {
  const words = byId("filter").value.toLowerCase().split(" ").filter(Boolean);
  table.listed = table.rows.filter((row) => {
    row.searchable ??= `${row.name} ${row.types} ${row.note}`.toLowerCase();
    return words.every((word) => row.searchable.includes(word));
  });
  byId("shown").textContent = (words.length ? `${formatCount(table.listed.length)} of ` : "") + formatCount(table.rows.length);
  byId("scroller").scrollTop = 0;
  drawVisibleRows();
}

function applyOrder() {
  const { column, reversed } = table;
  table.rows.sort((a, b) => (reversed ? -1 : 1) * column.compare(a, b) || a.id - b.id);
  for (const other of COLUMNS) other.heading.removeAttribute("aria-sort");
  column.heading.setAttribute("aria-sort", reversed === Boolean(column.falls) ? "ascending" : "descending");
  applyFilter();
}

function scrollToRow(row) {
  const scroller = byId("scroller"), top = table.listed.indexOf(row) * ROW_HEIGHT;
  if (top < 0) return;
  const lowest = top + 2 * ROW_HEIGHT - scroller.clientHeight; // the heading covers one row
  scroller.scrollTop = Math.max(lowest, Math.min(scroller.scrollTop, top));
}

function setUpTable(choose) {
  for (const column of COLUMNS) {
    const style = column.width ? `width:${column.width}px` : "";
    column.heading = html("th", { class: column.kind ? "text" : "", style }, html("button", { type: "button" }, column.title));
    column.heading.addEventListener("click", () => {
      table.reversed = column === table.column && !table.reversed;
      table.column = column;
      applyOrder();
    });
    byId("tensors").tHead.rows[0].append(column.heading);
  }
  byId("filter").addEventListener("input", applyFilter);
  byId("scroller").addEventListener("scroll", drawVisibleRows);
  byId("scroller").addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    choose(table.listed[table.listed.indexOf(table.chosen) + step] ?? table.chosen);
  });
}

function drawTable(rows, scale) {
  Object.assign(table, { rows: [...rows], scale });
  const letters = Math.min(extent(rows.map((row) => row.name.length))[1], WIDEST_NAME) + 4;
  byId("tensors").style.minWidth = `${letters * PIXELS_PER_LETTER + sum(COLUMNS, (column) => column.width ?? 0)}px`;
  applyOrder();
}
