// The section of curves: its controls, finding keys, and the way from a finding to its place.

const MORE_AT_A_TIME = 24;
const SMOOTHINGS = [0, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16];
const NOISY_POINTS = 200; // Smoothing starts switched on if a curve has more points than this.
const panels = new Map();

function panelOf(key) {
  if (!panels.has(key)) panels.set(key, new Panel(key));
  return panels.get(key);
}

const topics = data.topics.map((title) => {
  const topic = { keys: data.keys.filter((key) => key.topic === title), extra: 0 };
  topic.grid = element("div", { className: "grid" });
  topic.more = element("button", { type: "button", className: "more" });
  topic.names = element("span", { className: "names" });
  topic.footer = element("p", { className: "unopened" }, topic.more, topic.names);
  topic.more.addEventListener("click", () => {
    const count = topic.grid.children.length;
    topic.extra += MORE_AT_A_TIME;
    showPanels();
    topic.grid.children[count].focus({ preventScroll: true });
  });
  topic.node = element("div", { className: "topic" }, element("h3", {}, title), topic.grid, topic.footer);
  return topic;
});

function keyButton(key) {
  const button = element("button", { type: "button", className: "link" }, key.name);
  button.addEventListener("click", () => goTo(key));
  return button;
}

function showPanels() {
  const words = byId("find-key")
    .value.toLowerCase()
    .split(",")
    .map((word) => word.trim())
    .filter(Boolean);
  const matches = (key) => !words.length || words.some((word) => key.name.toLowerCase().includes(word));
  const isLogged = (key) => key.curves.some(({ run }) => run.isChosen);
  for (const topic of topics) {
    const found = topic.keys.filter((key) => matches(key) && isLogged(key));
    const first = found.filter((key, i) => key.isOpen || (words.length && i < MORE_AT_A_TIME));
    const rest = found.filter((key) => !first.includes(key));
    const opened = new Set([...first, ...rest.splice(0, topic.extra)]);
    const shown = found.filter((key) => opened.has(key)).map(panelOf);
    setChildren(
      topic.grid,
      shown.map((each) => each.node),
    );
    for (const panel of shown) panel.layOut();
    topic.node.hidden = !found.length;
    topic.footer.hidden = !rest.length;
    const next = rest.slice(0, MORE_AT_A_TIME);
    topic.more.textContent =
      rest.length > next.length
        ? `Plot ${next.length} more of ${rest.length.toLocaleString("en")}`
        : `Plot ${rest.length} more`;
    topic.names.replaceChildren(...next.map(keyButton));
  }
  byId("no-key").hidden = topics.some((topic) => !topic.node.hidden);
  byId("no-key").textContent = state.chosen.length ? "No key of the chosen runs matches." : "No run is chosen.";
}

function goTo(key) {
  key.isOpen = true;
  showPanels();
  if (!panelOf(key).node.isConnected) {
    byId("find-key").value = "";
    showPanels();
  }
  panelOf(key).node.scrollIntoView({ block: "center" });
  panelOf(key).node.focus({ preventScroll: true });
}

function pointOut(finding, origin) {
  state.unticked.delete(finding.run);
  const filter = finding.run.matches ? state.filter : "";
  change({ finding, filter, zoom: null, hiddenLabels: new Set() });
  const key = data.keys[finding.key];
  const back = element("button", { type: "button", className: "link" }, "Back to the findings");
  const clear = element("button", { type: "button", className: "link" }, "Clear");
  back.addEventListener("click", () => {
    change({ finding: null });
    origin.scrollIntoView({ block: "center" });
    origin.focus();
  });
  clear.addEventListener("click", () => {
    change({ finding: null });
    panelOf(key).node.focus();
  });
  const { message } = panelOf(key);
  message.replaceChildren(
    element("b", {}, finding.run.name),
    " ",
    statusBadge(finding.run.status),
    ` ${finding.message} `,
    back,
    clear,
  );
  message.hidden = false;
  goTo(key);
}

/** It leaves the box alone that the reader is typing in, unless it is told to write `always`. */
function showZoom({ always = false } = {}) {
  const isZoomed = [...panels.values()].some((panel) => [...panel.plots.values()].some((each) => each.yZoom));
  byId("reset-zoom").disabled = !state.zoom && !isZoomed;
  [byId("from"), byId("to")].forEach((input, end) => {
    const value = state.zoom?.[end] ?? null;
    if (always || input !== document.activeElement || !state.zoom)
      input.value = value === null ? "" : Number(value.toPrecision(7));
  });
}

function setUpCurves() {
  byId("topics").append(...topics.map((topic) => topic.node));
  const on = (id, event, handle) => byId(id)?.addEventListener(event, ({ target }) => handle(target));
  on("find-key", "input", () => {
    for (const topic of topics) topic.extra = 0;
    showPanels();
  });
  on("unit", "change", (select) => change({ unit: select.value, zoom: null }));
  on("smoothing", "input", () => change(smoothingChosen()));
  on("log-scale", "change", (box) => panels.forEach((panel) => panel.setLog(box.checked)));
  on("outliers", "change", (box) => change({ showsOutliers: box.checked }));
  on("by-setting", "change", (box) => change({ bySetting: box.checked }));
  on("reset-zoom", "click", () => {
    byId("to").focus(); // The button is about to be disabled.
    change({ zoom: null });
  });
  for (const id of ["from", "to"]) {
    on(id, "change", () => {
      const ends = [byId("from"), byId("to")].map((input) => (input.value === "" ? null : input.valueAsNumber));
      if (!ends.includes(null)) ends.sort((a, b) => a - b);
      if (ends[0] === ends[1]) ends[1] = null;
      change({ zoom: ends.every((end) => end === null) ? null : ends });
      showZoom({ always: true });
    });
  }
  for (const button of all("[data-finding]")) {
    button.addEventListener("click", () => pointOut(runOf(button).findings[button.dataset.finding], button));
  }
  addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !state.finding) return;
    document.activeElement.closest(".panel")?.focus(); // Its buttons are about to go.
    change({ finding: null });
  });

  const isNoisy = ({ source, series }) =>
    source.label === "train" && (series.means || data.shapes[series.logged.y][1] > NOISY_POINTS);
  byId("smoothing").value = data.keys.some((key) => key.curves.some(isNoisy)) ? SMOOTHINGS.indexOf(0.02) : 0;
  Object.assign(state, smoothingChosen());
  listeners.push(() => {
    for (const panel of panels.values()) {
      panel.resetHeights();
      panel.message.hidden = panel.key.index !== state.finding?.key;
    }
    showPanels();
    showZoom();
    byId("if-smoothed").hidden = !state.smoothing;
  });
}

function smoothingChosen() {
  const smoothing = SMOOTHINGS[byId("smoothing").value];
  byId("smoothing-text").textContent = smoothing ? `${smoothing * 100}% of a run` : "off";
  byId("smoothing").setAttribute("aria-valuetext", byId("smoothing-text").textContent);
  return { smoothing };
}
