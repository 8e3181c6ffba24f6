// Inside one run: its blocks' gradient norms, its per-class scores and its confusion matrix.

const MAX_COLUMNS = 150;
const MAX_CLASSES_WITH_COUNTS = 20;
const MOST_CONFUSED = 5;

const blocksOf = (run) =>
  run.sources
    .filter((source) => source.label === "train")
    .flatMap((source) => source.series.map((series) => ({ source, series, name: data.keys[series.key].block })))
    .filter(({ name }) => name !== null);

function drawBlocks(node, blocks) {
  const unit = unitFor(blocks[0].source, state.unit);
  const curves = blocks.map(({ source, series }) => curveOf(source, series.logged, unit));
  const nans = blocks.map(({ source, series }) => positions(source, unit, array(series.nans)));
  // The columns lie at the records of the block that has most, and each takes the largest norm near it.
  const longest = blocks[curves.reduce((most, curve, i) => (curve.x.length > curves[most].x.length ? i : most), 0)];
  const places = [...new Set(curveOf(longest.source, longest.series.means ?? longest.series.logged, unit).x)].sort(
    (a, b) => a - b,
  );
  const stride = Math.ceil(places.length / MAX_COLUMNS);
  const x = places.filter((_, i) => i % stride === 0);
  const borders = x.slice(1).map((place, i) => (place + x[i]) / 2);
  const norms = curves.map((curve) => {
    const row = x.map(() => null);
    curve.x.forEach((place, i) => {
      const column = bisect(borders, place);
      row[column] = Math.max(row[column] ?? 0, curve.y[i]);
    });
    return row;
  });
  const z = norms.map((row) => row.map((norm) => (norm > 0 ? Math.log10(norm) : null)));
  const [low, high] = padded(extent(z.map((row) => row.filter((value) => value !== null))), 0);
  const ticks = [0, 1, 2, 3, 4].map((i) => low + ((high - low) * i) / 4);
  const names = blocks.map(({ name }) => plotlyText(name));
  const where = `${stride > 1 || longest.series.means ? "near " : ""}${unitName(unit)} %{x:,.2~f}`;
  const traces = [
    {
      type: "heatmap",
      x,
      y: names,
      z,
      zmin: low,
      zmax: high,
      customdata: norms,
      colorscale: "Viridis",
      colorbar: {
        thickness: 10,
        outlinewidth: 0,
        tickvals: ticks,
        ticktext: ticks.map((power) => String(Number((10 ** power).toPrecision(2)))),
      },
      hoverongaps: false,
      hovertemplate: `%{y}<br>largest norm <b>%{customdata:.4~g}</b><br>${where}<extra></extra>`,
    },
    {
      type: "scatter",
      mode: "markers",
      x: nans.flat(),
      y: nans.flatMap((each, i) => each.map(() => names[i])),
      marker: { symbol: "x-thin", size: 7, line: { color: cssValue("--bad"), width: 2 } },
      hovertemplate: `%{y}<br>NaN or infinite<br>${unitName(unit)} %{x:,.2~f}<extra></extra>`,
    },
  ];
  const zoom = unit === state.unit && state.zoom;
  plot(node, traces, {
    xaxis: {
      title: { text: unitName(unit), standoff: 4 },
      showgrid: false,
      fixedrange: true,
      ...(zoom ? { range: zoom } : {}),
    },
    yaxis: {
      type: "category",
      categoryarray: names,
      range: [names.length - 0.5, -0.5],
      showgrid: false,
      fixedrange: true,
    },
    dragmode: false,
  });
}

function showScores(table, { classes, scores }) {
  const header = (name) =>
    element(
      "th",
      { scope: "col", className: name === "class" ? "" : "number" },
      element("button", { type: "button", className: "sort" }, name),
    );
  const cell = (value) => {
    const made = element("td", { className: "number bar" }, Number.isNaN(value) ? "–" : value.toFixed(3));
    made.dataset[Number.isNaN(value) ? "empty" : "sort"] = value;
    if (value >= 0 && value <= 1) made.style.setProperty("--share", value);
    return made;
  };
  const rows = classes.map((name, i) =>
    element("tr", {}, element("th", { scope: "row" }, name), ...scores.map((score) => cell(array(score.values)[i]))),
  );
  const body = element("tbody");
  for (const row of rows) body.append(row);
  table.replaceChildren(
    element("thead", {}, element("tr", {}, ...["class", ...scores.map(({ name }) => name)].map(header))),
    body,
  );
}

