// Plotly's traces for lines, bands and marks.

const MAX_DOTS = 40; // A longer line has only a few dots, to show its shape.
const MAX_OFF_SCALE_MARKS = 40;

/** A null between stretches makes Plotly break the line. */
function withGaps(values, breaks) {
  if (!breaks.length) return values;
  const starts = new Set(breaks);
  return values.flatMap((value, i) => (starts.has(i) ? [null, value] : [value]));
}

/** Hover for points. Names go in through `meta`, where Plotly doesn't take them for a template. */
function hover(title, what, curve, unit) {
  const places = [];
  if (unit !== "step" && unit !== "epoch") places.push(`${unitName(unit)} %{x:,.2~f}`);
  if (curve.step) places.push("step %{customdata[0]:,.0f}");
  if (curve.epoch) places.push("epoch %{customdata[1]:,.2~f}");
  const value = curve.y ? ` <b>%{customdata[2]:,.6~g}</b>${curve.std ? " ± %{customdata[3]:,.3~g}" : ""}` : "";
  const how = curve.isSmoothed ? " (smoothed)" : curve.isAveraged ? " (averaged)" : "";
  const points = curve.x.map((_, i) => [curve.step?.[i], curve.epoch?.[i], curve.y?.[i], curve.std?.[i]]);
  return {
    meta: [wrapped(title), wrapped(what)],
    customdata: withGaps(points, curve.breaks ?? []),
    hovertemplate: `%{meta[0]}<br>%{meta[1]}${value}${how}<br>${places.join(", ")}<extra></extra>`,
  };
}

/** Plotly drops a hover label that is wider than its plot. */
const wrapped = (text) => (text.match(/.{1,44}(?=\s|$)|.{1,44}/gu) ?? []).map(plotlyText).join("<br>");

const isFaded = (runs) => state.finding !== null && !(runs.length === 1 && runs[0] === state.finding.run);

function lineTraces(line, key, unit, hasEvalLines) {
  const { colour, shape, dash, isHollow } = { ...line.look, ...labelLook(line.label) };
  const color = cssValue(colour);
  const { curve } = line;
  const isTrain = line.label === "train";
  const strength = isFaded(line.runs) ? 0.2 : 1;
  const base = (each) => ({
    type: "scatter",
    runs: line.runs.map((run) => run.index),
    x: withGaps(each.x, each.breaks),
    y: withGaps(each.y, each.breaks),
    ...hover(line.title, `${line.label} ${key.name}`, each, unit),
  });
  const traces = [];
  if (line.showsLogged && curve.isSmoothed)
    traces.push({ ...base(line.logged), mode: "lines", line: { color, width: 1 }, opacity: 0.25 * strength });
  if (curve.std && curve.x.length > 1) {
    // An outline for each stretch: along the upper edge, and back along the lower.
    const ends = [0, ...curve.breaks, curve.x.length];
    const outline = ends.slice(1).flatMap((end, stretch) => {
      const indices = [...curve.x.keys()].slice(ends[stretch], end);
      const edge = (sign) => indices.map((i) => [curve.x[i], curve.y[i] + sign * curve.std[i]]);
      return [...(stretch ? [[null, null]] : []), ...edge(1), ...edge(-1).reverse()];
    });
    traces.push({
      type: "scatter",
      runs: line.runs.map((run) => run.index),
      x: outline.map(([x]) => x),
      y: outline.map(([, y]) => y),
      mode: "none",
      fill: "toself",
      fillcolor: color,
      opacity: (isTrain && hasEvalLines ? 0.07 : 0.15) * strength,
      hoverinfo: "skip",
    });
  }
  // Val sets without names share their epochs, and a line would zigzag between them.
  const isJoined = isTrain || !curve.x.some((x, i) => x === curve.x[i - 1] && !curve.breaks.includes(i));
  const hasAllDots =
    !isJoined || curve.x.length <= (isTrain ? 3 : MAX_DOTS) || curve.breaks.length > curve.x.length / 3;
  const hasDots = !line.isRest && (hasAllDots || !isTrain || !isOneChosen());
  traces.push({
    ...base(curve),
    mode: !isJoined ? "markers" : hasDots ? "lines+markers" : "lines",
    line: { color, dash, width: line.isThin ? 1 : isTrain ? 1.6 : 2 },
    marker: {
      color,
      symbol: shape + (isHollow ? "-open" : ""),
      size: curve.x.length === 1 ? 9 : line.isThin ? 4 : 6,
      maxdisplayed: hasAllDots ? 0 : 5,
    },
    error_y: curve.std && curve.x.length === 1 ? { array: curve.std, color, thickness: 1 } : undefined,
    opacity: strength * (isTrain && hasEvalLines && !isOneChosen() ? 0.55 : 1),
  });
  return traces;
}

