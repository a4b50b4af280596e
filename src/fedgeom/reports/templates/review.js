// The page shows one row and a few around it, so its work does not grow with the site.
const data = JSON.parse(byId("data").textContent);
const decisions = new Decisions(data, () => (byId("no-storage").hidden = false));
const random = new Set(data.random);
const toCheck = new Set(data.queue.slice(0, data.toCheck));
const flagged = new Set(data.flagged);
const ofNoClass = new Set(data.noClass);
const hasPictures = Object.keys(data.pictures).length > 0;
const classOptions = [...data.classes.entries()];

const QUEUE_BEFORE = 2;
const QUEUE_LENGTH = 10;
const STATES = {
  "all rows": () => true,
  undecided: (decision) => !decision,
  decided: (decision) => decision,
  unsure: (decision) => decision?.[0] === "unsure",
};
const NO_FILTERS = { given: null, suggested: null, state: "all rows" };
const SAME_AS = { arrowup: "arrowleft", arrowdown: "arrowright" };

let filters = decisions.place.filters ?? NO_FILTERS;
let rows = [];
let at = 0;

const number = (count) => count.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const named = (label) => `“${data.classes[label]}”`;
const say = (text) => (byId("message").textContent = text);

function told([word, label]) {
  if (word === "keep") return `Keep ${named(label)}`;
  return { exclude: "Exclude", unsure: "Unsure" }[word] ?? `Change to ${named(label)}`;
}

function suspicion(row) {
  if (!data.calibrated) return data.pWrong[row].toFixed(3);
  return { 0: "under 0.1%", 1: "over 99.9%" }[data.pWrong[row]] ?? percent(data.pWrong[row]);
}

// Moving.

function applyFilters(changes, wanted) {
  filters = { ...filters, ...changes };
  const fits = (key, row) => filters[key] === null || data[key][row] === filters[key];
  rows = data.queue.filter((row) => fits("given", row) && fits("suggested", row) && STATES[filters.state](decisions.get(row)));
  const place = rows.indexOf(wanted);
  go(place >= 0 ? place : rows.findIndex((row) => !decisions.get(row)));
}

function go(place) {
  at = Math.max(0, Math.min(place, rows.length));
  decisions.remember({ row: at < rows.length ? decisions.keyOf(rows[at]) : null, filters });
  show();
}

// Deciding.

function decide(word, label = null) {
  const row = rows[at];
  const decision = [label === data.given[row] ? "keep" : word, label];
  decisions.decide(row, decision);
  const wasLast = toCheck.has(row) && !toCheck.has(rows[at + 1]);
  say(`${told(decision)} for row ${data.ids[row]}.${wasLast ? " That was the last to check here. Save your corrections." : ""}`);
  go(at + 1);
}

function undo() {
  const row = decisions.undo();
  say(`Undone for row ${data.ids[row]}.`);
  if (rows.includes(row)) go(rows.indexOf(row));
  else applyFilters(NO_FILTERS, row);
}

function save() {
  const href = URL.createObjectURL(new Blob([decisions.asCsv()], { type: "text/csv" }));
  const download = `corrections-${data.site.replace(/[^\p{L}\p{N}_-]+/gu, "_")}.csv`;
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  decisions.markSaved();
  say(`Saved as ${download}. Decisions in it: ${number(decisions.byRow.size)}.`);
  show();
}

// Showing.

function show() {
  const atRow = at < rows.length;
  byId("card").hidden = !atRow;
  byId("nothing").hidden = atRow;
  byId("nothing").textContent = rows.length ? "That was the last row here. Save, go back, or change the filters." : "No row fits these filters.";
  if (atRow) showRow(rows[at]);
  for (const key of ["given", "suggested"]) byId(`filter-${key}`).firstElementChild.textContent = data.classes[filters[key]] ?? "any";
  byId("filter-state").firstElementChild.textContent = filters.state;
  for (const button of byId("actions").children) button.disabled = !atRow;
  byId("previous").disabled = at === 0;
  byId("undo").disabled = !decisions.place.steps.length;
  byId("save").disabled = !decisions.byRow.size;
  showQueue();
  showTally();
  showEstimate();
}

