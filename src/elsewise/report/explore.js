// Draws the plots and the graph that a page holds as data. Names only ever become text.
"use strict";

const INK = "#1f2933", MUTED = "#7b8794", BLUE = "#0b69b7", ORANGE = "#d95f02";
const GREEN = "#14866d", PURPLE = "#8e5bb5", RED = "#b42318";
const LINES = {
  recorded: { color: INK, width: 1.2 },
  expected: { color: BLUE, width: 1.8 },
  changed: { color: ORANGE, width: 1.8 },
  baseline: { color: MUTED, width: 1, dash: "dash" },
};
const ARROWS = {
  "lagged": { color: BLUE },
  "same-step": { color: GREEN },
  "unoriented": { color: PURPLE, dash: "dash" },
  "controller": { color: ORANGE },
  "constraint": { color: INK },
  "used, not selected": { color: MUTED, dash: "dot" },
};
const ROLES = {
  "state": { symbol: "circle", color: INK },
  "control": { symbol: "square", color: ORANGE },
  "controller": { symbol: "hexagram", color: ORANGE },
  "hidden cause": { symbol: "diamond-open", color: PURPLE },
};
const MOST_LABELS = 70;
// The buttons are listed, since others would send the data away.
const CONFIG = {
  responsive: true, displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]],
};
const FONT = { family: "system-ui, sans-serif", size: 11, color: INK };

// Plotly reads a few tags in its labels, and formulas between dollar signs.
const plain = (text) => text.replace(/[&<>$]/g, (sign) => `&#${sign.codePointAt(0)};`);

function add(parent, tag, text, className) {
  const child = parent.appendChild(document.createElement(tag));
  if (text) child.textContent = text;
  if (className) child.className = className;
  return child;
}

function drawPlot(parent, plot) {
  const figure = add(parent, "figure"), traces = [], seen = new Set();
  add(figure, "figcaption", plot.title);
  for (const { label, look, x, y, band } of plot.traces) {
    const line = LINES[look], edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
    const quiet = { ...edge, showlegend: false, legendgroup: label };
    if (band) {
      traces.push({ ...quiet, y: band[0] });
      traces.push({ ...quiet, y: band[1], fill: "tonexty", fillcolor: `${line.color}33` });
    }
    traces.push({
      x, y, line, name: plain(label), legendgroup: label, showlegend: !seen.has(label),
      mode: x.length < 12 && look !== "baseline" ? "lines+markers" : "lines",
    });
    seen.add(label);
  }
  const mark = { type: "line", x0: plot.mark, x1: plot.mark, yref: "paper", y0: 0, y1: 1 };
  Plotly.newPlot(add(figure, "div", "", "plot"), traces, {
    font: FONT, margin: { l: 52, r: 12, t: 26, b: 44 }, hovermode: "x",
    showlegend: seen.size > 1,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    xaxis: { title: { text: plain(plot.across), standoff: 4 }, type: plot.dates ? "date" : "linear", zeroline: false },
    yaxis: { zeroline: false, automargin: true },
    shapes: plot.mark == null ? [] : [{ ...mark, line: { color: MUTED, width: 1, dash: "dot" } }],
  }, CONFIG);
}

function drawPlots(parent, plots) {
  // Every figure takes its place in the grid before any is measured.
  plots.map(() => add(parent, "div")).forEach((cell, k) => drawPlot(cell, plots[k]));
}

function arrowTrace(arrows, look, more) {
  const joined = (axis) => arrows.flatMap((arrow) => [...arrow.curve[axis], null]);
  const heads = arrows.flatMap(({ curve, kind }) =>
    [...curve[0], null].map((_, k) => (k === curve[0].length - 4 && kind !== "unoriented" ? 11 : 0)));
  return {
    x: joined(0), y: joined(1), mode: "lines+markers", hoverinfo: "skip", line: { width: 1.3, ...look },
    marker: { symbol: "arrow", angleref: "previous", size: heads, color: look.color, opacity: 1, line: { width: 0 } },
    ...more,
  };
}

function nodeTrace(nodes, marker, more) {
  return { x: nodes.map((own) => own.spot[0]), y: nodes.map((own) => own.spot[1]), mode: "markers", marker, ...more };
}

