// The panel under the timeline: what was clicked, on several ranks, and the stack that it came from.

function showDetails(bar, timelines, others, onClose) {
  const [title, ...lines] = bar.describe();
  const stack = (bar.call ?? bar).stack;
  const parts = bar.call ? callDetails(bar.call, timelines, others) : lines.slice(0, 1).map((line) => element("div", "", line));
  find("#details").replaceChildren(button(_("Close"), onClose), element("h3", "", title), ...parts, stackList(stack));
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
    element("table", "", row("th", heads), ...found.map((part) => row("td", cells(part)))),
    others ? element("p", "note", _n("Not compared: {count} other rank. Filter by rank to choose.", "Not compared: {count} other ranks. Filter by rank to choose.", others)) : "",
    lacking.length ? element("p", "note", _("This page has no such call of {ranks}.", { ranks: nameRanks(lacking) })) : "",
    ...clicked.notes.map((note) => element("div", "stack", note)),
    clicked.stack ? element("p", "note", _("The stack on rank {rank}, outermost first:", clicked)) : "",
  ];
}

function stackList(stackId) {
  const { all, own } = DATA.stacks[stackId];
  const item = (id) => {
    const [file, line, name] = DATA.frames[id];
    return element("li", own.includes(id) ? "own" : "", `${file}:${line} in ${name}`);
  };
  return element("ul", "stack", ...all.map(item));
}
