// From a key's curves to the lines of one plot: each run's, or each setting's mean.

const FEW_RUNS = 8; // With more, a smoothed line is drawn without the logged values behind it.
const DASHES = ["dash", "dot", "dashdot", "longdash", "longdashdot"];

const labels = [...new Set(data.runs.flatMap((run) => run.sources.map((source) => source.label)))];
const isOneChosen = () => state.chosen.length === 1;
const hasLabel = (run, label) => run.sources.some((source) => source.label === label);
let evalLabels = [];
listeners.push(() => {
  evalLabels = labels.filter((label) => label !== "train" && state.chosen.some((run) => hasLabel(run, label)));
});

/** Training is solid, and each val or test set has a dash. With one run, colour is free to tell them apart too. */
function labelLook(label) {
  const number = evalLabels.indexOf(label);
  const dash = number < 0 ? "solid" : DASHES[number % DASHES.length];
  const own = isOneChosen() && number >= 0 ? lookOf(lookNumber(state.chosen[0]) + number + 1) : {};
  return { dash, isHollow: number % 2 === 1 && !isOneChosen(), ...own };
}

function curveOf(source, points, unit) {
  const rows = array(points.rows);
  const along = (name) => (name in source.x ? positions(source, name, rows) : undefined);
  const breaks = Array.from(array(points.breaks));
  return { x: along(unit), y: Array.from(array(points.y)), step: along("step"), epoch: along("epoch"), breaks };
}

const runTitle = (run) => `${run.name} (${run.status})`;

/**
 * One run's line. `logged` has its values, `curve` is what is drawn, and `even` is what a mean takes.
 * `runs` are those that a line stands for.
 */
function runLine(key, { run, source, series }, unit) {
  const logged = curveOf(source, series.logged, unit);
  // A thinned curve holds each bucket's extremes, and an average of those would be biased.
  let even = series.means ? { ...curveOf(source, series.means, unit), isAveraged: true } : logged;
  if (source.hasRanks && source.label === "train") even = withRanksAveraged(even);
  even = smoothed(even, key.isSmoothed && source.label === "train" ? state.smoothing : 0);
  const curve = even.isSmoothed ? even : logged;
  return { runs: [run], title: runTitle(run), label: source.label, look: runLook(run), logged, even, curve };
}

/** A setting's mean. Where not all of its runs have values, each one's own line goes on. */
function meanLines(lines) {
  const curves = lines.map((line) => line.even);
  const mean = curves.length > 1 && curves.every(({ x }) => isRising(x)) && meanCurve(curves);
  if (!mean) return lines.map((line) => ({ ...line, showsLogged: state.showsOutliers }));
  const rests = lines.flatMap((line) => {
    const { x } = line.even;
    const isAlone = (i) => i in x && !covers(mean, x[i]);
    const indices = [...x.keys()].filter((i) => [i - 1, i, i + 1].some(isAlone));
    return indices.length ? { ...line, curve: pointsAt(line.even, indices), isThin: true, isRest: true } : [];
  });
  const runs = lines.flatMap((line) => line.runs);
  const title = `${data.groups[runs[0].group].label}: mean of ${runs.length} runs`;
  // A mean hides its runs' outliers, so their values come back when the reader asks for outliers.
  const logged = state.showsOutliers
    ? lines.map((line) => ({ ...line, curve: line.logged, isThin: true, isRest: true }))
    : rests;
  return [...logged, { runs, title, label: lines[0].label, look: lines[0].look, curve: mean }];
}

/** The lines to draw for these runs' lines, from the bottom to the top. */
function drawnLines(runLines) {
  const isCrowded = new Set(runLines.map((line) => line.runs[0])).size > FEW_RUNS;
  const [single, pointedOut, bySetting] = [[], [], new Map()];
  for (const line of runLines) {
    const [run] = line.runs;
    const isGrouped = state.bySetting && run.group !== null;
    if (isGrouped && isOver(run)) {
      const id = JSON.stringify([run.group, run.kind, line.label]);
      bySetting.set(id, [...(bySetting.get(id) ?? []), line]);
    }
    if (run === state.finding?.run) pointedOut.push({ ...line, showsLogged: true });
    else if (!isGrouped || !isOver(run))
      single.unshift({ ...line, showsLogged: state.showsOutliers || (!isCrowded && !isGrouped), isThin: isGrouped });
  }
  return [...[...bySetting.values()].flatMap(meanLines), ...single, ...pointedOut];
}
