// The view of one row at a time. It shows only a few others, so its work does not grow with the site.
class RowView {
  static BEFORE = 2;
  static LENGTH = 10;
  static NO_FILTERS = { given: null, suggested: null, state: "all rows" };
  static STATES = {
    "all rows": () => true,
    undecided: (decision) => !decision,
    decided: (decision) => decision,
    unsure: (decision) => decision?.[0] === "unsure",
  };

  constructor(decisions, onChange) {
    Object.assign(this, { decisions, onChange });
    this.filters = decisions.place.filters ?? { ...RowView.NO_FILTERS, byBenefit: false };
    this.filter({}, decisions.place.row);
  }

  // The rows on which the decision buttons act.
  get selection() {
    return this.rows.slice(this.at, this.at + 1);
  }

  get canGoBack() {
    return this.at > 0;
  }

  get canSkip() {
    return this.at < this.rows.length;
  }

  // Change some filters, and go to the wanted row if it still fits, or else to the first undecided one.
  filter(changes, wanted) {
    const filters = Object.assign(this.filters, changes);
    const fits = (key, row) => filters[key] === null || data[key][row] === filters[key];
    const order = (filters.byBenefit && data.byBenefit) || data.queue;
    this.rows = order.filter((row) => fits("given", row) && fits("suggested", row) && RowView.STATES[filters.state](this.decisions.get(row)));
    const place = this.rows.indexOf(wanted);
    this.go(place >= 0 ? place : this.rows.findIndex((row) => !this.decisions.get(row)));
  }

  go(place) {
    this.at = Math.max(0, Math.min(place, this.rows.length));
    this.decisions.remember({ row: this.rows[this.at], filters: this.filters });
  }

  move(step) {
    this.go(this.at + step);
  }

  // Move on after a decision, past the rows that the grid or an earlier visit has decided. A reviewer who is
  // revising decisions goes to the very next row.
  advance(wasRevision) {
    const next = this.rows.findIndex((row, place) => place > this.at && (wasRevision || !this.decisions.get(row)));
    this.go(next < 0 ? this.rows.length : next);
  }

  returnTo([row]) {
    if (this.rows.includes(row)) this.go(this.rows.indexOf(row));
    else this.filter(RowView.NO_FILTERS, row);
  }

  show() {
    const [row] = this.selection;
    byId("card").hidden = row === undefined;
    byId("nothing").hidden = row !== undefined;
    byId("nothing").textContent = this.rows.length ? "That was the last row here. Save, go back, or change the filters." : "No row fits these filters.";
    const { given, suggested, state, byBenefit } = this.filters;
    const order = byBenefit ? "most useful to the model" : "most suspect";
    const settings = { "filter-given": data.classes[given] ?? "any", "filter-suggested": data.classes[suggested] ?? "any", "filter-state": state, order };
    for (const [id, text] of Object.entries(settings)) byId(id).firstElementChild.textContent = text;
    byId("hint").textContent = "Is the given label right? Choose below.";
    if (row !== undefined) this.showRow(row);
    this.showQueue();
  }

  showRow(row) {
    const [given, suggested, decision] = [data.given[row], data.suggested[row], this.decisions.get(row)];
    const reviewed = row in data.earlier && !toCheck.has(row);
    const fields = {
      position: `${number(this.at + 1)} of ${number(this.rows.length)}`,
      reason: random.has(row) ? "Picked at random" : toCheck.has(row) ? faultsOf(row) : reviewed ? "Reviewed before" : "Not flagged",
      id: data.ids[row],
      given: data.classes[given],
      suggested: data.classes[suggested],
      "p-wrong": reviewed && data.earlier[row][0] !== "unsure" ? "Settled by an earlier review" : suspicion(row),
      decision: decision ? told(decision) : "None yet",
      "class-trust": doubtAbout(given),
    };
    for (const [id, text] of Object.entries(fields)) byId(id).textContent = text;
    byId("class-trust").hidden = !fields["class-trust"];
    Object.assign(byId("text"), { hidden: !(row in texts), textContent: texts[row] ?? "", scrollTop: 0 });
    byId("enlarge").hidden = false;
    byId("no-picture").hidden = true;
    showFirst(byId("picture"), picturesOf(row), () => {
      byId("enlarge").hidden = true;
      byId("no-picture").hidden = !showsInputs || row in texts;
    });
    const twin = data.duplicateOf[row];
    const duplicate = twin === undefined ? [] : [sectionOf(`Nearly the same, but labelled ${named(data.given[twin])}`, [twin])];
    byId("examples").replaceChildren(...duplicate, ...[...new Set([given, suggested])].map((label) => examplesOf(label, row)));
  }

  showQueue() {
    const first = Math.max(0, Math.min(this.at - RowView.BEFORE, this.rows.length - RowView.LENGTH));
    const items = this.rows.slice(first, first + RowView.LENGTH).map((row, offset) => {
      const labels = [...new Set([data.given[row], data.suggested[row]])].map((label) => data.classes[label]);
      const decision = this.decisions.get(row);
      const lines = [element("p", {}, labels.join(" → ")), element("p", { className: "quiet" }, decision ? `✓ ${told(decision)}` : data.ids[row])];
      if (row in texts && !decision) lines[1] = excerptOf(row, "p", { className: "text excerpt quiet" });
      const picture = data.pictures[row] ? [element("img", { src: data.pictures[row], alt: "" })] : [];
      const onclick = () => this.onChange(this.go(first + offset));
      return listItem(first + offset === this.at, onclick, ...picture, element("div", {}, ...lines));
    });
    byId("queue").replaceChildren(...items);
  }
}

function faultsOf(row) {
  const faults = { Flagged: flagged.has(row), "May be of no class": ofNoClass.has(row), "Has a near-duplicate": row in data.duplicateOf };
  return Object.keys(faults).filter((name) => faults[name]).join(" · ") || "Its label is rare, and looks wrong";
}
