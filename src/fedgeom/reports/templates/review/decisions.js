// What the reviewer has decided. Nothing here touches the page, and `storage()` gives anything like localStorage.
//
// A decision is [word, class number or null], or null for none. Decisions come from two sides: the corrections that
// this run was given (`data.earlier`), and this browser. The browser keeps an entry for each row that it has decided:
// the decision, whether it is newer than the last save, and what each save changed it to. From these it can tell
// which of its saves the run was given. Whatever it did after that save stands. For the other rows the run's
// corrections stand, since someone may have edited the file, and the reviewer is told of any that differ.
class Decisions {
  static REMEMBERED_STEPS = 200;

  constructor(data, storage, onStorageFailure = () => {}) {
    Object.assign(this, { data, storage, onStorageFailure });
    this.prefix = `fedgeom-2:${digest(data.site)}:`;
    this.run = digest(JSON.stringify([data.queue, data.pWrong, data.classes]));
    const members = this.read(this.prefix).get("classes") ?? {};
    this.keys = new Keys(data, members);
    this.write("classes", members);
    this.load();
  }

  // Read the storage afresh, as another tab may have changed it.
  load() {
    const stored = this.read(this.prefix);
    const named = (kind) => [...stored].filter(([name]) => name.startsWith(kind)).map(([name, value]) => [name.slice(kind.length), value]);
    this.saves = stored.get("saves") ?? 0;
    this.place = stored.get("place")?.run === this.run ? stored.get("place") : { run: this.run };
    this.loadEntries(named("row:"));
    this.loadSteps(named("step:"));

    // This is settled when a run's corrections are first seen, since no later save can be their source.
    const earlier = Object.entries(this.data.earlier).map(([row, decision]) => [Number(row), decision]);
    const source = `source:${digest(earlier.map(([row, made]) => this.keys.ofRow(row) + this.keys.encode(made)).join())}`;
    const givenSave = stored.get(source) ?? this.closestSave();
    if (!stored.has(source)) this.write(source, givenSave);

    this.byRow = new Map(earlier);
    this.overruled = new Set();
    for (const [row, entry] of this.entries) {
      const decision = this.keys.decode(entry.decision);
      if (!givenSave || entry.isNew || entry.saved.some(([save]) => save > givenSave)) this.apply(row, entry);
      else if (decision && !agree(decision, this.get(row))) this.overruled.add(row);
    }
    this.adoptFirstFormat(stored.get("adopted") ?? {});
  }

  loadEntries(stored) {
    this.entries = new Map();
    this.withoutClass = 0;
    for (const [key, [copies, decision, isNew, saved]] of stored) {
      const labels = [decision, ...saved.map(([, text]) => text)].map((text) => this.keys.decode(text)?.[1]);
      const row = this.keys.rowOf(key, copies, labels);
      if (row === undefined) continue;
      if (decision && labels[0] === undefined) this.withoutClass += 1;
      else if (!this.entries.has(row) || key === this.keys.ofRow(row)) this.entries.set(row, { key, decision, isNew, saved });
    }
  }

  // A step has the decisions that some rows had before it. Those of rows or classes that are gone are left out.
  loadSteps(stored) {
    const found = ([key, copies, text]) => [this.keys.rowOf(key, copies), this.keys.decode(text)];
    const exists = ([row, decision]) => row !== undefined && (!decision || decision[1] !== undefined);
    const steps = stored.map(([number, rows]) => ({ number: Number(number), before: rows.map(found).filter(exists) }));
    this.lastStep = Math.max(0, ...steps.map((step) => step.number));
    this.steps = steps.filter((step) => step.before.length).sort((first, second) => first.number - second.number);
  }

  // The number of the save that differs least from the run's corrections, or 0. A tie goes to the earlier one.
  closestSave() {
    const differences = Array.from({ length: this.saves + 1 }, (_, number) => {
      const asSaved = (entry) => this.keys.decode(entry.saved.findLast(([save]) => save <= number)?.[1]);
      return [...this.entries].filter(([row, entry]) => !agree(asSaved(entry), this.data.earlier[row])).length;
    });
    return differences.indexOf(Math.min(...differences));
  }

  // Pages of fedgeom 0.1 kept their decisions under keys that depend on the list of classes. Each is taken over
  // once, and again if such a page changes it. Its saves count as ours, since a run may be given one of them. The
  // old entries stay, so that an old page still has them.
  adoptFirstFormat(adopted) {
    const idHash = (row) => [...this.data.ids[row]].reduce((sum, letter) => (Math.imul(sum, 31) + letter.codePointAt(0)) >>> 0, 0);
    const stored = this.read(`fedgeom-1:${this.data.storageKey}:`);
    const savesBefore = this.saves;
    for (const [key, { decision, save }] of stored) {
      const fits = (row) => key === `${this.data.hashes[row]}.${this.data.given[row]}.${idHash(row)}`;
      const row = this.keys.byContent.get(key.split(".")[0])?.find(fits);
      if (row === undefined || adopted[key] === this.keys.encode(decision)) continue;
      adopted[key] = this.keys.encode(decision);
      this.change(row, decision);
      if (!save) continue;
      const entry = this.entries.get(row);
      this.store(row, { ...entry, isNew: false, saved: [...entry.saved, [savesBefore + save, entry.decision]] });
      this.saves = Math.max(this.saves, savesBefore + save);
    }
    if (stored.size) this.write("adopted", adopted);
    if (this.saves > savesBefore) this.write("saves", this.saves);
  }

