// Arithmetic on curves. A curve has the arrays `x` and `y`, and `breaks`: the indices that begin a new stretch.

const sum = (values) => values.reduce((total, value) => total + value, 0);
const median = (values) => {
  const ordered = Float64Array.from(values).sort();
  return (ordered[(ordered.length - 1) >> 1] + ordered[ordered.length >> 1]) / 2;
};

/** The lowest and the highest value of several arrays, or null if they are empty. */
function extent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : null;
}

/** Like `extent`, without the few outliers that would flatten the rest. The rule is that of `curves.py`. */
function inlierExtent(arrays) {
  let ends = arrays
    .filter((values) => values.length)
    .map((values) => {
      const ordered = Float64Array.from(values).sort();
      const few = Math.max(Math.floor(ordered.length / 100), ordered.length >= 5 ? 1 : 0);
      const [low, high] = [ordered[few], ordered.at(-1 - few)];
      const margin = Math.max(4 * (high - low), 2 * Math.abs(high), 2 * Math.abs(low));
      return [ordered.find((y) => y >= low - margin), ordered.findLast((y) => y <= high + margin)];
    });
  if (ends.length >= 3) {
    // Also leave out a whole curve that has blown up.
    const [low, high] = [median(ends.map(([low]) => low)), median(ends.map(([, high]) => high))];
    ends = ends.filter(([, top]) => top <= high + 10 * Math.max(high - low, Math.abs(high)));
  }
  return extent(ends);
}

/** A centred moving average over this share of the points. It narrows at a stretch's start. */
function smoothed(curve, share) {
  const radius = Math.round((curve.y.length * share) / 2);
  if (!radius) return curve;
  const [low, high] = inlierExtent([curve.y]); // An outlier would lift the whole window.
  const y = [];
  const edges = [0, ...curve.breaks, curve.y.length];
  edges.slice(1).forEach((end, stretch) => {
    const start = edges[stretch];
    for (let i = start; i < end; i++) {
      const from = Math.max(start, i - radius);
      const to = Math.min(end - 1, 2 * i - from);
      let total = 0;
      for (let j = from; j <= to; j++) total += Math.min(Math.max(curve.y[j], low), high);
      y.push(total / (to - from + 1));
    }
  });
  return { ...curve, y, isSmoothed: true };
}

/** The index of the first of the rising `values` that is at least `wanted`. */
function bisect(values, wanted) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  return low;
}

/** The values at `places`, on straight lines between the points. `x` rises, and spans the places. */
function interpolated(x, y, places) {
  return places.map((place) => {
    const i = bisect(x, place);
    return x[i] === place ? y[i] : y[i - 1] + ((y[i] - y[i - 1]) * (place - x[i - 1])) / (x[i] - x[i - 1]);
  });
}

/** The points from `start` up to `end`. */
function sliced(curve, start, end) {
  const part = (values) => values?.slice(start, end);
  const breaks = curve.breaks.filter((i) => i > start && i < end).map((i) => i - start);
  return { ...curve, x: part(curve.x), y: part(curve.y), step: part(curve.step), epoch: part(curve.epoch), breaks };
}

const isRising = (values) => values.every((value, i) => i === 0 || value > values[i - 1]);

/** The mean and the sample standard deviation of rising curves, where all have points. Null if nowhere. */
function meanCurve(curves) {
  const from = Math.max(...curves.map((curve) => curve.x[0]));
  const to = Math.min(...curves.map((curve) => curve.x.at(-1)));
  const within = curves.map((curve) => curve.x.filter((place) => place >= from && place <= to));
  const x = within.reduce((most, each) => (each.length > most.length ? each : most));
  if (!x.length) return null;
  const along = (name) => curves.map((curve) => interpolated(curve.x, curve[name], x));
  const values = along("y");
  const y = x.map((_, i) => sum(values.map((each) => each[i])) / curves.length);
  const std = y.map((mean, i) => Math.sqrt(sum(values.map((each) => (each[i] - mean) ** 2)) / (curves.length - 1)));
  // A mean has a step or an epoch only if all its runs agree on it.
  const shared = (name) => {
    if (!curves.every((curve) => curve[name])) return undefined;
    const [first, ...others] = along(name);
    const agree = (each) => each.every((value, i) => Math.abs(value - first[i]) <= 1e-6 * Math.abs(value));
    return others.every(agree) ? first : undefined;
  };
  const isSmoothed = curves.some((curve) => curve.isSmoothed);
  const isAveraged = curves.some((curve) => curve.isAveraged);
  return { x, y, std, step: shared("step"), epoch: shared("epoch"), breaks: [], isSmoothed, isAveraged };
}
