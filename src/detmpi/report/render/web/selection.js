"use strict";
// The one selection of variants that every chart and table follows. A variant is known by its label.
const selection = (() => {
  const { comparisons, most } = JSON.parse(document.getElementById("choices").textContent);
  const panel = document.getElementById("selection");
  const ticks = new Map(); // label: whether it is shown, where the reader has said so
  const everTicked = new Set(); // legends go on offering these
  const listeners = [];
  let mode = "reset";
  let states = []; // for each comparison, label: { passes, offered, shown, kept }

  function update() {
    const refused = [...panel.querySelectorAll("input:not(:checked)")].map((box) => [box.closest("fieldset").name, box.value]);
    let cut = false;
    states = comparisons.map((variants) => {
      const passing = new Set(variants.filter((variant) => !refused.some(([name, value]) => variant.options[name] === value)));
      const bestOnly = mode === "best" || (mode === "reset" && passing.size > most);
      const methods = new Set();
      const own = variants.map((variant) => {
        const passes = passing.has(variant);
        const unasked = passes && !(bestOnly && methods.has(variant.options.method));
        if (passes) methods.add(variant.options.method);
        cut ||= passes && !unasked;
        const shown = passes && (ticks.get(variant.label) ?? unasked);
        if (ticks.get(variant.label)) everTicked.add(variant.label);
        return { variant, passes, shown, offered: unasked || (passes && everTicked.has(variant.label)) };
      });
      // A sweep or a scaling curve needs more than a method's best: it keeps all that was not refused.
      const showing = new Set(own.filter((state) => state.shown).map(({ variant }) => variant.options.method));
      for (const state of own) {
        state.kept = state.passes && ticks.get(state.variant.label) !== false && showing.has(state.variant.options.method);
      }
      return new Map(own.map((state) => [state.variant.label, state]));
    });
    const all = states.flatMap((state) => [...state.values()]);
    const why = cut && !ticks.size ? ", the best of each method" : "";
    document.getElementById("shown").textContent = `${all.filter((one) => one.shown).length} of ${all.length}${why}`;
    listeners.forEach((listener) => listener());
  }

  function around(element) {
    const section = element.closest(".comparison");
    return section ? [states[Number(section.id.replace("comparison-", ""))]] : states;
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
    comparisons,
    // Whether one of these labels passes, is offered, shown or kept: in the comparison that holds
    // `element`, or else in any. What is no variant's label always is.
    is(what, labels, element) {
      const known = around(element).flatMap((state) => labels.map((label) => state.get(label))).filter(Boolean);
      return !known.length || known.some((state) => state[what]);
    },
    // Whether a row of a table or of bars is displayed. Those outside a comparison belong to curves.
    hasRow(labels, element) {
      return this.is(element.closest(".comparison") ? "shown" : "kept", labels, element);
    },
    isWhole: (element) => around(element).every((state) => [...state.values()].every((one) => one.shown)),
    tick(labels, shown) {
      for (const label of labels) ticks.set(label, shown);
      update();
    },
    only(label) {
      for (const variant of comparisons.flat()) ticks.set(variant.label, variant.label === label);
      update();
    },
    follow(listener) {
      listeners.push(listener);
      listener();
    },
  };
})();
