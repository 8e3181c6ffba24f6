// One key's panel. It has a plot for the chosen axis, and one more for each axis that other logs need.

const findings = data.runs.flatMap((run) => run.findings.map((finding) => Object.assign(finding, { run })));

class Panel {
  constructor(key) {
    this.key = key;
    this.isLog = byId("log-scale").checked;
    this.plots = new Map(); // By unit.
    this.logButton = element("button", { type: "button", className: "toggle", title: "Logarithmic scale" }, "log");
    this.logButton.setAttribute("aria-label", `Logarithmic scale for ${key.name}`);
    this.logButton.addEventListener("click", () => this.setLog(!this.isLog));
    this.message = element("p", { className: "pointed-out", hidden: true });
    this.body = element("div", { className: "plots" });
    const caption = element("figcaption", {}, element("h4", {}, key.title), this.logButton);
    this.node = element("figure", { className: "panel", tabIndex: -1 }, caption, this.message, this.body);
    this.node.dataset.key = key.name;
    drawWhenSeen(this.node, () => this.draw());
  }

  setLog(isLog) {
    this.isLog = isLog;
    this.resetHeights();
    showZoom();
    redraw(this.node);
  }

  resetHeights() {
    for (const each of this.plots.values()) each.yZoom = null;
  }

  /** The chosen runs' curves, by the unit in which each can be drawn. The chosen unit comes first. */
  curvesByUnit() {
    const byUnit = new Map([[state.unit, []]]);
    for (const curve of this.key.curves) {
      if (!curve.run.isChosen || state.hiddenLabels.has(curve.source.label)) continue;
      const unit = unitFor(curve.source, state.unit);
      if (!byUnit.has(unit)) byUnit.set(unit, []);
      byUnit.get(unit).push(curve);
    }
    return [...byUnit].filter(([, curves]) => curves.length);
  }

  /** Make room for the plots before they are drawn, so that the page doesn't jump as it is scrolled. */
  layOut() {
    const byUnit = this.curvesByUnit();
    const nodes = byUnit.map(([unit, curves]) => {
      if (!this.plots.has(unit)) {
        const [note, node] = [element("p", { className: "note" }), element("div", { className: "plot" })];
        this.plots.set(unit, { note, node, frame: element("div", {}, node, note) });
      }
      const each = this.plots.get(unit);
      const runs = new Set(curves.map(({ run }) => run)).size;
      const isOfAll = data.runs.length === 1 || !this.key.curves.some(({ source }) => state.unit in source.x);
      const whose = isOfAll ? "These records have no" : `${plural(runs, "run")} without`;
      each.reason =
        unit === state.unit ? "" : `${whose} ${state.unit === "elapsed" ? "time" : state.unit}, so by ${unit}. `;
      each.note.textContent = each.reason;
      return each.frame;
    });
    if (!nodes.length) nodes.push(element("p", { className: "plot empty" }, "Nothing that is chosen has this key."));
    setChildren(this.body, nodes);
    return byUnit;
  }

  draw() {
    this.logButton.setAttribute("aria-pressed", this.isLog);
    for (const [unit, curves] of this.layOut()) this.drawPlot(this.plots.get(unit), unit, curves);
  }

