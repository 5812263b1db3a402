// Draws the charts that charts.py describes. A point is [x, value, low, high, note, lower quartile, upper quartile].
"use strict";

const COLOURS = ["#2f7ed8", "#e07b00", "#009e73", "#cc79a7", "#8064e0", "#56b4e9", "#b59b00", "#888888"];
const SHAPES = ["circle", "square", "diamond", "triangle-up", "x", "star", "triangle-down", "cross"];

function traces(chart, line, number) {
  const column = (index) => line.points.map((point) => point[index]);
  const colour = COLOURS[number];
  const shared = { name: line.name || "measured", x: column(0), legendgroup: number, line: { color: colour, width: 1.5 } };
  if (chart.kind === "time" && !chart.dates) {
    const quantiles = { median: column(1), lowerfence: column(2), upperfence: column(3), q1: column(5), q3: column(6) };
    return [{ ...shared, ...quantiles, type: "box" }];
  }
  const marker = { color: colour, symbol: SHAPES[number], size: line.points.length > 60 ? 3 : 9 };
  const values = { ...shared, y: column(1), text: column(4), mode: "lines+markers", marker };
  if (line.points.length <= 60) {
    const reach = (index) => line.points.map((point) => Math.abs(point[index] - point[1]));
    return [{ ...values, error_y: { type: "data", array: reach(3), arrayminus: reach(2), thickness: 1.2 } }];
  }
  const edge = { ...shared, mode: "lines", line: { width: 0 }, showlegend: false, hoverinfo: "skip" };
  return [{ ...edge, y: column(2) }, { ...edge, y: column(3), fill: "tonexty", fillcolor: colour + "22" }, values];
}

function draw(chart, element) {
  const ink = getComputedStyle(document.body).color;
  const grid = { gridcolor: "#8883", zerolinecolor: "#8888", automargin: true, fixedrange: true };
  const place = (x) => (chart.dates ? x : chart.xs.indexOf(x) - 0.5);
  const medians = chart.lines.flatMap((line) => line.points.map((point) => point[1]));
  const wide = Math.min(...medians) > 0 && Math.max(...medians) > 20 * Math.min(...medians);
  Plotly.react(element, chart.lines.flatMap((line, number) => traces(chart, line, number)), {
    height: 300 + 22 * chart.lines.length,
    margin: { l: 10, r: 10, t: 28, b: 10 },
    font: { color: ink, family: "system-ui, sans-serif" },
    paper_bgcolor: "#0000",
    plot_bgcolor: "#0000",
    boxmode: "group",
    showlegend: true,
    legend: { orientation: "h", y: -0.18 },
    xaxis: chart.dates ? { ...grid, type: "date" } : { ...grid, type: "category", categoryarray: chart.xs, range: [-0.5, chart.xs.length - 0.5], showgrid: false },
    yaxis: chart.kind === "rate"
      ? { ...grid, tickformat: ".0%", range: [-0.04, 1.04] }
      : { ...grid, type: wide ? "log" : "linear", dtick: wide ? 1 : undefined, rangemode: "tozero", tickformat: "~s", ticksuffix: "s" },
    shapes: chart.marks.map(([x]) => (
      { type: "line", yref: "paper", x0: place(x), x1: place(x), y0: 0, y1: 1, line: { color: ink, width: 1, dash: "dash" } }
    )),
    annotations: chart.marks.slice(-6).map(([x, kind]) => (
      { x: place(x), yref: "paper", y: 1, yanchor: "bottom", showarrow: false, text: (kind === "regression" ? "▲ " : "▼ ") + kind }
    )),
  }, { displayModeBar: false, responsive: true });
}

function drawAll() {
  const charts = JSON.parse(document.getElementById("charts").textContent);
  document.querySelectorAll(".chart").forEach((element, index) => draw(charts[index], element));
}

addEventListener("themechange", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
drawAll();
