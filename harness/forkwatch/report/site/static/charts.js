// Draws the charts that charts.py describes.
"use strict";

const CROWDED = 60; // points on a line, beyond which error bars would hide it
const SIGNS = { regression: "▲", improvement: "▼", change: "◆" };

function traces(line, number) {
  const colour = COLOURS[number];
  const isCrowded = line.points.length > CROWDED;
  const trace = {
    ...values(line.points),
    name: line.name || "measured",
    legendgroup: number,
    mode: "lines+markers",
    line: { color: colour, width: 1.5 },
    marker: { color: colour, symbol: SHAPES[number], size: isCrowded ? 3 : 8 },
  };
  return isCrowded ? [...band(line.points, colour, { legendgroup: number }), trace] : [{ ...trace, ...errorBars(line.points) }];
}

drawAll((chart, element, { ink }) => {
  const place = (x) => (chart.dates ? x : chart.xs.indexOf(x) - 0.5);
  const loose = { ...values(chart.loose), name: "other configurations", mode: "markers", marker: { color: "#888", symbol: "circle-open", size: 7 } };
  const categories = { type: "category", categoryarray: chart.xs, range: [-0.5, chart.xs.length - 0.5], showgrid: false };
  const entries = chart.lines.length + Boolean(chart.loose.length);
  Plotly.react(element, [...(chart.loose.length ? [loose] : []), ...chart.lines.flatMap(traces)], {
    height: 300 + (entries > 1 ? 20 * entries : 0),
    margin: { l: 10, r: 10, t: 28, b: 10 },
    font: { color: ink, family: "system-ui, sans-serif" },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    hovermode: "closest",
    showlegend: entries > 1,
    legend: { yref: "container", x: 0, y: 0, yanchor: "bottom", font: { size: 11 }, orientation: "h", entrywidth: 1, entrywidthmode: "fraction" },
    xaxis: { ...GRID, ...(chart.dates ? { type: "date" } : categories) },
    yaxis: valueAxis(chart.kind, [...chart.loose, ...chart.lines.flatMap((line) => line.points)]),
    shapes: chart.marks.map(([x]) => (
      { type: "line", yref: "paper", x0: place(x), x1: place(x), y0: 0, y1: 1, line: { color: ink, width: 1, dash: "dash" } }
    )),
    annotations: chart.marks.map(([x, kind]) => ({
      x: place(x), yref: "paper", y: 1, yanchor: "bottom", showarrow: false, hovertext: `${kind} at ${x}`,
      text: SIGNS[kind] + (chart.marks.length === 1 ? ` ${kind}` : ""),
    })),
  }, { displayModeBar: false, responsive: true });
});
