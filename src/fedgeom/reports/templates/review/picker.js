// Choose one of many [value, name] pairs, by typing part of the name or by pointing. The list opens at the
// `current` value, and Enter alone closes it with nothing chosen.
function pick(title, options, current, chosen) {
  const [dialog, search, list] = ["picker", "picker-search", "picker-options"].map(byId);
  let shown = [];
  let at = 0;
  let hasMoved = false;

  function finish(option) {
    dialog.close();
    search.blur();
    if (option) chosen(option[0]);
  }

  function highlight(place) {
    at = Math.max(0, Math.min(place, shown.length - 1));
    [...list.children].forEach((item, index) => item.setAttribute("aria-selected", index === at));
    list.children[at]?.scrollIntoView({ block: "nearest" });
  }

  search.oninput = () => {
    const typed = search.value.trim();
    const lower = typed.toLowerCase();
    const rank = ([, name]) => (name === typed ? 0 : name.toLowerCase() === lower ? 1 : name.toLowerCase().startsWith(lower) ? 2 : 3);
    shown = options.filter(([, name]) => name.toLowerCase().includes(lower)).sort((first, second) => rank(first) - rank(second));
    list.replaceChildren(...shown.map((option) => element("li", { role: "option", onclick: () => finish(option) }, option[1])));
    hasMoved = Boolean(typed);
    highlight(typed ? 0 : shown.findIndex(([value]) => value === current));
  };
  search.onkeydown = (event) => {
    if (event.isComposing) return;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) highlight(at + step);
    else if (event.key === "Enter" && shown.length) finish(hasMoved && shown[at]);
    else return;
    hasMoved = true;
    event.preventDefault();
  };
  byId("picker-cancel").onclick = () => finish();
  byId("picker-title").textContent = title;
  search.value = "";
  dialog.showModal();
  search.oninput();
}
