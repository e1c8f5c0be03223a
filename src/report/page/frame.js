// What every page has: the heading, tiles of figures, the notes and the theme.

const MOST_NOTES = 1000, MOST_OPEN_NOTES = 12;

function summaryTile(label, figure, remark) {
  return html("div", { class: "card" }, html("p", { class: "hint" }, label), html("p", { class: "figure" }, figure),
    html("p", { class: "hint", title: remark }, remark));
}

function noteList([title, notes]) {
  const item = ([, name, text]) => html("li", {}, html("span", { class: "name" }, name), " ", hint(text));
  const rest = notes.length > MOST_NOTES ? html("li", {}, `and ${formatCount(notes.length - MOST_NOTES)} more`) : [];
  return html("details", { class: "card", ...(notes.length <= MOST_OPEN_NOTES && { open: "" }) },
    html("summary", {}, title, " ", hint(formatCount(notes.length))),
    html("ul", {}, notes.slice(0, MOST_NOTES).map(item), rest));
}

function drawFrame() {
  for (const key of ["title", "exact", "approximate", "version"]) byId(key).textContent = printable(report[key]);
  document.title = printable(`${report.approximate} · ${report.title}`);
  const fact = ([label, text]) => html("span", {}, html("b", {}, label), " ", text);
  fill(byId("facts"), {}, inTuples(report.facts, 2).map(fact));
  fill(byId("notes"), {}, [...groupBy(inTuples(report.notes, 3), ([list]) => list)].map(noteList));
}

function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)"), { dataset } = document.documentElement;
  const setDark = (dark) => { dataset.theme = dark ? "dark" : "light"; };
  setDark(system.matches);
  system.addEventListener("change", () => setDark(system.matches));
  byId("theme").addEventListener("click", () => setDark(dataset.theme === "light"));
}
