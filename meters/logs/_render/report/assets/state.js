// What the reader has chosen. Every part of the page draws itself from this, whenever it changes.

const state = {
  filter: "", // Runs that don't match it are hidden.
  unticked: new Set(), // Runs that stay in the table and the legend, and are shown nowhere else.
  chosen: [], // The runs that match, and are ticked. `change` keeps this, and each run's `isChosen`.
  bySetting: data.groups.length > 0,
  hiddenLabels: new Set(), // Such as "train" or "val ema".
  unit: data.unit,
  zoom: null, // [from, to], in `unit`. Either may be null.
  smoothing: 0, // The share of a curve under each smoothed point.
  showsOutliers: false,
  finding: null, // The one that is pointed out on the curves.
};
const listeners = [];

function change(changes = {}) {
  Object.assign(state, changes);
  const tests = state.filter
    .replace(/\s*([<>!]?=|[<>])\s*/g, "$1")
    .split(/\s+/)
    .filter(Boolean)
    .map(runTest);
  for (const run of data.runs) {
    run.matches = tests.every((test) => test(run));
    run.isChosen = run.matches && !state.unticked.has(run);
  }
  state.chosen = data.runs.filter((run) => run.isChosen);
  if (state.finding && !state.finding.run.isChosen) state.finding = null;
  for (const listener of listeners) listener();
}

function tick(runs, isTicked) {
  for (const run of runs) state.unticked[isTicked ? "delete" : "add"](run);
  change();
}

const tickOnly = (runs) => change({ unticked: new Set(data.runs.filter((run) => !runs.includes(run))) });

/** Show on a checkbox whether all, some or none of these runs are chosen. */
function showChoice(checkbox, runs) {
  const count = runs.filter((run) => run.isChosen).length;
  Object.assign(checkbox, { checked: count > 0, indeterminate: count > 0 && count < runs.length });
}

const COMPARISONS = {
  "<": (a, b) => a < b,
  "<=": (a, b) => a <= b,
  ">": (a, b) => a > b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
};
const asNumber = (text) => (text.trim() === "" ? NaN : Number(text));

/** One word of the filter: `resnet`, `lr=0.1`, `lr<0.1`, `lr!=0.1` or `-diverged`. */
function runTest(word) {
  if (/^-./.test(word) || word.includes("!=")) {
    const test = runTest(/^-./.test(word) ? word.slice(1) : word.replace("!=", "="));
    return (run) => !test(run);
  }
  const wanted = word.toLowerCase();
  const [, name, sign, value] = /^([^<>=]+)(<=|>=|[<>=])(.*)$/.exec(wanted) ?? [];
  const isNamed = (key) => key.toLowerCase() === name || key.toLowerCase().endsWith(`/${name}`);
  if (sign && data.runs.some((run) => run.fields.some(([key]) => isNamed(key)))) {
    const fits = (text) =>
      !value || (sign === "=" && text.toLowerCase() === value) || COMPARISONS[sign](asNumber(text), asNumber(value));
    return (run) => run.fields.some(([key, text]) => isNamed(key) && fits(text));
  }
  return (run) => [run.name, run.status, ...run.words].some((text) => text.toLowerCase().includes(wanted));
}

// Ten colours and seven shapes make 70 different pairs. The shapes' names are Plotly's, and classes in the CSS.
const COLOURS = 10;
const SHAPES = ["circle", "square", "diamond", "cross", "pentagon", "hourglass", "bowtie"];
const lookOf = (number) => ({ colour: `--series-${number % COLOURS}`, shape: SHAPES[number % SHAPES.length] });

data.groups.forEach((group, index) => {
  Object.assign(group, { index, runs: data.runs.filter((run) => run.group === index) });
});
const ungrouped = data.runs.filter((run) => run.group === null);

/** By setting, a run looks like its group. */
const lookNumber = (run) => (state.bySetting ? (run.group ?? data.groups.length + ungrouped.indexOf(run)) : run.index);
const runLook = (run) => lookOf(lookNumber(run));

function paintSwatch(swatch, { colour, shape }) {
  swatch.className = `swatch ${shape}`;
  swatch.style.color = `var(${colour})`;
  return swatch;
}

const isOver = (run) => run.status === "finished" || run.status === "ended";
