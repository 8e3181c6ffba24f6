// Sorting, and the controls by which runs are chosen.

const inNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** Numbers come before text. Empty cells come last, in either direction. */
function compareCells(a, b, direction) {
  const kind = (cell) => ("empty" in cell.dataset ? 2 : "sort" in cell.dataset ? 0 : 1);
  if (kind(a) !== kind(b)) return kind(a) - kind(b);
  return direction * (kind(a) ? inNaturalOrder(a.textContent, b.textContent) : a.dataset.sort - b.dataset.sort);
}

function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const direction = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
  const column = header.cellIndex;
  for (const row of [...body.rows].sort((a, b) => compareCells(a.cells[column], b.cells[column], direction))) {
    body.append(row);
  }
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("th .sort")) sortBy(target.closest("th"));
});

const runOf = (node) => data.runs[node.closest("[data-run]").dataset.run];
const matchingRuns = () => data.runs.filter((run) => run.matches);

if (data.runs.length > 1) {
  byId("filter").addEventListener("input", ({ target }) => change({ filter: target.value }));
  byId("tick-all").addEventListener("change", ({ target }) => tick(matchingRuns(), target.checked));
  byId("choose-all").addEventListener("click", () => {
    byId("theme").focus(); // Its neighbour, since the button is about to be hidden.
    change({ filter: "", unticked: new Set() });
  });
  for (const box of all("#runs tbody input")) box.addEventListener("change", () => tick([runOf(box)], box.checked));

  listeners.push(() => {
    const chosen = state.chosen.length;
    if (byId("filter").value !== state.filter) byId("filter").value = state.filter;
    byId("chosen").textContent = `${chosen} of ${data.runs.length} runs chosen`;
    byId("choose-all").hidden = chosen === data.runs.length;
    byId("no-match").hidden = matchingRuns().length > 0;
    showChoice(byId("tick-all"), matchingRuns());
    for (const row of all("#runs tbody tr")) {
      row.hidden = !runOf(row).matches;
      row.classList.toggle("unticked", !runOf(row).isChosen);
      row.querySelector("input").checked = runOf(row).isChosen;
    }
    for (const row of all(".follows-choice [data-run]")) row.hidden = !runOf(row).isChosen;
    for (const swatch of all("[data-run] .swatch")) paintSwatch(swatch, runLook(runOf(swatch)));
    for (const swatch of all("[data-group] .swatch")) {
      paintSwatch(swatch, lookOf(Number(swatch.closest("[data-group]").dataset.group)));
      swatch.style.visibility = state.bySetting ? "" : "hidden";
    }
  });
}