function graphTraces({ nodes, arrows }, chosen, view) {
  const inView = ({ spot }) => spot.every((at, axis) => view[axis][0] <= at && at <= view[axis][1]);
  const near = arrows.filter((arrow) => arrow.ends.includes(chosen));
  const named = new Set([chosen, ...near.flatMap((arrow) => arrow.ends)]);
  const roomy = nodes.filter(inView).length <= MOST_LABELS, halo = { hoverinfo: "skip" };
  const traces = [
    { ...arrowTrace(arrows.filter((own) => own.looped), { color: "#fde9b8", width: 9 }), mode: "lines", name: "in a loop" },
    ...Object.entries(ARROWS).flatMap(([kind, look]) => [
      arrowTrace(arrows.filter((own) => own.kind === kind), look, { name: kind, opacity: near.length ? 0.5 : 0.85 }),
      arrowTrace(near.filter((own) => own.kind === kind), { ...look, width: 2.6 }, { showlegend: false }),
    ]),
    nodeTrace(nodes.filter((own) => own.marked), { size: 24, color: `${RED}44` }, { ...halo, name: "changed" }),
    nodeTrace(nodes.filter((own) => own.name === chosen), { size: 21, symbol: "circle-open", color: INK }, { ...halo, showlegend: false }),
    ...Object.entries(ROLES).map(([role, marker]) => {
      const own = nodes.filter((node) => node.role === role);
      return nodeTrace(own, { size: roomy ? 12 : 7, ...marker }, {
        name: role === "controller" ? "set by a controller" : role, mode: "markers+text",
        customdata: own.map((node) => node.name), hoverinfo: "text", hovertext: own.map((node) => plain(node.title)),
        text: own.map((node) => (roomy || node.marked || named.has(node.name) ? plain(node.label) : "")),
        textposition: "top center",
      });
    }),
  ];
  return traces.filter((trace) => trace.x.length);
}

function describe(panel, node, notes, choose) {
  panel.querySelectorAll(".js-plotly-plot").forEach((own) => Plotly.purge(own));
  panel.replaceChildren();
  add(panel, "h3", node.title);
  const loop = node.looped ? " It is part of a loop." : "";
  add(panel, "p", (node.law ? `Set by ${node.law}.` : `A ${node.role}.`) + loop, "quiet");
  const parents = add(panel, "p", node.parents.length ? "Its parents: " : "It has no parents.", "parents");
  for (const { name, lag, kind } of node.parents) {
    add(parents, "button", name).addEventListener("click", () => choose(name));
    add(parents, "span", kind === "lagged" ? ` lag ${lag} ` : ` ${kind} `, "quiet");
  }
  node.equations.forEach((line) => add(panel, "pre", line));
  if (node.equations.length && notes.length) add(panel, "p", notes.join(" "), "quiet");
  drawPlots(add(panel, "div", "", "plots"), node.responses);
}

function explore(root) {
  const graph = JSON.parse(root.dataset.graph), { nodes } = graph;
  const [canvas, menu, panel] = [".canvas", "select", ".panel"].map((own) => root.querySelector(own));
  const whole = [0, 1].map((axis) => {
    const places = nodes.map((node) => node.spot[axis]);
    return [Math.min(...places) - 0.9, Math.max(...places) + 0.9];
  });
  const rows = whole[1][1] - whole[1][0];
  const needed = Math.max(60 + 52 * rows, Math.min(7 * graph.arrows.length, 560), 260);
  const axis = (range) => ({ visible: false, range: [...range] });
  const layout = {
    font: { ...FONT, size: 12 }, height: Math.min(needed, 820),
    margin: { l: 0, r: 0, t: 0, b: 0 }, xaxis: axis(whole[0]), yaxis: axis(whole[1]),
    hovermode: "closest", showlegend: true,
    legend: { orientation: "h", y: 0, yanchor: "top", itemclick: false, itemdoubleclick: false },
  };
  canvas.style.height = `${layout.height}px`;
  const draw = () => {
    const view = [layout.xaxis.range, layout.yaxis.range];
    return Plotly.react(canvas, graphTraces(graph, nodes[menu.selectedIndex].name, view), layout, CONFIG);
  };
  const choose = (name) => {
    menu.selectedIndex = nodes.findIndex((node) => node.name === name);
    describe(panel, nodes[menu.selectedIndex], graph.notes, choose);
    return draw();
  };
  nodes.forEach((node) => add(menu, "option", node.name));
  menu.addEventListener("change", () => choose(nodes[menu.selectedIndex].name));
  const busiest = nodes.reduce((a, b) => (b.parents.length > a.parents.length ? b : a));
  choose((nodes.find((node) => node.marked) ?? busiest).name).then(() => {
    canvas.on("plotly_click", ({ points }) => setTimeout(() => choose(points[0].customdata)));
    canvas.on("plotly_relayout", draw);
  });
}

document.querySelectorAll("[data-graph]").forEach(explore);
document.querySelectorAll("[data-plots]").forEach((own) => drawPlots(own, JSON.parse(own.dataset.plots)));