function showRow(row) {
  const [given, suggested, decision] = [data.given[row], data.suggested[row], decisions.get(row)];
  const reviewed = row in data.earlier && !toCheck.has(row);
  const texts = {
    position: `${number(at + 1)} of ${number(rows.length)}`,
    reason: random.has(row) ? "Picked at random" : toCheck.has(row) ? faultsOf(row) : reviewed ? "Reviewed before" : "Not flagged",
    id: data.ids[row],
    given: data.classes[given],
    suggested: data.classes[suggested],
    "p-wrong": reviewed && data.earlier[row][0] !== "unsure" ? "Settled by an earlier review" : suspicion(row),
    decision: decision ? told(decision) : "None yet",
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = text;
  for (const word of ["keep", "accept", "relabel", "exclude", "unsure"]) byId(word).setAttribute("aria-pressed", decision?.[0] === word);
  byId("picture").hidden = !data.pictures[row];
  byId("no-picture").hidden = !hasPictures || row in data.pictures;
  if (data.pictures[row]) byId("picture").src = data.pictures[row];
  const doubt = Object.hasOwn(data.verdicts, data.classes[given]) && data.verdicts[data.classes[given]];
  byId("class-trust").hidden = !doubt;
  byId("class-trust").textContent = doubt ? `For ${named(given)} the audit is ${doubt.verdict}. ${doubt.reason} ${doubt.remedy}` : "";
  const duplicate = row in data.duplicateOf ? [sectionOf(`Nearly the same, but labelled ${named(data.given[data.duplicateOf[row]])}`, [data.duplicateOf[row]])] : [];
  byId("examples").replaceChildren(...duplicate, ...[...new Set([given, suggested])].map((label) => examplesOf(label, row)));
}

function faultsOf(row) {
  const faults = { Flagged: flagged.has(row), "May be of no class": ofNoClass.has(row), "Has a near-duplicate": row in data.duplicateOf };
  return Object.keys(faults).filter((name) => faults[name]).join(" · ") || "Its label is rare, and looks wrong";
}

function examplesOf(label, except) {
  return sectionOf(`Typical ${named(label)}`, (data.examples[label] ?? []).filter((row) => row !== except));
}

function sectionOf(title, examples) {
  const pictured = examples.filter((row) => data.pictures[row]);
  const words = examples.length ? `Rows ${examples.map((row) => data.ids[row]).join(", ")}` : "This site has none that the model is sure of.";
  const pictures = pictured.map((row) => element("img", { src: data.pictures[row], alt: data.ids[row], title: data.ids[row] }));
  const body = pictures.length ? element("div", {}, ...pictures) : element("p", { className: "quiet" }, words);
  return element("section", {}, element("h2", {}, title), body);
}

function showQueue() {
  const first = Math.max(0, Math.min(at - QUEUE_BEFORE, rows.length - QUEUE_LENGTH));
  const items = rows.slice(first, first + QUEUE_LENGTH).map((row, offset) => {
    const labels = [...new Set([data.given[row], data.suggested[row]])].map((label) => data.classes[label]);
    const decision = decisions.get(row);
    const lines = [element("p", {}, labels.join(" → ")), element("p", { className: "quiet" }, decision ? `✓ ${told(decision)}` : data.ids[row])];
    const picture = data.pictures[row] ? [element("img", { src: data.pictures[row], alt: "" })] : [];
    const button = element("button", { tabIndex: -1, onclick: () => go(first + offset) }, ...picture, element("div", {}, ...lines));
    button.setAttribute("aria-current", first + offset === at);
    return element("li", {}, button);
  });
  byId("queue").replaceChildren(...items);
}

function showTally() {
  let done = 0;
  let changed = 0;
  for (const [row, [word]] of decisions.byRow) {
    done += toCheck.has(row);
    changed += word === "accept" || word === "relabel";
  }
  Object.assign(byId("progress"), { max: toCheck.size || 1, value: done });
  const unsaved = decisions.unsaved.size ? " · not yet saved to a file" : "";
  byId("tally").textContent = `${number(done)} of ${number(toCheck.size)} checked · ${number(changed)} changed${unsaved}`;
}

function showEstimate() {
  const words = data.random.map((row) => decisions.get(row)?.[0]).filter((word) => word && word !== "unsure");
  const wrong = words.filter((word) => word !== "keep").length;
  const [low, high] = wilson(wrong, words.length).map((share) => number(Math.round(share * data.unflagged)));
  const found =
    `Of ${words.length} random rows so far, you changed or excluded ${wrong}. So about ` +
    `${number(Math.round((wrong / words.length) * data.unflagged))} of the ${number(data.unflagged)} unflagged labels are wrong`;
  if (!words.length) byId("estimate").textContent = `${data.random.length} unflagged rows are mixed in at random. Your decisions on them give an estimate.`;
  else byId("estimate").textContent = words.length === data.unflagged ? `${found}.` : `${found} (95% interval: ${low} to ${high}).`;
}

function wilson(successes, trials) {
  const z = 1.96;
  const centre = (successes + z ** 2 / 2) / (trials + z ** 2);
  const half = (z * Math.sqrt((successes * (trials - successes)) / trials + z ** 2 / 4)) / (trials + z ** 2);
  return [Math.max(0, centre - half), Math.min(1, centre + half)];
}

// Every key presses a button, so the keyboard and the pointer cannot differ.

const filterBy = (key, title, options) => () => pick(title, options, (value) => applyFilters({ [key]: value }));
const actions = {
  keep: () => decide("keep", data.given[rows[at]]),
  accept: () => decide("accept", data.suggested[rows[at]]),
  relabel: () => pick("The right label", classOptions, (label) => decide("relabel", label)),
  exclude: () => decide("exclude"),
  unsure: () => decide("unsure"),
  previous: () => go(at - 1),
  next: () => go(at + 1),
  undo,
  save,
  "filter-given": filterBy("given", "Only rows with the given label", [[null, "any"], ...classOptions]),
  "filter-suggested": filterBy("suggested", "Only rows with the suggested label", [[null, "any"], ...classOptions]),
  "filter-state": filterBy("state", "Show", Object.keys(STATES).map((state) => [state, state])),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;

addEventListener("keydown", (event) => {
  const pressed = event.key.toLowerCase();
  const key = SAME_AS[pressed] ?? pressed;
  const isShortcut = !event.altKey && (!(event.ctrlKey || event.metaKey) || (!event.shiftKey && (key === "z" || key === "s")));
  const button = [...document.querySelectorAll("[data-key]")].find((own) => own.dataset.key === key);
  if (!button || !isShortcut || byId("picker").open || event.defaultPrevented) return;
  event.preventDefault();
  // A key that is held down must not decide rows that nobody has seen.
  if (!event.repeat || key.startsWith("arrow")) button.click();
});

// Another tab may be open on the same rows.
addEventListener("storage", (event) => {
  if (event.key?.startsWith(decisions.prefix)) {
    decisions.load();
    show();
  }
});

addEventListener("beforeunload", (event) => {
  if (!byId("no-storage").hidden && decisions.unsaved.size) event.preventDefault();
});

applyFilters({}, decisions.rowsOf(decisions.place.row)[0]);
