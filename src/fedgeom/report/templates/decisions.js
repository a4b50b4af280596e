// What the reviewer has decided, kept in the browser. A decision is [word, class number or null].
// The storage holds row and class numbers only, under a digest of the site's rows.
class Decisions {
  static REMEMBERED_STEPS = 200;

  constructor(data, onStorageFailure) {
    this.data = data;
    this.prefix = `fedgeom-1:${data.rowsKey}:`;
    this.onStorageFailure = onStorageFailure;
    this.load();
  }

  load() {
    const { earlier, edition } = this.data;
    this.byRow = new Map(Object.entries(earlier).map(([row, decision]) => [Number(row), decision]));
    this.place = { edition, steps: [], unsaved: false };
    this.withStorage((storage) => {
      for (const key of Object.keys(storage).filter((key) => key.startsWith(this.prefix))) {
        const name = key.slice(this.prefix.length);
        const kept = JSON.parse(storage.getItem(key));
        if (name === "place") {
          if (kept.edition === edition) this.place = kept;
        } else if (kept[0] === edition || !(name in earlier)) {
          // What was decided on an older page gives way to the corrections that this run was given.
          this.byRow.set(Number(name), kept.slice(1));
        }
      }
    });
  }

  get(row) {
    return this.byRow.get(row);
  }

  decide(row, decision) {
    const steps = [...this.place.steps, [row, this.get(row) ?? null]].slice(-Decisions.REMEMBERED_STEPS);
    this.put(row, decision);
    this.remember({ steps, unsaved: true });
  }

  // Returns the row whose decision was taken back.
  undo() {
    const [row, before] = this.place.steps.at(-1);
    this.put(row, before);
    this.remember({ steps: this.place.steps.slice(0, -1), unsaved: true });
    return row;
  }

  remember(changes) {
    Object.assign(this.place, changes);
    this.withStorage((storage) => storage.setItem(`${this.prefix}place`, JSON.stringify(this.place)));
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

  // Each row has an entry of its own, so that a decision costs the same however many there are.
  put(row, decision) {
    const key = this.prefix + row;
    if (decision) {
      this.byRow.set(row, decision);
      this.withStorage((storage) => storage.setItem(key, JSON.stringify([this.data.edition, ...decision])));
    } else {
      this.byRow.delete(row);
      this.withStorage((storage) => storage.removeItem(key));
    }
  }

  withStorage(use) {
    try {
      use(localStorage);
    } catch {
      this.onStorageFailure();
    }
  }
}
