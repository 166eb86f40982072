"use strict";
// The one selection of entries that every chart and table follows. An entry is known by its label.
const selection = (() => {
  const { contests, most } = JSON.parse(document.getElementById("choices").textContent);
  const panel = document.getElementById("selection");
  const ticks = new Map(); // label: whether it is shown, where the reader has said so
  const listeners = [];
  let mode = "reset";
  let states = []; // for each contest, label: { passes, offered, shown }

  function update() {
    const refused = [...panel.querySelectorAll("input:not(:checked)")].map((box) => [box.closest("fieldset").name, box.value]);
    let cut = false;
    states = contests.map((entries) => {
      const passing = new Set(entries.filter((entry) => !refused.some(([name, value]) => entry.options[name] === value)));
      const bestOnly = mode === "best" || (mode === "reset" && passing.size > most);
      const methods = new Set();
      return new Map(entries.map((entry) => {
        const passes = passing.has(entry);
        const unasked = passes && !(bestOnly && methods.has(entry.options.method));
        if (passes) methods.add(entry.options.method);
        cut ||= passes && !unasked;
        const shown = passes && (ticks.get(entry.label) ?? unasked);
        return [entry.label, { passes, shown, offered: unasked || (passes && ticks.has(entry.label)) }];
      }));
    });
    const all = states.flatMap((state) => [...state.values()]);
    const why = cut && !ticks.size ? ", the best of each method" : "";
    document.getElementById("shown").textContent = `${all.filter((one) => one.shown).length} of ${all.length}${why}`;
    listeners.forEach((listener) => listener());
  }

  panel.onchange = update;
  panel.onkeydown = (event) => {
    if (event.key !== "Escape") return;
    panel.open = false;
    panel.querySelector("summary").focus();
  };
  document.addEventListener("pointerdown", (event) => { panel.open &&= panel.contains(event.target); });
  for (const button of panel.querySelectorAll("button")) {
    button.onclick = () => {
      mode = button.id;
      ticks.clear();
      if (mode === "reset") panel.querySelectorAll("input").forEach((box) => { box.checked = true; });
      update();
    };
  }
  update();

  return {
    contests,
    // Whether one of these labels passes, is offered or is shown: in the contest that holds
    // `element`, or else in any. What is no entry's label always is.
    is(what, labels, element) {
      const section = element.closest(".contest");
      const own = section ? [states[Number(section.id.replace("contest-", ""))]] : states;
      const known = own.flatMap((state) => labels.map((label) => state.get(label))).filter(Boolean);
      return !known.length || known.some((state) => state[what]);
    },
    tick(label, shown) {
      ticks.set(label, shown);
      update();
    },
    follow(listener) {
      listeners.push(listener);
      listener();
    },
  };
})();
