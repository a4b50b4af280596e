// The view of the flagged rows that share a given and a suggested class. The reviewer unticks the exceptions, and
// decides the rest at once. The exceptions stay undecided, for the view of one row at a time.
class GridView {
  static TILES = 100;
  static LISTED_PAIRS = 10;

  constructor(decisions, onChange) {
    Object.assign(this, { decisions, onChange });
    const byPair = groupRows(data.queue.filter((row) => flagged.has(row)), pairOf);
    this.allPairs = [...byPair].sort(([, first], [, second]) => second.length - first.length);
    const { pair, unticked, setAside } = decisions.place.grid ?? {};
    // `setAside` has, for each exception, the first of the rows that were decided without it.
    Object.assign(this, { pair, unticked: new Set(unticked), setAside: new Map(setAside), tiles: [] });
    this.refresh();
  }

  get selection() {
    return this.rows.filter((row) => !this.unticked.has(row));
  }

  get canGoBack() {
    return this.at > 0;
  }

  get canSkip() {
    return this.at < this.pairs.length - 1;
  }

  // Find the pairs that still have rows to show. If the current one has none, go on to the next.
  refresh(wanted = this.pair) {
    const isOpen = (row) => !this.decisions.get(row) && !this.setAside.has(row);
    const all = this.allPairs.map(([pair, rows]) => [pair, rows.filter(isOpen)]);
    const from = Math.max(0, all.findIndex(([pair]) => pair === wanted));
    this.pairs = all.filter(([, rows]) => rows.length);
    this.at = Math.max(0, this.pairs.indexOf(all.slice(from).find(([, rows]) => rows.length)));
    this.pair = this.pairs[this.at]?.[0];
    this.rows = this.pairs[this.at]?.[1].slice(0, GridView.TILES) ?? [];
    this.decisions.remember({ grid: { pair: this.pair, unticked: [...this.unticked], setAside: [...this.setAside] } });
  }

  move(step) {
    this.refresh(this.pairs[this.at + step][0]);
  }

  advance() {
    for (const row of this.rows) if (this.unticked.has(row)) this.setAside.set(row, this.selection[0]);
    this.refresh();
  }

  // The exceptions that stood among these rows come back too, still unticked.
  returnTo(rows) {
    for (const [row, first] of this.setAside) if (first === rows[0]) this.setAside.delete(row);
    this.refresh(pairOf(rows[0]));
  }

  tick(rows, isTicked) {
    for (const row of rows) this.unticked[isTicked ? "delete" : "add"](row);
    this.refresh();
  }

  // Each pair with its title, for the list and the picker.
  get options() {
    const title = ([row]) => `${data.classes[data.given[row]]} → ${data.classes[data.suggested[row]]}`;
    return this.pairs.map(([pair, rows]) => [pair, `${title(rows)} (${number(rows.length)})`]);
  }

  show() {
    const [row] = this.rows;
    const exceptions = [...this.setAside.keys()].filter((each) => !this.decisions.get(each)).length;
    byId("grid").hidden = row === undefined;
    byId("nothing").hidden = row !== undefined;
    byId("nothing").textContent = `No flagged row is left for the grid. ${exceptions ? `You unticked ${number(exceptions)}. ` : ""}Go on one by one, or save.`;
    byId("hint").textContent = row === undefined ? "" : `Untick the exceptions. A button decides the ${counted(this.selection.length, "ticked row")}.`;
    const first = Math.max(0, Math.min(this.at - 2, this.pairs.length - GridView.LISTED_PAIRS));
    const listed = this.options.slice(first, first + GridView.LISTED_PAIRS);
    byId("queue").replaceChildren(...listed.map(([pair, title]) => listItem(pair === this.pair, () => this.onChange(this.refresh(pair)), title)));
    if (row !== undefined && this.rows.join() !== this.tiles.join()) this.showTiles(data.given[row], data.suggested[row]);
    byId("tiles").querySelectorAll("input").forEach((box, place) => (box.checked = !this.unticked.has(this.tiles[place])));
  }

  showTiles(given, suggested) {
    const left = this.pairs[this.at][1].length;
    this.tiles = this.rows;
    byId("grid-title").textContent = `Labelled ${named(given)}, but like ${named(suggested)}: ${number(this.rows.length)} of ${counted(left, "row")}`;
    Object.assign(byId("grid-trust"), { textContent: doubtAbout(given), hidden: !doubtAbout(given) });
    byId("grid-examples").replaceChildren(examplesOf(given), examplesOf(suggested));
    byId("tiles").replaceChildren(...this.rows.map((row) => this.tile(row)));
    byId("main").scrollTop = 0;
  }

  tile(row) {
    const box = element("input", { type: "checkbox", ariaLabel: data.ids[row], onchange: () => this.onChange(this.tick([row], box.checked)) });
    const image = element("img", { alt: "", draggable: false });
    const enlarge = element("button", { ariaLabel: `Enlarge ${data.ids[row]}`, tabIndex: -1, onclick: () => (row in texts ? readText(row) : zoom.open(row)) }, "+");
    const label = element("label", { title: `${data.ids[row]}: ${suspicion(row)}` }, box, image);
    if (row in texts) image.replaceWith(excerptOf(row, "div"));
    else showFirst(image, picturesOf(row), () => {
      enlarge.hidden = true;
      image.replaceWith(element("span", {}, data.ids[row], element("br"), suspicion(row)));
    });
    return element("li", {}, label, enlarge);
  }
}

function pairOf(row) {
  return `${data.given[row]} ${data.suggested[row]}`;
}
