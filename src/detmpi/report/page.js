"use strict";

function show(figure) {
  const chart = JSON.parse(figure.querySelector("script").textContent);
  const element = figure.querySelector(".plot");
  const choose = (label, axes) => {
    const select = document.createElement("select");
    Object.entries(axes).forEach(([name, axis]) => select.add(new Option(axis.title, name)));
    select.onchange = draw;
    const holder = document.createElement("label");
    holder.append(`${label} `, select);
    if (select.length > 1) figure.querySelector(".controls").append(holder);
    return select;
  };
  const [y, x] = chart.lines ? [choose("Show", chart.y), choose("against", chart.x)] : [];

  function draw() {
    const { traces, layout } = chart.lines ? linesPlot(chart, y.value, x.value) : chart.layers ? barsPlot(chart) : heatPlot(chart[0]);
    element.style.height = `${layout.height}px`;
    const common = { margin: { t: 28, r: 10, b: 45, l: 60 }, font: { family: "system-ui, sans-serif" } };
    Plotly.react(element, traces, { ...common, ...layout }, { displaylogo: false, responsive: true, showSendToCloud: false });
  }
  draw();
}

for (const button of document.querySelectorAll("th button")) {
  button.onclick = () => {
    const body = button.closest("table").tBodies[0];
    const key = (row) => Number(row.cells[button.parentNode.cellIndex].dataset.key.replace("inf", "1e300"));
    body.append(...[...body.rows].sort((a, b) => key(a) - key(b)));
  };
}

// A study has dozens of charts, so each is drawn as it comes near.
document.querySelectorAll("figure").forEach((figure, number) => {
  if (number < 9) return show(figure);
  const watcher = new IntersectionObserver((seen) => {
    if (!seen.some((one) => one.isIntersecting)) return;
    watcher.disconnect();
    show(figure);
  }, { rootMargin: "600px" });
  watcher.observe(figure);
});
