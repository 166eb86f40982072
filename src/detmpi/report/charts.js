"use strict";
// Turns a chart of chart.py into plotly's traces and layout.
const DASHES = ["solid", "dash", "dashdot", "longdash", "longdashdot"];

// Plotly reads markup in names.
const text = (name) => name.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");

function ruler(axis) {
  const ticks = Object.entries(axis.ticks);
  return {
    title: { text: text(axis.title), standoff: 10 },
    type: axis.log ? "log" : "linear",
    automargin: true,
    ...(axis.unit ? { exponentformat: "SI", minexponent: 0, ticksuffix: axis.unit } : { exponentformat: "power" }),
    ...(ticks.length && { tickvals: ticks.map(([at]) => Number(at)), ticktext: ticks.map(([, name]) => text(name)) }),
  };
}

function linesPlot(chart, y, x) {
  const traces = chart.lines.filter((line) => y in line.values && x in line.values).flatMap((line) => {
    const base = { x: line.values[x], mode: "lines", legendgroup: line.label };
    const aside = { ...base, showlegend: false, hoverinfo: "skip" };
    const stroke = { color: line.colour, width: 2, dash: DASHES[line.variant % DASHES.length] };
    const own = [{ ...base, y: line.values[y], line: stroke, name: text(line.label), hoverlabel: { namelength: -1 } }];
    if (line.hollow.length) {
      own[0].mode = "lines+markers";
      own[0].marker = { size: 9, symbol: line.hollow.map((hollow) => (hollow ? "circle-open" : "circle")) };
    }
    if (y in line.bands) {
      own.push({ ...aside, y: line.bands[y][0], line: { width: 0 } });
      own.push({ ...aside, y: line.bands[y][1], line: { width: 0 }, fill: "tonexty", fillcolor: `${line.colour}26` });
    }
    if (y in line.guides) {
      own.push({ ...base, y: line.guides[y], name: chart.y[y].guide, line: { ...stroke, width: 1, dash: "dot" } });
    }
    return own;
  });
  return { traces, layout: { height: 460, showlegend: true, xaxis: ruler(chart.x[x]), yaxis: ruler(chart.y[y]) } };
}

function barsPlot(chart) {
  const traces = chart.layers.map((layer) => ({
    type: "bar", orientation: "h", name: text(layer.label), marker: { color: layer.colour },
    y: chart.rows.map(text), x: layer.values,
  }));
  const yaxis = { automargin: true, autorange: "reversed", type: "category", ticksuffix: " " };
  return { traces, layout: { height: 110 + 24 * chart.rows.length, barmode: "stack", xaxis: ruler(chart.x), yaxis } };
}

function heatPlot(chart) {
  const traces = [{
    type: "heatmap", x: chart.columns, y: chart.rows.map(text), z: chart.cells, zmin: 0, zmax: chart.highest,
    colorscale: [[0, "#ffffff"], [0.5, "#f3c98b"], [1, "#9c1c1c"]],
    colorbar: { title: { text: text(chart.scale), side: "right" }, thickness: 12 },
    hovertemplate: "%{y}<br>from %{x}: %{z}<extra></extra>",
  }];
  const yaxis = { ...ruler({ title: "", ticks: chart.labelled }), type: "category", autorange: "reversed" };
  return { traces, layout: { height: Math.min(480, 240 + 20 * chart.rows.length), xaxis: ruler(chart.x), yaxis } };
}
