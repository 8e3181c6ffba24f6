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

/** A line has a `curve`, and if that is smoothed, the `logged` one too. `runs` are those that it stands for. */
function runLine(key, { run, source, series }, unit) {
  const logged = curveOf(source, series.logged, unit);
  // A thinned curve holds each bucket's extremes, and an average of those would be biased.
  const even = series.means ? { ...curveOf(source, series.means, unit), isAveraged: true } : logged;
  const share = key.isSmoothed && source.label === "train" ? state.smoothing : 0;
  const smooth = smoothed(even, share);
  const line = { runs: [run], title: runTitle(run), label: source.label, look: runLook(run), even: smooth };
  return smooth.isSmoothed ? { ...line, curve: smooth, logged } : { ...line, curve: logged };
}

/** Where some runs of a setting go on after the others, their own lines go on after the mean. */
function meanLines(lines) {
  const curve = lines.length > 1 && lines.every((line) => isRising(line.even.x)) && meanCurve(lines.map((line) => line.even));
  if (!curve) return lines.map((line) => ({ ...line, logged: undefined }));
  const rests = lines.flatMap((line) => {
    const { x } = line.even;
    const [before, after] = [bisect(x, curve.x[0]), bisect(x, curve.x.at(-1))];
    const parts = [];
    if (before > 0) parts.push(sliced(line.even, 0, before + 1));
    if (x.at(-1) > curve.x.at(-1)) parts.push(sliced(line.even, Math.max(after - (x[after] > curve.x.at(-1)), 0), x.length));
    return parts.map((part) => ({ ...line, curve: part, logged: undefined, isThin: true, isRest: true }));
  });
  const runs = lines.flatMap((line) => line.runs);
  const title = `${data.groups[runs[0].group].label}: mean of ${runs.length} runs`;
  return [...rests, { runs, title, label: lines[0].label, look: lines[0].look, curve }];
}

function linesOf(key, curves, unit) {
  const isCrowded = new Set(curves.map(({ run }) => run)).size > FEW_RUNS;
  const [single, bySetting] = [[], new Map()];
  for (const each of curves) {
    const line = runLine(key, each, unit);
    if (!line.curve.x.length) continue;
    const { run } = each;
    const isGrouped = state.bySetting && run.group !== null;
    if (isGrouped && isOver(run)) {
      const id = JSON.stringify([run.group, run.kind, line.label]);
      bySetting.set(id, [...(bySetting.get(id) ?? []), line]);
    }
    if (run === state.finding?.run) single.push(line);
    else if (!isGrouped || !isOver(run)) {
      single.unshift({ ...line, logged: isCrowded || isGrouped ? undefined : line.logged, isThin: isGrouped });
    }
  }
  return [...[...bySetting.values()].flatMap(meanLines), ...single];
}
