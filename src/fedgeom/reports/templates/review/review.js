// The page itself: its buttons and keys, and the status around whichever of the two views is open.
const decisions = new Decisions(data, () => localStorage, () => (byId("no-storage").hidden = false));
const rowView = new RowView(decisions, show);
const gridView = new GridView(decisions, show);
const view = () => (decisions.place.inGrid ? gridView : rowView);
const WORDS = ["keep", "accept", "relabel", "exclude", "unsure"];

const say = (text) => (byId("message").textContent = text);
const rowsNamed = (rows) => (rows.length === 1 ? `row ${data.ids[rows[0]]}` : counted(rows.length, "row"));

// The selected rows share their given and their suggested class, so one decision fits them all.
function decide(word, label = null) {
  const rows = view().selection;
  const decision = worded([word, label], data.given[rows[0]]);
  const wasRevision = Boolean(decisions.get(rows[0]));
  decisions.decide(rows.map((row) => [row, decision]));
  view().advance(wasRevision);
  const wasLast = toCheck.has(rows[0]) && !wasRevision && [...toCheck].every((row) => decisions.get(row));
  say(`${told(decision)} for ${rowsNamed(rows)}.${wasLast ? " That was the last to check here. Save your corrections." : ""}`);
}

function undo() {
  const rows = decisions.undo();
  // The grid cannot show a row that is decided, or not flagged.
  if (decisions.get(rows[0]) || !flagged.has(rows[0])) decisions.remember({ inGrid: false });
  view().returnTo(rows);
  say(`Undone for ${rowsNamed(rows)}.`);
}

function save() {
  const href = URL.createObjectURL(new Blob([asCsv(data, decisions.byRow)], { type: "text/csv" }));
  const download = `corrections-${data.site.replace(/[^\p{L}\p{N}_-]+/gu, "_")}.csv`;
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  decisions.markSaved();
  say(`Saved as ${download}. Decisions in it: ${number(decisions.byRow.size)}.`);
}

function switchView() {
  decisions.remember({ inGrid: !decisions.place.inGrid });
  gridView.refresh();
  rowView.filter({});
}

function show() {
  const { selection, canGoBack, canSkip } = view();
  const inGrid = view() === gridView;
  for (const part of document.querySelectorAll("[data-view]")) part.hidden = (part.dataset.view === "grid") !== inGrid;
  byId("order").hidden ||= !data.byBenefit;
  byId("view").firstElementChild.textContent = inGrid ? "One by one" : "Grid";
  view().show();
  for (const word of WORDS) {
    byId(word).disabled = !selection.length;
    byId(word).setAttribute("aria-pressed", decisions.get(selection[0])?.[0] === word);
  }
  const isPossible = { previous: canGoBack, next: canSkip, undo: decisions.steps.length, save: decisions.byRow.size || decisions.isUnsaved };
  for (const [id, possible] of Object.entries(isPossible)) byId(id).disabled = !possible;
  for (const [id, count] of Object.entries({ overruled: decisions.overruled.size, "without-class": decisions.withoutClass })) {
    byId(id).hidden = !count;
    byId(id).firstElementChild.textContent = number(count);
  }
  showTally();
  showEstimate();
}

