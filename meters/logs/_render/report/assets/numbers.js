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

/** Like `extent`, without the few outliers that would flatten the rest. The thresholds are those of `curves.py`. */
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
    const reach = 10 * Math.max(high - low, Math.abs(high)) || Infinity;
    ends = ends.filter(([, top]) => top <= high + reach);
  }
  // Where all else is one value, as in a rare success, the outliers are what there is to see.
  const inliers = extent(ends);
  return inliers && inliers[0] < inliers[1] ? inliers : extent(arrays);
}

/** A centred moving average over this share of the points. It narrows at a stretch's start. */
function smoothed(curve, share) {
  const radius = Math.round((curve.y.length * share) / 2);
  if (!radius) return curve;
  const y = [];
  const edges = [0, ...curve.breaks, curve.y.length];
  edges.slice(1).forEach((end, stretch) => {
    const start = edges[stretch];
    for (let i = start; i < end; i++) {
      const from = Math.max(start, i - radius);
      const to = Math.min(end - 1, 2 * i - from);
      let total = 0;
      for (let j = from; j <= to; j++) total += curve.y[j];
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

/** The points with these rising indices. The curve breaks where it did, and where points were left out. */
function pointsAt(curve, indices) {
  const at = (values) => values && indices.map((i) => values[i]);
  const starts = new Set(curve.breaks);
  const breaks = [...indices.keys()].filter(
    (n) => n > 0 && (starts.has(indices[n]) || indices[n] > indices[n - 1] + 1),
  );
  return {
    ...curve,
    x: at(curve.x),
    y: at(curve.y),
    std: at(curve.std),
    step: at(curve.step),
    epoch: at(curve.epoch),
    breaks,
  };
}

/** One point for each x, with the mean of its values: for a log in which every rank writes. */
function withRanksAveraged(curve) {
  const indicesAt = new Map();
  curve.x.forEach((x, i) => indicesAt.set(x, [...(indicesAt.get(x) ?? []), i]));
  const groups = [...indicesAt].sort(([a], [b]) => a - b).map(([, indices]) => indices);
  const y = groups.map((indices) => sum(indices.map((i) => curve.y[i])) / indices.length);
  return {
    ...pointsAt(
      curve,
      groups.map(([first]) => first),
    ),
    y,
    breaks: [],
    isAveraged: true,
  };
}

const isRising = (values) => values.every((value, i) => i === 0 || value > values[i - 1]);

/** Whether a rising curve has a point at this place, or a line through it. */
function covers(curve, place) {
  const i = bisect(curve.x, place);
  return curve.x[i] === place || (i > 0 && i < curve.x.length && !curve.breaks.includes(i));
}

/** The mean and the sample standard deviation of rising curves, where all of them cover. Null if nowhere. */
function meanCurve(curves) {
  const parts = curves.map((curve) =>
    pointsAt(
      curve,
      [...curve.x.keys()].filter((i) => curves.every((other) => covers(other, curve.x[i]))),
    ),
  );
  const { x, breaks } = parts.reduce((most, each) => (each.x.length > most.x.length ? each : most));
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
  return { x, y, std, step: shared("step"), epoch: shared("epoch"), breaks, isSmoothed, isAveraged };
}
