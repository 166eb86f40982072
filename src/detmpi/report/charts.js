"use strict";
// Turns a chart of chart.py into plotly's traces and layout.
const DASHES = ["", "7,3", "8,3,2,3", "14,4", "9,2,2,2,2,2"];
const MARKERS = [
  null, "circle", "square", "triangle-up", "triangle-down", "diamond", "cross", "x", "star",
  "triangle-left", "triangle-right", "pentagon", "hexagon",
];
const SIGNS = " ●■▲▼◆✚✖★◀▶⬟⬢"; // the same, for the legend
const GREY = "#555555";

// Plotly reads markup in names.
const text = (name) => name.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const dashOf = (line) => DASHES[line.variant % DASHES.length];
const markerOf = (line) => Math.floor(line.variant / DASHES.length) % MARKERS.length;

// Over a decade or two, plotly would leave the unit off all ticks but the powers of ten.
function closeTicks([low, high], unit) {
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++) {
    const thousands = Math.floor(power / 3);
    const prefix = unit && ["n", "µ", "m", "", "k", "M", "G", "T"][thousands + 3];
    for (const digit of [1, 2, 5]) {
      const at = Number(`${digit}e${power}`);
      const plain = Math.abs(power) < 5 ? `${at}` : `${digit}e${power}`;
      ticks.push([at, unit && prefix !== undefined ? `${digit * 10 ** (power - 3 * thousands)}${prefix}${unit}` : plain + unit]);
    }
  }
  return ticks;
}

function ruler(axis, range) {
  const decades = axis.log && range ? range[1] - range[0] : 0;
  const given = Object.entries(axis.ticks);
  const ticks = !given.length && decades > 0.7 && decades < 2.2 ? closeTicks(range, axis.unit) : given;
  const units = { exponentformat: "SI", minexponent: 0, ticksuffix: axis.unit };
  return {
    title: { text: text(axis.title), standoff: 8 },
    type: axis.log ? "log" : "linear",
    automargin: true,
    zeroline: false,
    minorloglabels: "complete",
    ...(range && { range }),
    ...(decades >= 2.2 && decades < 9 && { dtick: 1 }),
    ...(axis.unit && !ticks.length ? units : { exponentformat: "power" }),
    ...(ticks.length && {
      tickmode: "array", tickvals: ticks.map(([at]) => Number(at)), ticktext: ticks.map(([, name]) => text(name)),
    }),
  };
}

// In plotly's terms: logarithms, on a logarithmic axis.
function span(values, log) {
  const scaled = values.filter((value) => value !== null).map((value) => (log ? Math.log10(value) : value));
  const finite = scaled.filter(Number.isFinite);
  if (!finite.length) return null;
  const [low, high] = [Math.min, Math.max].map((end) => finite.reduce((a, b) => end(a, b)));
  const margin = 0.04 * (high - low || Math.max(Math.abs(low), 1));
  return [low - margin, high + margin];
}

// As Lines.limits in chart.py.
function limits(lines, y, x, up, across) {
  const [floor, ceiling] = [up.floor ?? -Infinity, up.ceiling ?? Infinity];
  const heights = up.target === null ? [] : [up.target];
  const places = [];
  for (const line of lines.filter((one) => !one.off_scale)) {
    const last = line.values[y].findLastIndex((value) => value !== null && value >= floor);
    const end = line.hollow.length ? Infinity : last < 0 ? 0 : last + 2;
    heights.push(...line.values[y].slice(0, end), ...(line.guides[y] ?? []).slice(0, end));
    places.push(...line.values[x].slice(0, end));
  }
  const clipped = heights.filter((value) => value !== null).map((value) => Math.min(Math.max(value, floor), ceiling));
  const spans = [span(clipped, up.log), span(places, across.log)];
  return spans.every(Boolean) ? spans : [];
}

function lineTraces(line, y, x) {
  const aside = { x: line.values[x], mode: "lines", showlegend: false, hoverinfo: "skip" };
  const dash = dashOf(line).replace(/\d+/g, "$&px") || "solid";
  const symbol = MARKERS[markerOf(line)];
  const own = {
    x: line.values[x], y: line.values[y], name: text(line.label), hoverlabel: { namelength: -1 },
    mode: symbol || line.hollow.length || line.values[x].length === 1 ? "lines+markers" : "lines",
    line: { color: line.colour, width: 2, dash },
    marker: line.hollow.length
      ? { size: 8, symbol: line.hollow.map((hollow) => (symbol ?? "circle") + (hollow ? "-open" : "")) }
      : { size: 7, symbol: symbol ?? "circle", maxdisplayed: 12 },
  };
  const traces = [own];
  if (y in line.bands) {
    traces.push({ ...aside, y: line.bands[y][0], line: { width: 0 } });
    traces.push({ ...aside, y: line.bands[y][1], line: { width: 0 }, fill: "tonexty", fillcolor: `${line.colour}26` });
  }
  if (y in line.guides) traces.push({ ...aside, y: line.guides[y], line: { color: line.colour, width: 1, dash: "dot" } });
  return traces;
}

function linesPlot(lines, y, x, up, across) {
  const traces = lines.flatMap((line) => lineTraces(line, y, x));
  if (lines.some((line) => y in line.guides)) {
    traces.push({ x: [null], y: [null], name: up.guide, mode: "lines", line: { color: GREY, width: 1, dash: "dot" } });
  }
  const target = {
    type: "line", xref: "paper", x0: 0, x1: 1, y0: up.target, y1: up.target,
    line: { color: GREY, width: 1, dash: "3px,3px" },
    label: { text: "target", textposition: "start", font: { size: 11, color: GREY } },
  };
  const [heights, places] = limits(lines, y, x, up, across);
  const layout = { height: 420, xaxis: ruler(across, places), yaxis: ruler(up, heights), shapes: up.target ? [target] : [] };
  return { traces, layout };
}

// `rows` are indices. A long name is broken, so that a narrow window keeps room for the bars.
function barsPlot(chart, layers, rows, letters) {
  const broken = (name) => name.match(new RegExp(`\\S.{0,${letters}}(?=\\s|$)|\\S{1,${letters}}`, "g")) ?? [];
  const names = rows.map((row) => broken(chart.rows[row]));
  const traces = layers.map((layer) => ({
    type: "bar", orientation: "h", name: text(layer.label), marker: { color: layer.colour },
    y: names.map((lines) => lines.map(text).join("<br>")), x: rows.map((row) => layer.values[row]),
  }));
  const yaxis = { automargin: true, autorange: "reversed", type: "category", ticksuffix: " ", dtick: 1 };
  const height = 90 + rows.length * (8 + 16 * Math.max(1, ...names.map((lines) => lines.length)));
  return { traces, layout: { height, barmode: "stack", xaxis: ruler(chart.x), yaxis } };
}

function heatPlot(chart) {
  const traces = [{
    type: "heatmap", x: chart.columns, y: chart.rows.map(text), z: chart.cells, zmin: 0, zmax: chart.highest,
    colorscale: [[0, "#ffffff"], [0.5, "#f3c98b"], [1, "#9c1c1c"]],
    colorbar: { title: { text: text(chart.scale), side: "right" }, thickness: 12 },
    hovertemplate: "%{y}<br>from %{x}: %{z}<extra></extra>",
  }];
  const yaxis = { ...ruler({ title: "", ticks: chart.labelled }), type: "category", autorange: "reversed" };
  return { traces, layout: { height: Math.min(480, 290 + 12 * chart.rows.length), xaxis: ruler(chart.x), yaxis } };
}
