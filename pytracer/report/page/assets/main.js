// Shows the views that the data allows, and says why the others are missing.

const VIEWS = [
  ["timeline", Timeline, DATA.lanes.length, _("no timeline, since it holds no ranks' times")],
  ["steps", StepsView, DATA.steps],
  ["waits", WaitsView, DATA.waits],
  ["rank-map", RankMapView, DATA.rankMap],
  ["flame", FlameView, DATA.flame, DATA.kind !== "healthy" && _("no flame graph, since it holds no stall stacks")],
  ["alignment", AlignmentView, DATA.alignments.length, _("no alignment, since it holds no collectives")],
];

async function main() {
  const root = document.documentElement;
  root.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const missing = VIEWS.filter(([, , data, why]) => !data && why).map(([, , , why]) => why);
  if (missing.length) find("#missing-views").textContent = _("This input gives {gaps}.", { gaps: missing.join(_("; ")) });
  const present = VIEWS.filter(([, , data]) => data);
  if (present.length) await loadPlotly();
  for (const [id] of present) find(`#${id}`).hidden = false;
  const views = {};
  for (const [id, View] of present) await (views[id] = new View(views)).start();
  const redraw = () => Object.values(views).forEach((view) => view.draw());
  find("#theme").onclick = () => {
    root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
    redraw();
  };
  addEventListener("scroll", hideTooltip);
  // Drawing can add a scroll bar, which narrows the page without resizing the window.
  const chart = Object.values(views).find((view) => view.chart)?.chart;
  let width = chart?.plot.layout.width;
  new ResizeObserver(() => {
    if (width !== chart?.width) requestAnimationFrame(redraw);
    width = chart?.width;
  }).observe(document.body);
  document.body.dataset.drawn = Math.round(performance.now());
}

main();
