// Starts the page. The files before this one are parts of the same script.

const isDark = () => document.documentElement.dataset.theme === "dark";
byId("theme").addEventListener("click", () => setTheme(!isDark()));
addEventListener("theme", () => change());
listeners.push(() => byId("theme").setAttribute("aria-pressed", isDark()));

if (data.keys.length) {
  setUpCurves();
  setUpLegend();
}
setUpInside();
change();
document.body.classList.add("ready");
