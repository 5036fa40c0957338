// The panel under the timeline: what was clicked, on several ranks, and the stack that it came from.

function showDetails(bar, timelines, others, onClose) {
  const [title, ...lines] = bar.describe();
  const parts = bar.call ? callDetails(bar.call, timelines, others) : [element("div", "", lines[0]), stackList(bar.stack)];
  find("#details").replaceChildren(button(_("Close"), onClose), element("h3", "", title), ...parts);
  find("#details").hidden = false;
}

// The panel sticks to the foot of the window, where it may hide what was clicked.
function uncover(clickedY) {
  const covered = clickedY + 2 * ROW_HEIGHT - find("#details").getBoundingClientRect().top;
  if (covered > 0) scrollBy(0, covered);
}

function callDetails(clicked, timelines, others) {
  const wanted = identity(clicked);
  const found = timelines.flatMap((timeline) => {
    const call = timeline.calls.find((other) => other.seq === clicked.seq && identity(other) === wanted);
    return call ? [{ call, timeline }] : [];
  });
  const absent = timelines.filter((timeline) => !found.some((part) => part.timeline === timeline));
  const lacking = absent.map(({ rank }) => rank).sort((a, b) => a - b);
  const first = Math.min(...found.map(({ call }) => call.from));
  const cells = ({ call, timeline }) => [
    String(call.rank),
    DATA.ranks[call.rank].host,
    call.name,
    callData(call),
    call.dtype ? count(Math.max(call.count_in, call.count_out, 0) * DATA.dtypeBytes[call.dtype]) : "",
    callOptions(call),
    call.from > first ? _("{time} later", { time: duration(call.from - first) }) : _("first"),
    callOutcome(call, timeline.until),
    DATA.stacks[call.stack].own.slice(-1).map(place).join(""),
  ];
  const heads = ["rank", _("host"), _("op"), _("data"), _("bytes"), _("options"), _("entered"), _("outcome"), _("from")];
  const row = (tag, texts) => element("tr", "", ...texts.map((text) => element(tag, "", text)));
  return [
    element("div", "wide", element("table", "", row("th", heads), ...found.map((part) => row("td", cells(part))))),
    others ? element("p", "note", _n("Not compared: {count} other rank. Filter by rank to choose.", "Not compared: {count} other ranks. Filter by rank to choose.", others)) : "",
    lacking.length ? element("p", "note", _("This page has no such call of {ranks}.", { ranks: nameRanks(lacking) })) : "",
    ...clicked.notes.map((note) => element("div", "stack", note)),
    ...stacksSideBySide(found.length ? found.map(({ call }) => call) : [clicked]),
  ];
}

function stacksSideBySide(calls) {
  const ids = [...new Set(calls.map((call) => call.stack))].filter(Boolean);
  if (!ids.length) return [];
  // Nodes may keep the same code in different folders.
  const stacks = ids.map((id) => DATA.stacks[id].all.map(place));
  const deepest = Math.max(...stacks.map((stack) => stack.length));
  const parting = [...Array(deepest).keys()].find((depth) => stacks.some((stack) => stack[depth] !== stacks[0][depth]));
  const column = (id) => {
    const ranks = calls.filter((call) => call.stack === id).map((call) => call.rank);
    return element("div", "", element("b", "", nameRanks(ranks.sort((a, b) => a - b))), stackList(id, parting));
  };
  const note = parting === undefined ? _("The stack, outermost frame first:") : _("The stacks part at the marked frame:");
  return [element("p", "note", note), element("div", "stacks", ...ids.map(column))];
}

// A stack that is compared starts just above the parting, which would else be out of sight.
function stackList(stackId, parting) {
  const { all, own } = DATA.stacks[stackId];
  const item = (id, depth) => {
    const [file, line, name] = DATA.frames[id];
    const className = `${own.includes(id) ? "own" : ""} ${depth === parting ? "parting" : ""}`;
    return Object.assign(element("li", className, parting === undefined ? `${file}:${line} in ${name}` : place(id)), { title: file });
  };
  const shared = parting > 3 ? parting - 2 : 0;
  const above = shared && element("li", "", _("{count} frames in common", { count: shared }));
  return element("ul", "stack", above, ...all.map(item).slice(shared));
}
