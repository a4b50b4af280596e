// How the browser's storage names rows and classes: by hashes, so that it holds no id and no name, and so that a
// later page of the same site finds them again whatever their numbers have become.

// A hash of 32 bits, as text.
function digest(text) {
  let hash = 0x811c9dc5;
  for (const letter of text) hash = Math.imul(hash ^ letter.codePointAt(0), 0x01000193);
  return (hash >>> 0).toString(36);
}

// The rows that have each value of `keyOf`.
function groupRows(rows, keyOf) {
  const groups = new Map();
  for (const row of rows) groups.get(keyOf(row))?.push(row) ?? groups.set(keyOf(row), [row]);
  return groups;
}

class Keys {
  static ROWS_PER_CLASS = 8;

  // `members` has the content of a few rows for each class key that any page has used, and is brought up to date.
  constructor(data, members) {
    this.data = data;
    this.contents = data.hashes.map((hash, row) => hash || digest(`#${data.ids[row]}`));
    this.byContent = groupRows(data.ids.keys(), (row) => this.contents[row]);
    this.byId = groupRows(data.ids.keys(), (row) => `${this.contents[row]}.${digest(data.ids[row])}`);

    // If two classes have swapped names, each keeps the key of its former one.
    const renames = new Map(data.renames);
    const formerName = (label) => [...renames.keys()].find((name) => renames.get(name) === label);
    this.classKeys = data.classes.map((name, label) => digest((renames.has(name) && formerName(label)) || name));
    this.classes = new Map([
      ...Object.entries(members).map(([key, contents]) => [key, this.commonLabel(contents)]),
      ...data.classes.map((name, label) => [digest(name), label]),
      ...[...renames].map(([name, label]) => [digest(name), label]),
    ]);
    const leastSuspectFirst = data.queue.filter((row) => this.copies(row) === 1).reverse();
    const undecidedFirst = leastSuspectFirst.sort((first, second) => (first in data.earlier) - (second in data.earlier));
    for (const [label, rows] of groupRows(undecidedFirst, (row) => data.given[row])) {
      members[this.classKeys[label]] = rows.slice(0, Keys.ROWS_PER_CLASS).map((row) => this.contents[row]);
    }
  }

  // A class whose name is gone was renamed if all its rows now share another label.
  commonLabel(contents) {
    const labels = new Set(contents.flatMap((content) => this.byContent.get(content) ?? []).map((row) => this.data.given[row]));
    return labels.size === 1 ? [...labels][0] : undefined;
  }

  ofRow(row) {
    return `${this.contents[row]}.${digest(this.data.ids[row])}.${this.classKeys[this.data.given[row]]}`;
  }

  copies(row) {
    return this.byContent.get(this.contents[row]).length;
  }

  // The row, and any other listing of it, which a corrections file could not tell from it.
  listings(row) {
    const { ids, given } = this.data;
    return this.byId.get(`${this.contents[row]}.${digest(ids[row])}`).filter((other) => given[other] === given[row]);
  }

  // The row that a stored key names, or undefined. It may have moved, unless it has gained or lost copies since, and
  // the site's files may have taken over one of the `labels` that the reviewer gave it.
  rowOf(key, copies, labels = []) {
    const [content, id, given] = key.split(".");
    const sameContent = this.byContent.get(content) ?? [];
    const candidates = this.byId.get(`${content}.${id}`) ?? (sameContent.length === copies ? sameContent : []);
    for (const label of [this.classes.get(given), ...labels]) {
      const rows = candidates.filter((row) => this.data.given[row] === label);
      if (rows.length) return rows.length === this.listings(rows[0]).length ? rows[0] : undefined;
    }
  }

  // A decision as it is stored, with its class by key.
  encode(decision) {
    return decision ? [decision[0], this.classKeys[decision[1]] ?? ""].join(" ") : null;
  }

  // The reverse. The class number is undefined if the class no longer exists.
  decode(text) {
    if (!text) return null;
    const [word, key] = text.split(" ");
    return [word, key ? this.classes.get(key) : null];
  }
}
