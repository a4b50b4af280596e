// What the page's other scripts share: the audit, and small helpers for text and elements.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const random = new Set(data.random);
const toCheck = new Set(data.queue.slice(0, data.toCheck));
const flagged = new Set(data.flagged);
const ofNoClass = new Set(data.noClass);
const texts = data.texts ?? {};
const showsInputs = Object.keys(data.pictures).length + Object.keys(texts).length > 0;

const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const named = (label) => `“${data.classes[label]}”`;

// Text goes in as text nodes, and so is never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function suspicion(row) {
  if (!data.calibrated) return data.pWrong[row].toFixed(3);
  return { 0: "under 0.1%", 1: "over 99.9%" }[data.pWrong[row]] ?? `${(100 * data.pWrong[row]).toFixed(1)}%`;
}

// Where a row's own file may be: as seen from this page, and where it was when the page was made.
function originalsOf(row) {
  const path = data.originals?.paths[row];
  return path ? data.originals.folders.map((folder) => folder + path) : [];
}

// Show the first of the addresses that the browser can load, or call `onNone`.
function showFirst(image, [address, ...others], onNone = () => {}) {
  image.onerror = () => showFirst(image, others, onNone);
  image.hidden = !address;
  if (address) image.src = address;
  else onNone();
}

// The page's own picture of a row, or else the original.
const picturesOf = (row) => (row in data.pictures ? [data.pictures[row]] : originalsOf(row));

// The start of a row's text. A click on it, or on its tile's button, shows the whole.
const excerptOf = (row, tag, properties) => element(tag, { className: "text excerpt", dir: "auto", ...properties }, texts[row].replace(/\n\s*\n/g, "\n"));

function readText(row) {
  byId("reader-title").textContent = `Row ${data.ids[row]}`;
  byId("reader-text").textContent = texts[row];
  byId("reader").showModal();
  byId("reader-text").scrollTop = 0;
}
byId("reader-close").onclick = () => byId("reader").close();

function told([word, label]) {
  if (word === "keep") return `Keep ${named(label)}`;
  return { exclude: "Exclude", unsure: "Unsure" }[word] ?? `Change to ${named(label)}`;
}

// The warning for a class whose audit is not trusted, or an empty string.
function doubtAbout(label) {
  if (!Object.hasOwn(data.verdicts, data.classes[label])) return "";
  const { verdict, reason, remedy } = data.verdicts[data.classes[label]];
  return `For ${named(label)} the audit is ${verdict}. ${reason} ${remedy}`;
}

function examplesOf(label, except) {
  return sectionOf(`Typical ${named(label)}`, (data.examples[label] ?? []).filter((row) => row !== except));
}

function sectionOf(title, examples) {
  const pictured = examples.filter((row) => data.pictures[row]);
  const words = examples.length ? `Rows ${examples.map((row) => data.ids[row]).join(", ")}` : "This site has none that the model is sure of.";
  const pictures = pictured.map((row) => element("img", { src: data.pictures[row], alt: data.ids[row], title: data.ids[row], onclick: () => zoom.open(row) }));
  const excerpts = examples.filter((row) => row in texts).map((row) => excerptOf(row, "p", { title: data.ids[row], onclick: () => readText(row) }));
  const body = pictures.length + excerpts.length ? element("div", {}, ...pictures, ...excerpts) : element("p", { className: "quiet" }, words);
  return element("section", {}, element("h2", {}, title), body);
}

// An entry of the list beside the main view.
function listItem(isCurrent, onclick, ...children) {
  const button = element("button", { tabIndex: -1, onclick }, ...children);
  button.setAttribute("aria-current", isCurrent);
  return element("li", {}, button);
}
