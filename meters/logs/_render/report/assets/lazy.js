// Plots are drawn when they come into view, one at a time, so that the page stays responsive.

const PLOTLY_CONFIG = { displayModeBar: false, doubleClick: false, showTips: false, showAxisRangeEntryBoxes: false };
const drawers = new Map();
const inView = new Set();
const widths = new WeakMap();
let isScheduled = false;

const isStale = (node) => node.getAttribute("aria-busy") === "true";

function drawNow(node) {
  widths.set(node, node.clientWidth);
  drawers.get(node)();
  node.setAttribute("aria-busy", "false");
}

function drawSoon() {
  if (isScheduled) return;
  isScheduled = true;
  setTimeout(() => {
    isScheduled = false;
    const next = [...inView].find((node) => isStale(node) && node.clientWidth > 0);
    if (next) {
      drawNow(next);
      drawSoon();
    }
  });
}

function redraw(node) {
  node.setAttribute("aria-busy", "true");
  drawSoon();
}

const viewObserver = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
    drawSoon();
  },
  { rootMargin: "150px" },
);
const widthObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) if (widths.get(target) !== target.clientWidth) redraw(target);
});

/** `draw` fills the node: when it is first seen, and again after every change. */
function drawWhenSeen(node, draw) {
  drawers.set(node, draw);
  viewObserver.observe(node);
  widthObserver.observe(node);
  redraw(node);
}

const redrawAll = () => drawers.forEach((_, node) => redraw(node));
listeners.push(redrawAll);
addEventListener("beforeprint", () => [...drawers.keys()].filter((node) => node.clientWidth > 0).forEach(drawNow));

/** Draw with the page's colours, at the node's size. */
function plot(node, traces, layout) {
  // Starting Plotly takes longer than all the rest of the page, so it waits for the first plot.
  if (!window.Plotly) document.head.append(element("script", { text: byId("plotly").text }));
  const axis = {
    gridcolor: cssValue("--grid"),
    linecolor: cssValue("--rule"),
    zeroline: false,
    automargin: true,
    tickfont: { size: 11 },
  };
  const themed = {
    width: node.clientWidth,
    height: node.clientHeight,
    margin: { l: 10, r: 12, t: 10, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: cssValue("--font"), color: cssValue("--muted"), size: 12 },
    hovermode: "closest",
    hoverlabel: { bgcolor: cssValue("--card"), font: { color: cssValue("--text") }, align: "left" },
    showlegend: false,
    // A finger that drags means to scroll the page.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
    ...layout,
    xaxis: { ...axis, ...layout.xaxis },
    yaxis: { ...axis, ...layout.yaxis },
  };
  Plotly.react(node, traces, themed, PLOTLY_CONFIG);
}
