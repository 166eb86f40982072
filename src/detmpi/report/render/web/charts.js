"use strict";
// Turns a chart of chart.py into plotly's traces and layout.
const DASHES = ["", "7,3", "8,3,2,3", "14,4", "9,2,2,2,2,2"];
const MARKERS = [
  null, "circle", "square", "triangle-up", "triangle-down", "diamond", "cross", "x", "star",
  "triangle-left", "triangle-right", "pentagon", "hexagon",
];
const SIGNS = " ●■▲▼◆✚✖★◀▶⬟⬢"; // the same, for the legend
const GREY = "#555555";
const NO_RUN = "None of this chart's runs is shown.";

// Plotly reads markup in names.
const text = (name) => name.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const dashOf = (line) => DASHES[line.style % DASHES.length];
const markerOf = (line) => Math.floor(line.style / DASHES.length) % MARKERS.length;
const labelsAcross = (frame) => Math.min(Math.max(frame.width / 130, 5), 9);

const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T"];

// With that many significant digits at most. Nobody speaks of kiloseconds or millibytes.
function quantity(value, unit, digits) {
  const rounded = Number(value.toPrecision(digits));
  const [mantissa, power] = rounded.toExponential().split("e").map(Number);
  const [least, most] = !unit ? [0, 0] : unit === "s" ? [-3, 0] : [0, 4];
  const thousands = Math.min(Math.max(Math.floor(power / 3), least), most);
  const number = Math.abs(power - 3 * thousands - 1) < 5
    ? (rounded / 1000 ** thousands).toLocaleString("en", { maximumSignificantDigits: digits })
    : `${mantissa === 1 ? "" : `${mantissa}×`}10<sup>${power - 3 * thousands}</sup>`;
  return `${number.replaceAll("-", "−")} ${PREFIXES[thousands + 3]}${unit}`.trim();
}

// The multiples of 1, 2 or 5 times a power of ten that cut a range into `count` parts or fewer.
function evenly(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor * count >= high - low);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, number) => (first + number) * step);
}

// Plotly's own ticks lose their unit or their labels, depending on the zoom.
function ticksOf(axis, range, count) {
  const [low, high] = range.map((end) => (axis.log ? 10 ** end : end));
  const inside = (at) => low <= at && at <= high;
  const given = Object.entries(axis.ticks).map(([at, name]) => [Number(at), text(name)]);
  const areWords = given.some(([at, name]) => !(Math.abs(Number(name) - at) <= 1e-5 * Math.abs(at)));
  if (areWords || given.filter(([at]) => inside(at)).length > 1) return given;
  let places = evenly(low, high, count);
  if (axis.log && high > 100 * low) {
    places = evenly(...range, count + 2).filter(Number.isInteger).map((power) => 10 ** power);
  } else if (axis.log && high > 5 * low) {
    const first = 10 ** Math.floor(range[0]);
    places = [1, 2, 5, 10, 20, 50, 100, 200, 500].map((factor) => first * factor).filter(inside);
  }
  return places.map((at) => [at, quantity(at, axis.unit, 14)]);
}

// `count` is about how many labels have room.
function ruler(axis, range, count) {
  const ticks = range ? ticksOf(axis, range, count) : [];
  return {
    title: { text: text(axis.title), standoff: 8 },
    type: axis.log ? "log" : "linear",
    automargin: true,
    zeroline: false,
    range,
    tickmode: "array",
    tickvals: ticks.map(([at]) => at),
    ticktext: ticks.map(([, name]) => name),
  };
}

function emptyPlot(why) {
  const note = { text: why, showarrow: false, xref: "paper", yref: "paper", font: { color: GREY } };
  return { traces: [], layout: { height: 120, xaxis: { visible: false }, yaxis: { visible: false }, annotations: [note] } };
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

// As LineChart.in_view in chart.py.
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
  return spans.every(Boolean) ? spans : extent(lines, y, x, up, across);
}

function extent(lines, y, x, up, across) {
  return [[y, up], [x, across]].map(([name, axis]) => span(lines.flatMap((line) => line.values[name]), axis.log));
}

// The line without the points for which `isKept` fails.
function narrowed(line, isKept) {
  if (!line.variants_by_point.length) return line;
  const kept = line.variants_by_point.map(isKept);
  const cut = (values) => values.filter((_, point) => kept[point]);
  const each = (some, change) => Object.fromEntries(Object.entries(some).map(([name, one]) => [name, change(one)]));
  const [values, guides, bands] = [each(line.values, cut), each(line.guides, cut), each(line.bands, (ends) => ends.map(cut))];
  return { ...line, values, guides, bands, hollow: cut(line.hollow) };
}