// The flags are counted apart from the other rows to check, so that the number is the report's and the terminal's.
function showTally() {
  const decided = [...decisions.byRow.keys()];
  const [flags, all] = [flagged, toCheck].map((rows) => decided.filter((row) => rows.has(row)).length);
  const changed = [...decisions.byRow.values()].filter(([word]) => word === "accept" || word === "relabel").length;
  Object.assign(byId("progress"), { max: toCheck.size || 1, value: all });
  const parts = [
    `${number(flags)} of ${number(flagged.size)} flagged labels checked`,
    `${number(all - flags)} of ${counted(toCheck.size - flagged.size, "other row")}`,
    `${number(changed)} changed`,
  ];
  byId("tally").textContent = [...parts, ...(decisions.isUnsaved ? ["not yet saved to a file"] : [])].join(" · ");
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

const classOptions = [...data.classes.entries()];
const choose = (title, options, current, use) => pick(title, options, current, (value) => show(use(value)));
const filterBy = (key, title, options) => () => choose(title, options, rowView.filters[key], (value) => rowView.filter({ [key]: value }));
const firstRow = () => view().selection[0];
const actions = {
  keep: () => decide("keep", data.given[firstRow()]),
  accept: () => decide("accept", data.suggested[firstRow()]),
  relabel: () => choose("The right label", classOptions, decisions.get(firstRow())?.[1] ?? data.given[firstRow()], (label) => decide("relabel", label)),
  exclude: () => decide("exclude"),
  unsure: () => decide("unsure"),
  previous: () => view().move(-1),
  next: () => view().move(1),
  undo,
  save,
  restore() {
    decisions.restore();
    gridView.refresh();
  },
  enlarge: () => zoom.open(firstRow()),
  view: switchView,
  order: () => rowView.filter({ byBenefit: !rowView.filters.byBenefit }),
  pair: () => choose("Given → suggested", gridView.options, gridView.pair, (pair) => gridView.refresh(pair)),
  "tick-all": () => gridView.tick(gridView.rows, gridView.selection.length < gridView.rows.length),
  "filter-given": filterBy("given", "Only rows with the given label", [[null, "any"], ...classOptions]),
  "filter-suggested": filterBy("suggested", "Only rows with the suggested label", [[null, "any"], ...classOptions]),
  "filter-state": filterBy("state", "Show", Object.keys(RowView.STATES).map((state) => [state, state])),
};
for (const [id, action] of Object.entries(actions)) byId(id).onclick = () => show(action());

// The second click of a double click would fall on a row that nobody has seen.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || event.target.closest("[data-repeats]")) return;
    event.stopPropagation();
    event.preventDefault();
  },
  { capture: true },
);

// On a keyboard that types another script, a key counts by its position.
function keyOf(event) {
  const typed = event.key.toLowerCase();
  const byPosition = /^Key[A-Z]$/.test(event.code) && !/^[ -~]$/.test(typed);
  return byPosition ? event.code.slice(3).toLowerCase() : ({ arrowup: "arrowleft", arrowdown: "arrowright", "=": "+" }[typed] ?? typed);
}

addEventListener("keydown", (event) => {
  const key = keyOf(event);
  const isShortcut = !event.altKey && (!(event.ctrlKey || event.metaKey) || (!event.shiftKey && (key === "z" || key === "s")));
  const scrollsGrid = view() === gridView && (event.key === "ArrowUp" || event.key === "ArrowDown");
  const dialog = document.querySelector("dialog[open]");
  const isOffered = (button) => button.dataset.key === key && button.closest("dialog") === dialog && !button.closest("[hidden]");
  const button = [...document.querySelectorAll("[data-key]")].find(isOffered);
  if (!button || !isShortcut || scrollsGrid || event.defaultPrevented) return;
  event.preventDefault();
  // A key that is held down must not decide rows that nobody has seen.
  if (!event.repeat || button.hasAttribute("data-repeats")) button.click();
});

// Another tab may be open on the same rows. One step there changes many keys, which are read together.
let reloading;
addEventListener("storage", (event) => {
  const isStored = byId("no-storage").hidden; // If not, some decisions exist only in this page.
  if (!isStored || !/^(row:|step:|saves)/.test(event.key?.replace(decisions.prefix, ""))) return;
  clearTimeout(reloading);
  reloading = setTimeout(() => {
    const { place } = decisions;
    decisions.load();
    decisions.place = place;
    gridView.refresh();
    show();
  });
});

addEventListener("beforeunload", (event) => {
  if (!byId("no-storage").hidden && decisions.isUnsaved) event.preventDefault();
});

show();