  get(row) {
    return this.byRow.get(row) ?? null;
  }

  // Whether the last save lacks anything.
  get isUnsaved() {
    return [...this.entries].some(([row, entry]) => entry.isNew && !agree(this.keys.decode(entry.saved.at(-1)?.[1]), this.get(row)));
  }

  // Decide any number of rows, given as [row, decision], in one step.
  decide(decisions) {
    const step = { number: ++this.lastStep, before: decisions.map(([row]) => [row, this.get(row)]) };
    this.steps.push(step);
    this.write(`step:${step.number}`, step.before.map(([row, was]) => [this.keys.ofRow(row), this.keys.copies(row), this.keys.encode(was)]));
    if (this.steps.length > Decisions.REMEMBERED_STEPS) this.write(`step:${this.steps.shift().number}`, undefined);
    for (const [row, decision] of decisions) this.change(row, decision);
  }

  // Take back the last step, and return its rows.
  undo() {
    const { number, before } = this.steps.pop();
    for (const [row, decision] of before) this.change(row, decision);
    this.write(`step:${number}`, undefined);
    return before.map(([row]) => row);
  }

  // Decide the overruled rows again as this browser had them.
  restore() {
    this.decide([...this.overruled].map((row) => [row, this.keys.decode(this.entries.get(row).decision)]));
  }

  // Note that all decisions have just been written to a file.
  markSaved() {
    this.write("saves", ++this.saves);
    for (const [row, entry] of this.entries) {
      const decision = this.keys.encode(this.get(row));
      if (!entry.isNew && decision === entry.decision) continue;
      this.store(row, { ...entry, decision, isNew: false, saved: [...entry.saved, [this.saves, decision]] });
    }
    this.overruled.clear();
  }

  // Keep the reviewer's position and filters. They hold for this run's page only.
  remember(changes) {
    this.write("place", Object.assign(this.place, changes));
  }

  change(listing, decision) {
    const [row] = this.keys.listings(listing);
    const earlier = this.keys.encode(this.data.earlier[row]);
    const entry = this.entries.get(row) ?? { saved: earlier ? [[0, earlier]] : [] };
    this.store(row, { ...entry, decision: this.keys.encode(decision), isNew: true });
    this.apply(row, this.entries.get(row));
    this.overruled.delete(row);
  }

  // Taking a decision back does not hide one that somebody else has made.
  apply(row, entry) {
    const earlier = this.data.earlier[row];
    const wasOurs = entry.saved.some(([, text]) => agree(this.keys.decode(text), earlier));
    const decision = this.keys.decode(entry.decision) ?? (wasOurs ? null : earlier);
    for (const listing of this.keys.listings(row)) {
      if (decision) this.byRow.set(listing, worded(decision, this.data.given[row]));
      else this.byRow.delete(listing);
    }
  }

  store(row, entry) {
    const key = this.keys.ofRow(row);
    const isWritten = this.write(`row:${key}`, [this.keys.copies(row), entry.decision, Number(entry.isNew), entry.saved]);
    if (isWritten && entry.key && entry.key !== key) this.write(`row:${entry.key}`, undefined);
    this.entries.set(row, { ...entry, key });
  }

  // All stored values whose names begin with the prefix, by the rest of the name.
  read(prefix) {
    const values = new Map();
    this.withStorage((storage) => {
      for (const name of Object.keys(storage)) {
        if (name.startsWith(prefix)) values.set(name.slice(prefix.length), JSON.parse(storage.getItem(name)));
      }
    });
    return values;
  }

  // Store a value, or remove it if it is undefined. Returns whether that worked.
  write(name, value) {
    const key = this.prefix + name;
    return this.withStorage((storage) => (value === undefined ? storage.removeItem(key) : storage.setItem(key, JSON.stringify(value))));
  }

  withStorage(use) {
    try {
      use(this.storage());
      return true;
    } catch {
      this.onStorageFailure();
      return false;
    }
  }
}

// Whether two decisions have the same effect. Accepting a class and relabelling to it do.
function agree(first, second) {
  return (first?.[1] ?? first?.[0]) === (second?.[1] ?? second?.[0]);
}

// The decision with the word "keep" exactly if its class is the given one.
function worded([word, label], given) {
  return [label === given ? "keep" : word === "keep" ? "relabel" : word, label];
}

// The corrections file, from a map of rows to decisions.
function asCsv({ cells, ids, given, hashes }, byRow) {
  const quoted = (cell) => (/[",;\t|\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  const lines = [...byRow]
    .sort(([first], [second]) => first - second)
    .map(([row, [word, label]]) => [cells.site, cells.ids[row] ?? ids[row], cells.classes[label] ?? "", cells.classes[given[row]], hashes[row], word])
    .map((line) => line.map(quoted).join(","));
  const text = ["site,id,label,old_label,hash,decision", ...lines, ""].join("\r\n");
  // Without the mark, Excel misreads anything but ASCII.
  return /[^\x00-\x7f]/.test(text) ? `\ufeff${text}` : text;
}