function lineTraces(line, y, x, up, across) {
  const written = (value, axis) => (value === null ? "" : text(Object.entries(axis.ticks).find(([at]) => Number(at) === value)?.[1] ?? "")
    || quantity(value, axis.unit, 6));
  const aside = { x: line.values[x], mode: "lines", showlegend: false, hoverinfo: "skip" };
  const dash = dashOf(line).replace(/\d+/g, "$&px") || "solid";
  const symbol = MARKERS[markerOf(line)];
  const own = {
    x: line.values[x], y: line.values[y], name: text(line.label), hoverlabel: { namelength: -1 },
    text: line.values[x].map((at, point) => `${written(line.values[y][point], up)} at ${written(at, across)}`), hoverinfo: "text+name",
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

// A `frame` is the chart's `width`, and the ranges `x` and `y` if the reader has zoomed.
function linesPlot(lines, y, x, up, across, frame) {
  const [heights, places] = (frame.isWhole ? extent : limits)(lines, y, x, up, across);
  if (!heights || !places) return emptyPlot(lines.length ? "The runs that are shown have no point here." : NO_RUN);
  const traces = lines.flatMap((line) => lineTraces(line, y, x, up, across));
  if (lines.some((line) => y in line.guides)) {
    traces.push({ x: [null], y: [null], name: up.guide, mode: "lines", line: { color: GREY, width: 1, dash: "dot" } });
  }
  const target = {
    type: "line", xref: "paper", x0: 0, x1: 1, y0: up.target, y1: up.target,
    line: { color: GREY, width: 1, dash: "3px,3px" },
    label: { text: "target", textposition: "start", font: { size: 11, color: GREY } },
  };
  const [xaxis, yaxis] = [ruler(across, frame.x ?? places, labelsAcross(frame)), ruler(up, frame.y ?? heights, 7)];
  return { traces, layout: { height: 420, xaxis, yaxis, shapes: up.target ? [target] : [] } };
}

// `rows` are indices. A long name is broken, so that a narrow window keeps room for the bars.
function barsPlot(chart, layers, rows, frame) {
  if (!rows.length || !layers.length) return emptyPlot(rows.length ? "No phase is shown." : NO_RUN);
  const letters = Math.floor(frame.width / 20);
  const broken = (name) => name.match(new RegExp(`\\S.{0,${letters}}(?=\\s|$)|\\S{1,${letters}}`, "g")) ?? [];
  const names = rows.map((row) => broken(chart.rows[row]));
  const traces = layers.map((layer) => ({
    type: "bar", orientation: "h", name: text(layer.label), marker: { color: layer.colour },
    y: names.map((lines) => lines.map(text).join("<br>")), x: rows.map((row) => layer.values[row]),
    hovertext: rows.map((row) => quantity(layer.values[row], chart.x.unit, 3)), hoverinfo: "text+name",
  }));
  const yaxis = { automargin: true, autorange: "reversed", type: "category", ticksuffix: " ", dtick: 1, fixedrange: true };
  const longest = Math.max(...rows.map((row) => layers.reduce((sum, layer) => sum + layer.values[row], 0)));
  const xaxis = ruler(chart.x, frame.x ?? [0, 1.04 * longest || 1], labelsAcross(frame));
  const height = 90 + rows.length * (8 + 16 * Math.max(1, ...names.map((lines) => lines.length)));
  return { traces, layout: { height, barmode: "stack", xaxis, yaxis } };
}

function heatPlot(chart, frame) {
  const traces = [{
    type: "heatmap", x: chart.columns, y: chart.rows.map(text), z: chart.cells, zmin: 0, zmax: chart.highest,
    colorscale: [[0, "#ffffff"], [0.5, "#f3c98b"], [1, "#9c1c1c"]],
    colorbar: { title: { text: text(chart.scale), side: "right" }, thickness: 12 },
    hovertemplate: "%{y}<br>from %{x}: %{z}<extra></extra>",
  }];
  const named = Object.entries(chart.labelled);
  const few = { tickvals: named.map(([row]) => Number(row)), ticktext: named.map(([, name]) => text(name)) };
  const yaxis = { type: "category", automargin: true, range: frame.y ?? [chart.rows.length - 0.5, -0.5], ...(!frame.y && few) };
  const [first, last] = [chart.columns[0], chart.columns.at(-1)];
  const half = ((chart.columns[1] ?? first + 1) - first) / 2;
  const xaxis = ruler(chart.x, frame.x ?? [first - half, last + half], labelsAcross(frame));
  return { traces, layout: { height: Math.min(480, 290 + 12 * chart.rows.length), xaxis, yaxis } };
}
