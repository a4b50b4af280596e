const byId = (id) => document.getElementById(id);

// Text goes in as text nodes, and so is never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Choose one of many [value, name] pairs, by typing part of the name or by pointing.
function pick(title, options, chosen) {
  const [dialog, search, list] = ["picker", "picker-search", "picker-options"].map(byId);
  let shown = [];
  let at = 0;

  function finish([value]) {
    dialog.close();
    search.blur();
    chosen(value);
  }

  function highlight(place) {
    at = Math.max(0, Math.min(place, shown.length - 1));
    [...list.children].forEach((item, own) => item.setAttribute("aria-selected", own === at));
    list.children[at]?.scrollIntoView({ block: "nearest" });
  }

  search.oninput = () => {
    const typed = search.value.trim();
    const lower = typed.toLowerCase();
    const rank = ([, name]) => (name === typed ? 0 : name.toLowerCase() === lower ? 1 : name.toLowerCase().startsWith(lower) ? 2 : 3);
    shown = options.filter(([, name]) => name.toLowerCase().includes(lower)).sort((first, second) => rank(first) - rank(second));
    list.replaceChildren(...shown.map((option) => element("li", { role: "option", onclick: () => finish(option) }, option[1])));
    highlight(0);
  };
  search.onkeydown = (event) => {
    if (event.isComposing) return;
    if (event.key === "ArrowDown") highlight(at + 1);
    else if (event.key === "ArrowUp") highlight(at - 1);
    else if (event.key === "Enter" && shown.length) finish(shown[at]);
    else return;
    event.preventDefault();
  };
  byId("picker-cancel").onclick = () => dialog.close();
  byId("picker-title").textContent = title;
  search.value = "";
  dialog.showModal();
  search.oninput();
}
