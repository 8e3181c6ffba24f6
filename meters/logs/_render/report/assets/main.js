// Starts the page. The files before this one are parts of the same script.

const isDark = () => document.documentElement.dataset.theme === "dark";
byId("theme").addEventListener("click", () => setTheme(!isDark()));
byId("theme").setAttribute("aria-pressed", isDark());
addEventListener("theme", () => {
  byId("theme").setAttribute("aria-pressed", isDark());
  redrawAll();
});

if (data.keys.length) {
  setUpCurves();
  setUpLegend();
}
setUpInside();
change();
document.body.classList.add("ready");