/** Marks at the plot's upper or lower edge. They are on an axis of their own, from 0 to 1. */
function edgeMarks(runs, points, height, marker) {
  return {
    type: "scatter",
    mode: "markers",
    runs: runs.map((run) => run.index),
    yaxis: "y2",
    cliponaxis: false,
    x: points.x,
    y: points.x.map(() => height),
    marker,
    opacity: isFaded(runs) ? 0.25 : 1,
  };
}

/** Marks for a run's logged values that are both outliers, by `[low, high]`, and outside the plot's `range`. */
function outlierTraces(line, key, unit, [low, high], range) {
  const curve = line.logged;
  const color = cssValue({ ...line.look, ...labelLook(line.label) }.colour);
  const sides = [
    [1, "triangle-up", (y) => y - Math.max(high, range[1])],
    [0, "triangle-down", (y) => Math.min(low, range[0]) - y],
  ];
  return sides.flatMap(([height, symbol, distance]) => {
    const off = [...curve.y.keys()].filter((i) => distance(curve.y[i]) > 0);
    if (!off.length) return [];
    const farthest = off.reduce((a, b) => (distance(curve.y[b]) > distance(curve.y[a]) ? b : a));
    const stride = Math.ceil(off.length / MAX_OFF_SCALE_MARKS);
    const points = {
      ...pointsAt(
        curve,
        off.filter((i, count) => count % stride === 0 || i === farthest),
      ),
      breaks: [],
    };
    const what = `off the scale: ${line.label} ${key.name}`;
    return {
      ...edgeMarks(line.runs, points, height, { color, symbol, size: 8 }),
      ...hover(line.title, what, points, unit),
    };
  });
}

/** A run's NaNs, restarts, findings and best pass. */
function markTraces(key, { run, source, series }, unit) {
  const color = cssValue({ ...runLook(run), ...labelLook(source.label) }.colour);
  const at = (rows) => {
    const along = (name) => (name in source.x ? positions(source, name, rows) : undefined);
    return { x: along(unit), step: along("step"), epoch: along("epoch") };
  };
  const traces = [];
  const add = (points, height, marker, what) => {
    if (points.x.length) {
      traces.push({ ...edgeMarks([run], points, height, marker), ...hover(runTitle(run), what, points, unit) });
    }
  };
  const stroke = { color, width: 2 };
  add(
    at(array(series.nans)),
    1,
    { symbol: "x-thin", size: 7, line: stroke },
    `${source.label} ${key.name} is NaN or infinite`,
  );
  add(at(array(source.restarts)), 0.03, { symbol: "line-ns", size: 14, line: stroke }, "restart");
  // Among means, the only stars would be those of the runs that failed.
  const isAmongMeans = state.bySetting && run.group !== null && run !== state.finding?.run;
  if (series.best && !isAmongMeans) {
    const points = { ...at([series.best.row]), y: [series.best.value] };
    traces.push({
      type: "scatter",
      mode: "markers",
      runs: [run.index],
      x: points.x,
      y: points.y,
      marker: { color, symbol: "star", size: 13, line: { color: cssValue("--text"), width: 1 } },
      opacity: isFaded([run]) ? 0.25 : 1,
      ...hover(runTitle(run), `best ${source.label} ${key.name}`, points, unit),
    });
  }
  return traces;
}

/** Runs often fail at the same step, so their rings lie at several heights. */
function findingTrace(finding, unit) {
  const points = { x: [inShownUnit(unit, finding.place[unit][1])] };
  const marker = {
    symbol: "circle",
    size: 15,
    color: cssValue("--card"),
    line: { color: cssValue(runLook(finding.run).colour), width: 2 },
  };
  return {
    ...edgeMarks([finding.run], points, 0.05 + 0.07 * (finding.run.index % 3), marker),
    mode: "markers+text",
    text: ["<b>!</b>"],
    textfont: { color: cssValue("--text"), size: 11 },
    meta: [wrapped(runTitle(finding.run)), wrapped(finding.message)],
    hovertemplate: "%{meta[0]}<br>%{meta[1]}<extra></extra>",
  };
}
