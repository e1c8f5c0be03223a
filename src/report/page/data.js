// The figures that report.c wrote, and how numbers are spelt.

// Control and direction characters in a name would otherwise hide, or reorder what is around them.
function printable(text) {
  const escape = (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0");
  return text.replace(/[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g, escape);
}

function readRow(fields, id) {
  const [group, name, note, shape, typeA, bitsA, typeB, bitsB, snr, rmse, maxAbs, maxRel, cosine, signal, noise,
    measured, changed, nanA, nanB, infA, infB, values, errors] = fields;
  return {
    id, group, name: printable(name), note: printable(note), shape, bitsA, bitsB, typeB,
    types: typeA === typeB ? typeA : `${typeA} → ${typeB}`,
    count: shape.reduce((a, b) => a * b, 1),
    snr: Number(snr), rmse: Number(rmse), maxAbs: Number(maxAbs), maxRel: Number(maxRel),
    cosine: Number(cosine), signal: Number(signal), noise: Number(noise),
    measured, changed, nanA, nanB, infA, infB, values, errors,
  };
}

function inTuples(list, size) {
  return Array.from({ length: list.length / size }, (_, i) => list.slice(i * size, (i + 1) * size).map(printable));
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const report = JSON.parse(document.getElementById("data").textContent);
report.rows = report.rows.map(readRow);

const order = (a, b) => (a > b) - (a < b);
// Sorts "blk.9" before "blk.10", several times faster than Intl.Collator.
const naturalKey = (text) => text.replace(/\d+/g, (digits) => digits.padStart(12, "0"));
const naturally = (a, b) => order(naturalKey(a), naturalKey(b));
const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
// An SNR that overflowed counts as the worst.
const quality = (row) => (Number.isNaN(row.snr) ? -Infinity : row.snr);
const worstFirst = (a, b) => order(quality(a), quality(b)) || a.id - b.id;
const worstOf = (rows) => rows.reduce((a, b) => (worstFirst(a, b) <= 0 ? a : b));

function extent(values) {
  return values.reduce(([low, high], x) => [Math.min(low, x), Math.max(high, x)], [Infinity, -Infinity]);
}

function overallSnr(allRows) {
  const rows = allRows.filter((row) => row.changed);
  if (rows.some((row) => row.maxAbs === Infinity)) return -Infinity;
  if (!rows.length) return Infinity;
  return 10 * Math.log10(sum(rows, (row) => row.signal) / sum(rows, (row) => row.noise));
}

function formatNumber(x, digits = 3) {
  if (!Number.isFinite(x)) return Number.isNaN(x) ? "–" : x < 0 ? "−∞" : "∞";
  const size = Math.abs(x);
  const text = size && (size < 1e-4 || size >= 1e6) ? x.toExponential(digits - 1) : String(+x.toPrecision(digits));
  return text.replace(/\.?0+e/, "e").replace("e+", "e").replaceAll("-", "−");
}

const formatFixed = (x, digits) => (Number.isFinite(x) ? x.toFixed(digits).replace("-", "−") : formatNumber(x));
const formatSnr = (snr, unit = " dB") => (snr === Infinity ? "exact" : formatFixed(snr, 1) + unit);
const formatCount = (count) => count.toLocaleString("en-US");
const formatShape = (shape) => shape.join(" × ") || "scalar";
const plural = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

function formatScaled(x, units) {
  let step = 0;
  for (; x >= 999.5 && step < units.length - 1; step++) x /= 1000;
  return formatNumber(x) + units[step];
}

const formatBytes = (bytes) => formatScaled(bytes, [" B", " kB", " MB", " GB", " TB"]);
