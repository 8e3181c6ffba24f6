// Unpacks what `packing.py` has put into the page.

async function inflated(id) {
  const text = atob(document.getElementById(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

const data = JSON.parse(new TextDecoder().decode(await inflated("description")));
const packedBytes = await inflated("arrays");
const offsets = [0];
for (const [size, length] of data.shapes) offsets.push(offsets.at(-1) + size * length);
const unpacked = new Map();

/** The array with this number. It is stored as all its first bytes, then all its second bytes, and so on. */
function array(index) {
  if (!unpacked.has(index)) {
    const [size, length] = data.shapes[index];
    const bytes = new Uint8Array(size * length);
    for (let plane = 0, from = offsets[index]; plane < size; plane++) {
      for (let i = 0; i < length; i++) bytes[i * size + plane] = packedBytes[from++];
    }
    unpacked.set(index, size === 4 ? new Float32Array(bytes.buffer) : new Float64Array(bytes.buffer));
  }
  return unpacked.get(index);
}

// Each key gets a list of its curves, so that a plot needn't search the runs.
data.keys.forEach((key, index) => Object.assign(key, { index, curves: [] }));
data.runs.forEach((run, index) => {
  run.index = index;
  for (const source of run.sources) {
    for (const series of source.series) data.keys[series.key].curves.push({ run, source, series });
  }
});

const longestTime = data.runs
  .flatMap((run) => run.sources.filter((source) => "elapsed" in source.x))
  .reduce((longest, source) => Math.max(longest, array(source.x.elapsed).at(-1) ?? 0), 0);
const [timeUnit, secondsPerUnit] =
  longestTime > 7200 ? ["hours", 3600] : longestTime > 300 ? ["minutes", 60] : ["seconds", 1];

const unitName = (unit) => (unit === "elapsed" ? timeUnit : unit);
const inShownUnit = (unit, value) => (unit === "elapsed" ? value / secondsPerUnit : value);

/** The positions of some of a source's records. */
function positions(source, unit, rows) {
  const all = array(source.x[unit]);
  return Array.from(rows, (row) => inShownUnit(unit, all[row]));
}

/** The unit that the reader asked for, or the nearest that these records have. */
const unitFor = (source, asked) => [asked, "step", "epoch", "record"].find((unit) => unit in source.x);
