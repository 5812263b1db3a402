// Draws the pictures that timelines.py describes: panels above one another, on one axis of release days.
"use strict";

const SLIDE = { width: 1280, height: 720 };
const DAY = 864e5;

const minor = (version) => version.split(".").slice(0, 2).join(".");

// Returns the points whose versions can be written out without touching.
function spaced(points, daysApart) {
  const kept = [];
  for (const point of [...points].sort((a, b) => Date.parse(b.x) - Date.parse(a.x))) {
    if (!kept.length || Date.parse(kept.at(-1).x) - Date.parse(point.x) >= daysApart * DAY) kept.push(point);
  }
  return kept;
}

function figure(picture, { ink, page }, width, height) {
  const isNarrow = width < 640;
  const count = picture.panels.length;
  const names = [...new Set(picture.panels.flatMap((panel) => column(panel.lines, "name")))];
  const everyPoint = picture.panels.flatMap((panel) => panel.lines.flatMap((line) => line.points));
  const times = everyPoint.map((point) => Date.parse(point.x));
  const span = (Math.max(...times) - Math.min(...times)) / DAY;
  const isMinorEnough = new Set(everyPoint.map((p) => minor(p.version))).size === new Set(column(everyPoint, "version")).size;
  const labelled = spaced(everyPoint, (span * (isMinorEnough ? 32 : 46)) / (width - 110));
  const margin = { l: 10, r: 24, t: isNarrow ? 126 : 106, b: 48 + (names.length > 1 ? (isNarrow ? 30 * names.length : 26) : 0) };
  const gap = (isNarrow ? 56 : 44) / (height - margin.t - margin.b);
  const layout = {
    height,
    margin,
    font: { color: ink, family: "system-ui, sans-serif", size: isNarrow ? 11 : 13 },
    paper_bgcolor: page,
    plot_bgcolor: page,
    hovermode: "closest",
    title: {
      text: `<b>${picture.title}</b>`, x: 0.01, y: 1 - 22 / height, font: { size: isNarrow ? 12 : 21 },
      subtitle: { text: picture.method.join(isNarrow ? "<br>" : " "), font: { size: isNarrow ? 10 : 12, color: ink } },
    },
    showlegend: names.length > 1,
    legend: { orientation: "h", yref: "container", y: 0, yanchor: "bottom", x: 0 },
    xaxis: {
      ...GRID, type: "date", anchor: `y${count}`, showgrid: false, automargin: false, tickangle: 0, ticks: "outside",
      range: [Math.min(...times) - span * 0.03 * DAY, Math.max(...times) + span * 0.03 * DAY],
      tickvals: column(labelled, "x"),
      ticktext: labelled.map((point, index) => {
        const year = point.x.slice(0, 4);
        const isNewYear = labelled[index + 1]?.x.slice(0, 4) !== year;
        return (isMinorEnough ? minor(point.version) : point.version) + (isNewYear ? `<br><b>${year}</b>` : "");
      }),
    },
    annotations: [],
  };
  const data = [];
  const inLegend = new Set();
  picture.panels.forEach((panel, index) => {
    const size = (1 - gap * (count - 1)) / count;
    const top = 1 - index * (size + gap);
    const points = panel.lines.flatMap((line) => line.points);
    layout[`yaxis${index ? index + 1 : ""}`] = { ...valueAxis(panel.kind, points), domain: [Math.max(0, top - size), top], nticks: 5 };
    const text = `<b>${panel.title}</b>${isNarrow ? "<br>" : " "}${panel.shared}`;
    layout.annotations.push({ text, xref: "paper", x: 0, xanchor: "left", yref: "paper", y: top, yanchor: "bottom", align: "left", showarrow: false });
    for (const line of panel.lines) {
      const number = names.indexOf(line.name) % COLOURS.length;
      const shared = { yaxis: `y${index + 1}`, legendgroup: line.name };
      // Rates often coincide at zero, so there each line's markers are smaller than those beneath them.
      const size = panel.kind === "rate" ? Math.max(5, 15 - 4 * panel.lines.indexOf(line)) : 7;
      const style = { line: { color: COLOURS[number], width: 2.5 }, marker: { symbol: SHAPES[number], size } };
      const showlegend = Boolean(line.name) && !inLegend.has(line.name);
      inLegend.add(line.name);
      // The intervals of rates are too wide to shade.
      const range = panel.kind === "rate" ? errorBars(line.points) : {};
      if (panel.kind === "time") data.push(...band(line.points, COLOURS[number], shared));
      data.push({ ...values(line.points), ...shared, ...style, ...range, name: line.name, showlegend, mode: "lines+markers" });
    }
  });
  return { data, layout };
}

const pictures = drawAll((picture, element, colours) => {
  const { data, layout } = figure(picture, colours, element.clientWidth, 230 + 170 * picture.panels.length);
  Plotly.react(element, data, layout, { displayModeBar: false, responsive: true });
});

document.querySelectorAll("button.save").forEach((button, index) => button.addEventListener("click", () => {
  const slide = figure(pictures[index], { ink: "#1b1d21", page: "#fff" }, SLIDE.width, SLIDE.height);
  Plotly.downloadImage(slide, { format: "png", ...SLIDE, scale: 1.5, filename: `start-up-${pictures[index].axis}` });
}));
