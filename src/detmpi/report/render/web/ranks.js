"use strict";
// A row for each rank. Only a few rows are in the document at a time, since a job may have thousands.
const ROWS_AT_A_TIME = 16;

class RankTable {
  constructor(element) {
    this.element = element;
    Object.assign(this, JSON.parse(element.querySelector("script").textContent));
    this.order = { name: "rank", sign: 1 };
    const fromTheTop = () => this.show(0);
    this.chooser = make("select", { onchange: fromTheTop }, ...this.runs.map((run) => new Option(run.title)));
    this.host = make("input", { type: "search", size: 10, oninput: fromTheTop });
    this.earlier = make("button", { className: "turn", onclick: () => this.show(this.first - ROWS_AT_A_TIME) }, "Previous");
    this.later = make("button", { className: "turn", onclick: () => this.show(this.first + ROWS_AT_A_TIME) }, "Next");
    this.place = make("span", { ariaLive: "polite" });
    const choices = [make("label", {}, "Run ", this.chooser), make("label", {}, "Host ", this.host)];
    element.querySelector(".controls").append(...choices, this.earlier, this.later, this.place);
    selection.follow(() => {
      const options = [...this.chooser.options];
      options.forEach((option, number) => { option.hidden = !selection.is("shown", [this.runs[number].variant], element); });
      if (options[this.chooser.selectedIndex]?.hidden ?? true) this.chooser.selectedIndex = options.findIndex((one) => !one.hidden);
      fromTheTop();
    });
  }

  heading(name) {
    const isSorted = name === this.order.name;
    const sort = () => {
      // Of an amount, the largest come first: they hold the others up.
      this.order = { name, sign: isSorted ? -this.order.sign : ["rank", "host"].includes(name) ? 1 : -1 };
      this.show(0);
      this.element.querySelector("[aria-sort] button").focus();
    };
    const title = this.phases.includes(name) ? `${name}, s` : name.replace("_", " ");
    const ariaSort = isSorted ? (this.order.sign > 0 ? "ascending" : "descending") : null;
    return make("th", { scope: "col", ariaSort, className: name === "host" ? "text" : "" }, make("button", { onclick: sort }, title));
  }

  cell(run, name, rank) {
    const value = run.columns[name][rank];
    if (name === "host") return make("td", { className: "text" }, run.hosts[value]);
    if (name === "rank" || value === null) return make("td", {}, value ?? "-");
    if (!this.phases.includes(name)) return make("td", {}, value.toLocaleString("en"));
    // Every rank's phases add up to about the same, of which five digits are shown.
    const whole = this.phases.reduce((sum, phase) => sum + (run.columns[phase]?.[0] ?? 0), 1e-6);
    return make("td", {}, value.toFixed(Math.max(0, 4 - Math.floor(Math.log10(whole)))));
  }

  show(first) {
    this.first = first;
    const run = this.runs[this.chooser.selectedIndex] ?? { columns: {} };
    const names = Object.keys(run.columns);
    const keys = run.columns[this.order.name] ?? run.columns.rank;
    const ranks = (run.columns.rank ?? []).filter((rank) => run.hosts[run.columns.host[rank]].includes(this.host.value));
    const shown = ranks.sort((a, b) => this.order.sign * (keys[a] - keys[b])).slice(first, first + ROWS_AT_A_TIME);
    const rows = shown.map((rank) => make("tr", {}, ...names.map((name) => this.cell(run, name, rank))));
    const head = make("thead", {}, make("tr", {}, ...names.map((name) => this.heading(name))));
    this.element.querySelector("table").replaceChildren(head, make("tbody", {}, ...rows));
    this.earlier.disabled = first === 0;
    this.later.disabled = first + ROWS_AT_A_TIME >= ranks.length;
    this.earlier.hidden = this.later.hidden = ranks.length <= ROWS_AT_A_TIME;
    this.place.textContent = shown.length ? `${first + 1} to ${first + shown.length} of ${ranks.length}` : "No rank to show.";
  }
}

for (const element of document.querySelectorAll(".by-rank")) new RankTable(element);
