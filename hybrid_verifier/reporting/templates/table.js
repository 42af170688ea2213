// The table of instances. Only one page of it is ever in the document.

const PAGE = 20;
const MOST_CHOICES = 100;
const FILTERED = ["verdict", "how", "model", "norm", "radius", "label", "labels"];

const columns = data.columns;
const allRows = indices(columns[0].values.length);
const caseOfRow = new Map(data.cases.map((found, number) => [found.row, number]));
const inWords = new Intl.Collator("en", { numeric: true }).compare;
const chosen = new Map();
let [ordered, listed] = [data.order, data.order];

const isNumeric = (column) => ["number", "count", "seconds"].includes(column.kind);
const comparison = (column) => (isNumeric(column) ? (a, b) => a - b : inWords);
const classOf = (column) => (isNumeric(column) ? "number" : column.kind);

function written(column, value) {
  if (value === null) return "";
  return ({ number: exactly, count: commas, seconds: duration }[column.kind] ?? String)(value);
}

function cell(column, row) {
  const text = written(column, column.values[row]);
  if (column.kind === "name") return html("td", { class: "name", title: text }, text);
  if (column.kind !== "verdict") return html("td", { class: classOf(column) }, text);
  const verdict = html("span", { class: `key ${text}` }, text);
  return html("td", {}, verdict, caseOfRow.has(row) && caseButton(row));
}

function caseButton(row) {
  const button = html("button", { class: "link" }, "show");
  button.onclick = () => {
    showCase(caseOfRow.get(row));
    byId("counterexamples").scrollIntoView();
  };
  return button;
}

function showPage(page) {
  const rows = listed.slice(page * PAGE, (page + 1) * PAGE);
  const cells = (row) => html("tr", {}, columns.map((column) => cell(column, row)));
  byId("rows").tBodies[0].replaceChildren(...rows.map(cells));
  const range = `${commas(page * PAGE + 1)}–${commas(page * PAGE + rows.length)}`;
  const matching = listed.length < allRows.length ? " that match" : "";
  const words = rows.length ? `${range} of ${commas(listed.length)}${matching}` : "No row matches";
  showPlace("rows", words, page, Math.ceil(listed.length / PAGE), showPage);
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const searched = columns.filter((column) => !isNumeric(column));
  const text = (row) => searched.map((column) => column.values[row]).join(" ").toLowerCase();
  const choices = [...chosen];
  listed = ordered.filter(
    (row) =>
      choices.every(([column, value]) => column.values[row] === value) &&
      words.every((word) => text(row).includes(word)),
  );
  showPage(0);
}

function sortBy(column, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.children) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const [values, compare] = [column.values, comparison(column)];
  const known = ordered.filter((row) => values[row] !== null);
  known.sort((a, b) => sign * compare(values[a], values[b]));
  ordered = known.concat(ordered.filter((row) => values[row] === null));
  filter();
}

function headingOf(column) {
  const button = html("button", {}, column.heading);
  const heading = html("th", { class: classOf(column), scope: "col" }, button);
  button.onclick = () => sortBy(column, heading);
  return heading;
}

function menuOf(column) {
  const values = [...new Set(column.values)].filter((value) => value !== null && value !== "");
  if (values.length < 2 || values.length > MOST_CHOICES) return [];
  values.sort(comparison(column));
  const options = [`${column.heading}: all`, ...values.map((value) => written(column, value))];
  const menu = html("select", { "aria-label": column.heading }, options.map((o) => html("option", {}, o)));
  menu.onchange = () => {
    if (menu.selectedIndex) chosen.set(column, values[menu.selectedIndex - 1]);
    else chosen.delete(column);
    filter();
  };
  return [menu];
}

if (byId("rows")) {
  byId("rows").tHead.rows[0].append(...columns.map(headingOf));
  byId("filters").append(
    ...FILTERED.flatMap((name) => columns.filter((column) => column.heading === name)).flatMap(menuOf),
  );
  byId("search").oninput = filter;
  filter();
}
