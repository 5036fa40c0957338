// Ways to move about the timeline: keys, a step or position that is typed, and the page's address.

const LINKED = { ranks: "#rank-filter", group: "#group-filter", op: "#op-filter" };

function connectKeys(timeline) {
  const pan = (share) => timeline.show(timeline.range.map((end) => end + share * (timeline.range[1] - timeline.range[0])));
  const actions = {
    ArrowLeft: () => pan(-0.2),
    ArrowRight: () => pan(0.2),
    "+": () => timeline.zoom(0.5),
    "=": () => timeline.zoom(0.5),
    "-": () => timeline.zoom(2),
    0: () => timeline.show(timeline.home),
    Escape: () => timeline.select(null),
  };
  addEventListener("keydown", (event) => {
    const isTyping = event.target.matches("input, select") && event.key !== "Escape";
    if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

// "12" or "step 12" is a step, if the job has steps. "#512" is a position, in the chosen group.
async function goTo(timeline, text) {
  const [, isPosition, digits] = /^(#)?\D*?(\d[\d,]*)$/.exec(text.trim()) ?? [];
  if (!digits) return text.trim() && _("Type a step, as 12, or a position, as #512.");
  const number = +digits.replaceAll(",", "");
  if (!isPosition && timeline.lanes.some((lane) => lane.timeline.steps.length)) return goToStep(timeline, number);
  const group = timeline.filters.group === "" ? DATA.mainGroup : +timeline.filters.group;
  const bars = timeline.callBars().filter(({ call }) => call.seq === number && !call.isMessage && !call.rejected);
  const bar = bars.find(({ call }) => call.group === group) ?? bars[0];
  if (!bar) return _("This page holds no call #{number}; pytracer export gives all.", { number });
  await timeline.showCall(bar);
  return "";
}

async function goToStep(timeline, number) {
  const name = _("step {step}", { step: number });
  for (const { timeline: own } of timeline.lanes) {
    const step = own.steps.find((step) => step.name === name);
    if (!step) continue;
    await timeline.show(padded(step.from, step.to < Infinity ? step.to : lastActivity(own), 0.1, step.to < Infinity ? 0.1 : 0.9));
    return "";
  }
  return _("This page holds no calls of step {step}; pytracer export gives all.", { step: number });
}

function saveLink({ range, selected }) {
  const link = new URLSearchParams({ t: range.map((end) => end.toFixed(6)).join("_") });
  for (const [name, selector] of Object.entries(LINKED)) if (find(selector).value) link.set(name, find(selector).value);
  if (selected?.call) link.set("call", `${selected.call.rank}_${selected.call.began}`);
  // Browsers limit how often the address may change.
  clearTimeout(saveLink.pending);
  saveLink.pending = setTimeout(() => location.protocol !== "about:" && history.replaceState(null, "", `#${link}`), 150);
}

async function restoreLink(timeline) {
  const link = new URLSearchParams(location.hash.slice(1));
  const range = (link.get("t") ?? "").split("_").map(Number);
  for (const [name, selector] of Object.entries(LINKED)) {
    find(selector).value = link.get(name) ?? "";
    if (find(selector).selectedIndex < 0) find(selector).value = "";
  }
  timeline.range = range.every(Number.isFinite) && range[1] > range[0] ? range : timeline.home;
  await timeline.filter();
  const bar = timeline.callBars().find(({ call }) => `${call.rank}_${call.began}` === link.get("call"));
  if (bar || timeline.selected) await timeline.select(bar ?? null);
}
