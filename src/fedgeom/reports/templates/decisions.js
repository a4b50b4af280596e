// What the reviewer has decided. A decision is [word, class number or null].
//
// The browser keeps an entry for each row, so that a decision costs the same however many there are: the
// decision, and the number of the first save that held it, or 0. It keeps no id and no name.
class Decisions {
  static REMEMBERED_STEPS = 200;

  constructor(data, onStorageFailure) {
    this.data = data;
    this.prefix = `fedgeom-1:${data.storageKey}:`;
    this.onStorageFailure = onStorageFailure;
    this.rowsByHash = new Map();
    data.hashes.forEach((hash, row) => this.rowsByHash.get(hash)?.push(row) ?? this.rowsByHash.set(hash, [row]));
    this.load();
  }

  // A row keeps its key while it keeps its content, label and id, whatever happens to other rows.
  keyOf(row) {
    const id = [...this.data.ids[row]].reduce((sum, letter) => (Math.imul(sum, 31) + letter.codePointAt(0)) >>> 0, 0);
    return `${this.data.hashes[row]}.${this.data.given[row]}.${id}`;
  }

  // Several, if a row is listed twice. A corrections file could not tell those apart.
  rowsOf(key) {
    return (this.rowsByHash.get(key?.split(".")[0]) ?? []).filter((row) => this.keyOf(row) === key);
  }

  load() {
    const entries = new Map();
    this.withStorage((storage) => {
      for (const key of Object.keys(storage).filter((own) => own.startsWith(this.prefix))) {
        entries.set(key.slice(this.prefix.length), JSON.parse(storage.getItem(key)));
      }
    });
    this.place = entries.get("place") ?? { steps: [], saves: 0 };
    this.place.steps = this.place.steps.filter(([key]) => this.rowsOf(key).length);
    this.byRow = new Map(Object.entries(this.data.earlier).map(([row, decision]) => [Number(row), decision]));
    this.unsaved = new Set();

    // Up to the save that this run was given, that file has the last word, as it may have been edited.
    const known = [...entries].filter(([key]) => this.rowsOf(key).length);
    const given = known.reduce((last, [key, own]) => (this.wasGiven(key, own.decision) ? Math.max(last, own.save) : last), 0);
    for (const [key, { decision, save }] of known) {
      if (!save || save > given) this.apply(key, decision);
      if (!save) this.unsaved.add(key);
    }
  }

  wasGiven(key, decision) {
    const earlier = this.data.earlier[this.rowsOf(key)[0]];
    return Boolean(earlier && decision) && (earlier[1] ?? earlier[0]) === (decision[1] ?? decision[0]);
  }

  get(row) {
    return this.byRow.get(row);
  }

  decide(row, decision) {
    const key = this.keyOf(row);
    this.remember({ steps: [...this.place.steps, [key, this.get(row) ?? null]].slice(-Decisions.REMEMBERED_STEPS) });
    this.change(key, decision);
  }

  // Returns the row whose decision was taken back.
  undo() {
    const [key, before] = this.place.steps.at(-1);
    this.remember({ steps: this.place.steps.slice(0, -1) });
    this.change(key, before);
    return this.rowsOf(key)[0];
  }

  markSaved() {
    this.remember({ saves: this.place.saves + 1 });
    for (const key of this.unsaved) this.store(key, { decision: this.get(this.rowsOf(key)[0]) ?? null, save: this.place.saves });
    this.unsaved.clear();
  }

  remember(changes) {
    this.store("place", Object.assign(this.place, changes));
  }

  asCsv() {
    const { cells, ids, given, hashes } = this.data;
    const quoted = (cell) => (/[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
    const lines = [...this.byRow]
      .sort(([first], [second]) => first - second)
      .map(([row, [word, label]]) =>
        [cells.site, cells.ids[row] ?? ids[row], cells.classes[label] ?? "", cells.classes[given[row]], hashes[row], word]
          .map(quoted)
          .join(","),
      );
    const text = ["site,id,label,old_label,hash,decision", ...lines, ""].join("\r\n");
    // Without the mark, Excel misreads anything but ASCII.
    return /[^\x00-\x7f]/.test(text) ? `\ufeff${text}` : text;
  }

  change(key, decision) {
    this.apply(key, decision);
    this.unsaved.add(key);
    this.store(key, { decision, save: 0 });
  }

  apply(key, decision) {
    for (const row of this.rowsOf(key)) {
      if (decision) this.byRow.set(row, decision);
      else this.byRow.delete(row);
    }
  }

  store(key, value) {
    this.withStorage((storage) => storage.setItem(this.prefix + key, JSON.stringify(value)));
  }

  withStorage(use) {
    try {
      use(localStorage);
    } catch {
      this.onStorageFailure();
    }
  }
}