function matrixCells({ classes, cells, counts }) {
  const size = classes.length;
  return Array.from(array(cells), (cell, i) => ({
    row: Math.floor(cell / size),
    column: cell % size,
    count: array(counts)[i],
  }));
}

function drawMatrix(node, matrix) {
  const names = matrix.classes.map(plotlyText);
  const counts = names.map(() => names.map(() => 0));
  for (const { row, column, count } of matrixCells(matrix)) counts[row][column] = count;
  const shares = counts.map((row) => {
    const total = sum(row);
    return row.map((count) => (total ? count / total : 0));
  });
  const axis = (text) => ({ type: "category", title: { text, standoff: 6 }, showgrid: false, constrain: "domain" });
  const trace = {
    type: "heatmap",
    x: names,
    y: names,
    z: shares,
    zmin: 0,
    zmax: 1,
    customdata: counts,
    // Mistakes are small shares, and must still show.
    colorscale: [
      [0, cssValue("--card")],
      [0.05, cssValue("--accent-soft")],
      [1, cssValue("--accent")],
    ],
    colorbar: { thickness: 10, outlinewidth: 0, tickformat: ".0%" },
    hovertemplate: "true: %{y}<br>predicted: %{x}<br><b>%{customdata:,}</b>, %{z:.1%} of the true class<extra></extra>",
  };
  if (names.length <= MAX_CLASSES_WITH_COUNTS) {
    Object.assign(trace, {
      text: counts.map((row) => row.map((count) => (count ? String(count) : ""))),
      texttemplate: "%{text}",
    });
  }
  const isNew = !node.on;
  plot(node, [trace], { xaxis: axis("predicted"), yaxis: { ...axis("true"), autorange: "reversed" } });
  if (isNew) node.on("plotly_doubleclick", () => redraw(byId("matrix")));
}

function mostConfused(matrix) {
  const mistakes = matrixCells(matrix)
    .filter(({ row, column }) => row !== column)
    .sort((a, b) => b.count - a.count);
  const texts = mistakes
    .slice(0, MOST_CONFUSED)
    .map(
      ({ row, column, count }) =>
        `${matrix.classes[row]} taken for ${matrix.classes[column]} (${count.toLocaleString("en")})`,
    );
  return texts.length ? `Most frequent mistakes: ${texts.join("; ")}.` : "No mistakes.";
}

/** Keeps the chosen option if it is still offered. */
function offer(select, options) {
  const chosen = select.value;
  select.replaceChildren(...options.map(([value, text]) => element("option", { value }, text)));
  if (options.some(([value]) => String(value) === chosen)) select.value = chosen;
}

function setUpInside() {
  const candidates = data.runOrder
    .map((index) => data.runs[index])
    .filter((run) => run.classScores.length || blocksOf(run).length);
  if (!candidates.length) return;
  byId("inside").hidden = byId("to-inside").hidden = false;
  let [blocks, pass] = [[], undefined];
  const show = () => {
    const offered = candidates.filter((run) => run.isChosen);
    offer(
      byId("inside-run"),
      offered.map((run) => [run.index, runTitle(run)]),
    );
    const run = data.runs[byId("inside-run").value];
    offer(byId("inside-pass"), run?.classScores.map(({ label }, i) => [i, label]) ?? []);
    const last = pass;
    [blocks, pass] = [run ? blocksOf(run) : [], run?.classScores[byId("inside-pass").value]];
    byId("inside-none").hidden = Boolean(run);
    byId("blocks").hidden = !blocks.length;
    byId("blocks-plot").style.height = `${Math.min(70 + 22 * blocks.length, 900)}px`;
    byId("classes").hidden = !pass;
    byId("scores").hidden = !pass?.scores.length;
    byId("matrix").hidden = !pass?.matrix;
    if (pass && pass !== last) showScores(byId("scores").querySelector("table"), pass);
    if (pass?.matrix) byId("mistakes").textContent = mostConfused(pass.matrix);
    [byId("blocks"), byId("matrix")].forEach(redraw);
  };
  drawWhenSeen(byId("blocks"), () => drawBlocks(byId("blocks-plot"), blocks));
  drawWhenSeen(byId("matrix"), () => drawMatrix(byId("matrix-plot"), pass.matrix));
  for (const id of ["inside-run", "inside-pass"]) byId(id).addEventListener("change", show);
  let lastFinding = null;
  listeners.push(() => {
    show();
    if (state.finding !== lastFinding && candidates.includes(state.finding?.run)) {
      byId("inside-run").value = state.finding.run.index;
      show();
    }
    lastFinding = state.finding;
  });
}
