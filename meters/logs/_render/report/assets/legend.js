// The legend. It stands beside the plots, or above them, and never on them.

const SVG_DASHES = {
  solid: "",
  dash: "7 4",
  dot: "2 3",
  dashdot: "7 3 2 3",
  longdash: "12 5",
  longdashdot: "12 3 2 3",
};

/** Fade all lines but those of these runs. This changes classes only, since redrawing is too slow for hover. */
function highlight(runs) {
  const wanted = new Set(runs?.map((run) => String(run.index)));
  for (const trace of all("#topics .scatterlayer .trace")) {
    const own = /traceof-([\d-]+)-n/.exec(trace.getAttribute("class"))?.[1].split("-") ?? [];
    trace.classList.toggle("faded", wanted.size > 0 && !own.some((index) => wanted.has(index)));
  }
}

function legendEntry(name, runs, look, { status, isInset } = {}) {
  const box = element("input", { type: "checkbox" });
  const swatch = element("span");
  const only = element("button", { type: "button", className: "link only" }, "only");
  only.setAttribute("aria-label", `Only ${name}`);
  const text = element("span", { className: "name" }, name, " ", status ? statusBadge(status) : null);
  const node = element("li", { className: isInset ? "inset" : "" }, element("label", {}, box, swatch, text), only);
  const matching = () => runs.filter((run) => run.matches);
  box.addEventListener("change", () => tick(matching(), box.checked));
  only.addEventListener("click", () => tickOnly(runs));
  for (const event of ["mouseenter", "focusin"])
    node.addEventListener(event, () => highlight(runs.filter((run) => run.isChosen)));
  for (const event of ["mouseleave", "focusout"]) node.addEventListener(event, () => highlight(null));
  listeners.push(() => {
    node.hidden = !matching().length;
    showChoice(box, matching());
    paintSwatch(swatch, look());
  });
  return node;
}

function runEntry(run, isInset) {
  return legendEntry(run.name, [run], () => runLook(run), { status: isOver(run) ? null : run.status, isInset });
}

/** Runs that count in no mean are drawn alone, so they are listed under their setting. */
function groupEntries(group) {
  const others = group.runs.filter((run) => !isOver(run));
  const count = others.length
    ? `${group.runs.length - others.length} of ${group.runs.length} finished`
    : plural(group.runs.length, "run");
  const name = `${group.label} (${count})`;
  return [legendEntry(name, group.runs, () => lookOf(group.index)), ...others.map((run) => runEntry(run, true))];
}

function labelEntry(label) {
  const sample = byId("line-sample").content.firstElementChild.cloneNode(true);
  const [box, dot] = [element("input", { type: "checkbox" }), element("span")];
  box.addEventListener("change", () => {
    state.hiddenLabels[box.checked ? "delete" : "add"](label);
    change();
  });
  const node = element("li", {}, element("label", {}, box, sample, dot, element("span", { className: "name" }, label)));
  listeners.push(() => {
    const look = {
      ...(isOneChosen() ? runLook(state.chosen[0]) : { colour: "--text", shape: "circle" }),
      ...labelLook(label),
    };
    sample.style.color = `var(${look.colour})`;
    sample.firstElementChild.setAttribute("stroke-dasharray", SVG_DASHES[look.dash]);
    paintSwatch(dot, look).classList.toggle("hollow", look.isHollow);
    dot.hidden = label === "train";
    box.checked = !state.hiddenLabels.has(label);
    node.hidden = !state.chosen.some((run) => hasLabel(run, label));
  });
  return node;
}

function setUpLegend() {
  byId("legend-lines").append(...labels.map(labelEntry));
  if (data.runs.length === 1) return;
  byId("legend-runs").append(...data.runs.map((run) => runEntry(run)));
  if (data.groups.length) {
    byId("legend-settings").append(...data.groups.flatMap(groupEntries), ...ungrouped.map((run) => runEntry(run)));
  }
  listeners.push(() => {
    byId("legend-runs").hidden = state.bySetting;
    for (const node of all(".unless-by-setting")) node.hidden = state.bySetting && !ungrouped.length && !state.finding;
    for (const node of all(".if-by-setting")) node.hidden = !state.bySetting;
  });
}
