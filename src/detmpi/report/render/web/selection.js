"use strict";
// The one selection of entries that every chart and table follows. An entry is known by its label.
const selection = (() => {
  const { contests, most } = JSON.parse(document.getElementById("choices").textContent);
  const panel = document.getElementById("selection");
  const ticks = new Map(); // label: whether it is shown, where the reader has said so
  const everTicked = new Set(); // legends go on offering these
  const listeners = [];
  let mode = "reset";
  let states = []; // for each contest, label: { passes, offered, shown, kept }

  function update() {
    const refused = [...panel.querySelectorAll("input:not(:checked)")].map((box) => [box.closest("fieldset").name, box.value]);
    let cut = false;
    states = contests.map((entries) => {
      const passing = new Set(entries.filter((entry) => !refused.some(([name, value]) => entry.options[name] === value)));
      const bestOnly = mode === "best" || (mode === "reset" && passing.size > most);
      const methods = new Set();
      const own = entries.map((entry) => {
        const passes = passing.has(entry);
        const unasked = passes && !(bestOnly && methods.has(entry.options.method));
        if (passes) methods.add(entry.options.method);
        cut ||= passes && !unasked;
        const shown = passes && (ticks.get(entry.label) ?? unasked);
        if (ticks.get(entry.label)) everTicked.add(entry.label);
        return { entry, passes, shown, offered: unasked || (passes && everTicked.has(entry.label)) };
      });
      // A sweep or a scaling curve needs more than a method's best: it keeps all that was not refused.
      const showing = new Set(own.filter((state) => state.shown).map(({ entry }) => entry.options.method));
      for (const state of own) {
        state.kept = state.passes && ticks.get(state.entry.label) !== false && showing.has(state.entry.options.method);
      }
      return new Map(own.map((state) => [state.entry.label, state]));
    });
    const all = states.flatMap((state) => [...state.values()]);
    const why = cut && !ticks.size ? ", the best of each method" : "";
    document.getElementById("shown").textContent = `${all.filter((one) => one.shown).length} of ${all.length}${why}`;
    listeners.forEach((listener) => listener());
  }

  function around(element) {
    const section = element.closest(".contest");
    return section ? [states[Number(section.id.replace("contest-", ""))]] : states;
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
      everTicked.clear();
      if (mode === "reset") panel.querySelectorAll("input").forEach((box) => { box.checked = true; });
      update();
    };
  }
  update();

  return {
    contests,
    // Whether one of these labels passes, is offered, shown or kept: in the contest that holds
    // `element`, or else in any. What is no entry's label always is.
    is(what, labels, element) {
      const known = around(element).flatMap((state) => labels.map((label) => state.get(label))).filter(Boolean);
      return !known.length || known.some((state) => state[what]);
    },
    // Whether a row of a table or of bars is displayed. Those outside a contest belong to curves.
    hasRow(labels, element) {
      return this.is(element.closest(".contest") ? "shown" : "kept", labels, element);
    },
    isWhole: (element) => around(element).every((state) => [...state.values()].every((one) => one.shown)),
    tick(labels, shown) {
      for (const label of labels) ticks.set(label, shown);
      update();
    },
    only(label) {
      for (const entry of contests.flat()) ticks.set(entry.label, entry.label === label);
      update();
    },
    follow(listener) {
      listeners.push(listener);
      listener();
    },
  };
})();
