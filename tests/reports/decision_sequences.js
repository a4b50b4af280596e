// Random sequences of all that can happen to a review, against a plain map of what the reviewer has decided.
// It runs in a browser after keys.js and decisions.js, and returns the first sequence that fails, or null.
function findFailingSequence(sequences, length) {
  for (let seed = 1; seed <= sequences; seed++) {
    const review = new SimulatedReview(seed);
    for (let step = 0; step < length; step++) {
      review.act();
      const [shown, expected] = [review.shown(), review.expected].map((map) => JSON.stringify([...map].sort()));
      if (shown !== expected) return { seed, log: review.log, shown, expected };
    }
  }
  return null;
}

class SimulatedReview {
  constructor(seed) {
    this.state = Math.imul(seed, 0x9e3779b1);
    this.log = [];
    this.storage = Object.create({
      getItem(key) { return this[key]; },
      setItem(key, value) { this[key] = value; },
      removeItem(key) { delete this[key]; },
    });
    // Rows and classes keep these objects, while their names and positions change. The last two rows are copies.
    this.classes = ["a", "b", "c"].map((name, identity) => ({ name, identity }));
    this.rows = Array.from({ length: 8 }, (_, identity) => ({ identity, hash: `h${Math.min(identity, 6)}`, given: this.classes[identity % 3] }));
    this.expected = new Map();
    this.history = [];
    this.files = [new Map()];
    this.refit(this.files[0]);
  }

  below(count) {
    this.state = (Math.imul(this.state, 1664525) + 1013904223) >>> 0;
    return Math.floor((this.state / 2 ** 32) * count);
  }

  oneOf(items) {
    return items[this.below(items.length)];
  }

  act() {
    const action = this.oneOf(["decide", "decide", "decide", "undo", "undo", "reload", "save", "save", "refitWithAnySave", "refitWithLastSave", "changeData"]);
    this.log.push(action);
    this[action]();
  }

  // What the page has, by the rows' and the classes' identities.
  shown() {
    return new Map([...this.page.byRow].map(([row, [word, label]]) => [this.rows[row].identity, this.classes[label]?.identity ?? word]));
  }

  asDecision(row, meaning) {
    const label = this.classes.findIndex((each) => each.identity === meaning);
    return label < 0 ? [meaning, null] : [this.classes[label] === this.rows[row].given ? "keep" : "relabel", label];
  }

  decide() {
    const rows = [...new Set(Array.from({ length: this.oneOf([1, 1, 3]) }, () => this.below(this.rows.length)))];
    const meaning = this.oneOf(["exclude", "unsure", ...this.classes.map((each) => each.identity)]);
    this.history.push(new Map(this.expected));
    for (const row of rows) this.expected.set(this.rows[row].identity, meaning);
    this.page.decide(rows.map((row) => [row, this.asDecision(row, meaning)]));
  }

  undo() {
    if (!this.history.length) return;
    this.expected = this.history.pop();
    this.page.undo();
  }

  save() {
    this.files.push(this.shown());
    this.page.markSaved();
  }

  reload() {
    this.page = new Decisions(this.data, () => this.storage);
  }

  refitWithAnySave() {
    this.refit(this.oneOf(this.files));
  }

  refitWithLastSave() {
    this.refit(this.files.at(-1));
  }

  // Rename a class's folder, or add a class with one row, and reorder everything.
  changeData() {
    const fresh = { name: `class ${this.log.length}`, identity: this.classes.length };
    if (this.below(2)) this.oneOf(this.classes).name = fresh.name;
    else {
      this.classes.unshift(fresh);
      this.rows.push({ identity: this.rows.length, hash: `h${this.rows.length}`, given: fresh });
    }
    this.rows.push(...this.rows.splice(0, this.below(this.rows.length)));
    this.refitWithAnySave();
  }

  refit(file) {
    const decided = [...this.rows.entries()].filter(([, row]) => file.has(row.identity));
    this.data = {
      site: "north",
      classes: this.classes.map((each) => each.name),
      ids: this.rows.map((row) => `${row.given.name}/${row.identity}.png`),
      hashes: this.rows.map((row) => row.hash),
      given: this.rows.map((row) => this.classes.indexOf(row.given)),
      queue: [...this.rows.keys()],
      earlier: Object.fromEntries(decided.map(([place, row]) => [place, this.asDecision(place, file.get(row.identity))])),
    };
    this.reload();
  }
}