  drawPlot(target, unit, curves) {
    const { key } = this;
    const runLines = curves.map((each) => runLine(key, each, unit)).filter((line) => line.logged.x.length);
    const lines = drawnLines(runLines);
    const runs = new Set(curves.map(({ run }) => run));
    const placed = findings.filter((each) => runs.has(each.run) && unit in each.place);
    const hasEvalLines = lines.some((line) => line.label !== "train");
    const traces = [
      ...lines.flatMap((line) => lineTraces(line, key, unit, hasEvalLines)),
      ...curves.flatMap((each) => markTraces(key, each, unit)),
      ...placed.filter((each) => each.key === key.index).map((each) => findingTrace(each, unit)),
    ];
    // The axes fit the run whose finding is pointed out, if it is in this plot.
    const focus = runs.has(state.finding?.run) ? state.finding.run : null;
    const inFocus = (indices) => !focus || (indices.length === 1 && indices[0] === focus.index);
    const fitted = (each) => each.filter((line) => inFocus(line.runs.map((run) => run.index)));
    const xRange = this.xRange(
      traces.filter((trace) => inFocus(trace.runs)),
      unit,
    );
    const limits = this.limits(fitted(runLines), xRange);
    const yRange = target.yZoom ?? this.yRange(fitted(lines), xRange, limits);
    if (!target.yZoom && !this.isLog && limits) {
      traces.push(...fitted(runLines).flatMap((line) => outlierTraces(line, key, unit, limits, yRange)));
    }
    // `highlight` finds a run's traces by this, since Plotly puts it into their class.
    traces.forEach((trace, number) => (trace.uid = `of-${trace.runs.join("-")}-n${number}`));

    const isDropped = this.isLog && runLines.some((line) => line.logged.y.some((y) => y <= 0));
    target.note.textContent = target.reason + (isDropped ? "A log scale can't show the values of 0 or less." : "");
    const isNew = !target.node.on;
    plot(target.node, traces, {
      xaxis: {
        title: { text: unitName(unit), standoff: 4 },
        range: xRange,
        showline: true,
        ticks: "outside",
        tickcolor: cssValue("--rule"),
      },
      yaxis: { type: this.isLog ? "log" : "linear", range: yRange, exponentformat: "e", minorloglabels: "complete" },
      yaxis2: { overlaying: "y", range: [0, 1], visible: false, fixedrange: true },
      shapes: placed.filter((each) => each === state.finding).map((each) => pointer(each, unit)),
    });
    if (isNew) this.listen(target, unit);
  }

  xRange(traces, unit) {
    const [low, high] = padded(extent(traces.map((trace) => trace.x.filter((x) => x !== null))), 0.02);
    const [from, to] = (unit === state.unit && state.zoom) || [];
    // One end alone may lie past the other end of the data.
    return [
      from ?? Math.min(low, (to ?? Infinity) - (high - low) / 50),
      to ?? Math.max(high, (from ?? -Infinity) + (high - low) / 50),
    ];
  }

  /** The range of the logged values in sight, without their outliers unless the reader wants those. */
  limits(runLines, xRange) {
    const fit = state.showsOutliers || !this.key.hasOutliers ? extent : inlierExtent;
    return fit(runLines.map((line) => inSight(line.logged, xRange)));
  }

  /** It fits the lines that are drawn, within the limits. On a log scale, Plotly takes powers of ten. */
  yRange(lines, xRange, limits) {
    const values = lines.map((line) => inSight(line.showsLogged ? line.logged : line.curve, xRange));
    if (this.isLog) return padded(extent(values.map((each) => each.filter((y) => y > 0).map(Math.log10))), 0.06);
    const bands = lines.flatMap(({ curve }) =>
      curve.std
        ? [1, -1].map((sign) => inSight({ x: curve.x, y: curve.y.map((y, i) => y + sign * curve.std[i]) }, xRange))
        : [],
    );
    const drawn = extent([...values, ...bands]);
    const within = (y) => Math.min(Math.max(y, limits[0]), limits[1]);
    return padded(drawn && limits && !state.showsOutliers ? drawn.map(within) : limits, 0.08);
  }

  listen(target, unit) {
    target.node.on("plotly_relayout", (moved) => {
      const range = (axis) =>
        Object.keys(moved).some((name) => name.startsWith(`${axis}.range`)) && [...target.node.layout[axis].range];
      const [x, y] = [range("xaxis"), range("yaxis")];
      if (x && unit === state.unit) change({ zoom: x });
      if (y) target.yZoom = y;
      if (y) showZoom();
    });
    target.node.on("plotly_doubleclick", () => change({ zoom: null }));
  }
}

/** The values within a range of x, and the next on either side, whose lines reach into it. */
const inSight = ({ x, y }, [from, to]) => y.filter((_, i) => (x[i + 1] ?? x[i]) >= from && (x[i - 1] ?? x[i]) <= to);

function padded(range, share) {
  const [low, high] = range ?? [0, 1];
  const margin = high > low ? share * (high - low) : 0.1 * Math.abs(high) || 1;
  return [low - margin, high + margin];
}

/** A line at the finding's step, or a shade over its epoch. */
function pointer(finding, unit) {
  const [x0, x1] = finding.place[unit].map((x) => inShownUnit(unit, x));
  const color = cssValue("--bad");
  const look =
    x0 === x1
      ? { type: "line", line: { color, width: 1.5 } }
      : { type: "rect", fillcolor: color, opacity: 0.15, line: { width: 0 } };
  return { ...look, x0, x1, yref: "paper", y0: 0, y1: 1, layer: "below" };
}
