// A lane per rank, or per set of like ranks.

const ROW_HEIGHT = 20;
const LEAST_LANE_HEIGHT = 60;
const UNFOLDED_AT_ONCE = 16;
const MOST_FILTERED = 64;
const MOST_COMPARED = 16;
const CALLS_BEFORE_FAULT = 6;
const LEGEND = {
  fault: DATA.kind === "healthy" ? _("late") : _("the fault"),
  waiting: _("never finished"),
  failed: _("failed"),
  call: _("collective"),
  message: _("send or receive"),
  device: _("on the device"),
  span: _("span"),
  frame: _("your code"),
  step: _("step or phase"),
  stall: _("stall"),
};

class Timeline {
  constructor() {
    this.chart = new Chart(find("#timeline .plot"), {
      axis: { ticksuffix: " s" },
      onClick: (box, { clientY }) =>
        box.merged > 1 ? this.zoom(0.2, this.pointer) : this.select(box.bar).then(() => uncover(clientY)),
      onPan: (range) => this.show(range),
    });
    this.unfolded = new Map(); // by lane, how many of its ranks are drawn apart
    this.filters = { ranks: null, group: "", op: "" };
    this.selected = null;
    this.arrangements = 0;
  }

  async start() {
    await this.arrange();
    const timelines = this.lanes.map((lane) => lane.timeline);
    this.whole = padded(0, Math.max(...timelines.map((own) => Math.max(own.until, lastActivity(own)))), 0.01, 0.08);
    this.home = openingRange(this.lanes) ?? this.whole;
    this.connect();
    await restoreLink(this);
  }

  connect() {
    find("#show-fault").textContent = DATA.kind === "healthy" ? _("Opening view") : _("Fault");
    find("#show-fault").onclick = () => this.show(this.home);
    find("#show-all").onclick = () => this.show(this.whole);
    find("#zoom-in").onclick = () => this.zoom(0.5);
    find("#zoom-out").onclick = () => this.zoom(2);
    DATA.groups.forEach((name, index) => find("#group-filter").add(new Option(name, index)));
    DATA.usedOps.forEach((op) => find("#op-filter").add(new Option(DATA.names.op[op], op)));
    for (const selector of Object.values(LINKED)) find(selector).oninput = () => this.filter();
    find("#go-to").onchange = async ({ target }) => (find("#timeline .problem").textContent = await goTo(this, target.value));
    addEventListener("hashchange", () => restoreLink(this));
    connectKeys(this);
    const { plot } = this.chart;
    const share = (event) => (event.clientX - plot.getBoundingClientRect().left) / this.chart.width;
    plot.addEventListener("mousemove", (event) => (this.pointer = share(event)));
    const onWheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // the plain wheel scrolls the page
      event.preventDefault();
      this.zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))), share(event));
    };
    plot.addEventListener("wheel", onWheel, { passive: false });
  }

  zoom(factor, share = 0.5) {
    const [left, right] = this.range;
    const width = Math.min(Math.max((right - left) * factor, 2e-5), 4 * (this.whole[1] - this.whole[0]));
    const fixed = left + share * (right - left);
    return this.show([fixed - share * width, fixed + (1 - share) * width]);
  }

  show(range) {
    this.range = range;
    return this.draw();
  }

  async filter() {
    const { keeps, problem } = parseRanks(find("#rank-filter").value);
    find("#rank-filter").setAttribute("aria-invalid", Boolean(problem));
    const [group, op] = [find("#group-filter").value, find("#op-filter").value];
    this.filters = { ranks: problem ? this.filters.ranks : keeps, group, op };
    await this.arrange();
    const none = _("No rank matches. This page has {ranks}.", { ranks: nameRanks(Object.keys(DATA.ranks).map(Number)) });
    find("#timeline .problem").textContent = problem ?? (this.lanes.length ? "" : none);
    await (this.selected ? this.select(this.selected) : this.draw());
  }

  callBars() {
    return this.lanes.flatMap((lane) => lane.rows.flat()).filter((bar) => bar.call && bar.style !== "device");
  }

  showCall(bar) {
    const { calls } = this.lanes.find((lane) => lane.ranks[0] === bar.call.rank).timeline;
    const index = calls.indexOf(bar.call);
    const to = (calls[index + 3] ?? calls.at(-1)).from;
    this.range = padded(calls[Math.max(index - 3, 0)].from, Math.max(to, bar.to < Infinity ? bar.to : 0), 0.05, 0.4);
    return this.select(bar);
  }

  unfold(lane, shown) {
    this.unfolded.set(lane, shown);
    return this.filter();
  }

  async select(bar) {
    const partners = new Set((bar?.call ? partnersIn(bar.call) : []).filter(this.filters.ranks ?? (() => true)));
    const drawn = this.lanes.map((lane) => lane.ranks[0]).filter((rank) => partners.has(rank));
    const ranks = [...new Set([...drawn, ...partners])].slice(0, Math.max(MOST_COMPARED, drawn.length));
    const compared = await Promise.all(ranks.map(loadRank));
    this.selected = bar;
    if (bar) showDetails(bar, compared, partners.size - ranks.length, () => this.select(null));
    else find("#details").hidden = true;
    await this.draw();
  }

  async arrange() {
    const turn = ++this.arrangements;
    const { group, op } = this.filters;
    const keeps = (call) => (group === "" || call.group === +group) && (op === "" || call.op === +op);
    const members = group === "" ? null : new Set(DATA.members[+group]);
    const ranksOf = (lane) => lane.ranks.filter((rank) => members?.has(rank) ?? true);
    const wanted = this.filters.ranks ? this.filteredLanes(ranksOf) : DATA.lanes.flatMap((lane) => this.lanesOf(lane, ranksOf(lane)));
    const timelines = await Promise.all(wanted.map((lane) => loadRank(lane.ranks[0])));
    const stragglers = timelines.filter((_, index) => wanted[index].role === "straggler");
    const peers = await Promise.all([...new Set(stragglers.flatMap(punctualPeers))].map(loadRank));
    if (turn !== this.arrangements) return;
    const paths = shownFrames(timelines);
    this.hidesFrames = [...paths].some(([id, path]) => path.length < DATA.stacks[id].own.length);
    this.lanes = wanted.map((lane, index) => {
      const timeline = timelines[index];
      return { ...lane, who: nameRanks(lane.ranks), timeline, rows: laneRows(timeline, lane.role, { keeps, peers, paths }) };
    });
  }

  filteredLanes(ranksOf) {
    const apart = (lane) => ranksOf(lane).filter(this.filters.ranks).map((rank) => ({ ...lane, ranks: [rank] }));
    const lanes = DATA.lanes.flatMap(apart).sort((a, b) => !a.role - !b.role || a.ranks[0] - b.ranks[0]);
    this.matching = lanes.length;
    return lanes.slice(0, MOST_FILTERED);
  }

  lanesOf(lane, ranks) {
    const shown = this.unfolded.get(lane) ?? 0;
    const lanes = ranks.slice(0, shown).map((rank) => ({ ...lane, ranks: [rank], member: true }));
    if (lanes.length) lanes[0].action = [_("fold"), () => this.unfold(lane, 0)];
    const rest = ranks.slice(shown);
    if (rest.length) {
      const more = Math.min(rest.length, UNFOLDED_AT_ONCE);
      const action = rest.length > 1 && [_("unfold {count}", { count: more }), () => this.unfold(lane, shown + UNFOLDED_AT_ONCE)];
      lanes.push({ ...lane, ranks: rest, action });
    }
    return lanes;
  }

  draw() {
    const [boxes, shapes, annotations, labels] = [[], [], [], []];
    const thinnest = ((this.range[1] - this.range[0]) / this.chart.width) * Math.max(3, this.lanes.length / 2);
    const call = this.selected?.call;
    const wanted = call && identity(call);
    const isLit = (bar) => (call ? bar.call?.seq === call.seq && identity(bar.call) === wanted : bar === this.selected);
    let top = 0;
    for (const lane of this.lanes) {
      const rows = lane.rows.map((row) => visibleBoxes(row, this.range, thinnest, isLit)).filter((row) => row.length);
      let y = top + 5;
      for (const row of rows) {
        boxes.push(...row.map((box) => ({ ...box, top: y, height: ROW_HEIGHT - 1, dimmed: call && !box.lit && box.bar.call })));
        y += ROW_HEIGHT;
        const key = row.find((box) => box.bar.mustRead);
        const words = key && callout(key, this.range, this.chart.width, y);
        if (words) annotations.push(words);
        if (words) y += ROW_HEIGHT;
      }
      const height = Math.max(y + 5 - top, LEAST_LANE_HEIGHT);
      shapes.push(...band(top, height, lane.role && "blamed-lane"));
      labels.push(this.label(lane, top, height));
      top += height;
    }
    const arrows = messageArrows(boxes, this.range);
    if (arrows.length) shapes.push(arrowsShape(arrows, this.chart.width / (this.range[1] - this.range[0])));
    if (this.range !== this.home || location.hash || this.selected || Object.values(this.filters).some(Boolean)) saveLink(this);
    this.chart.axis.nticks = Math.ceil(this.chart.width / 95);
    find("#timeline .labels").replaceChildren(...labels);
    find("#timeline > .note").textContent = this.omissions(boxes);
    showLegend(new Set(boxes.map((box) => box.style)));
    this.chart.axis.tickformat = `.${Math.max(0, 1 - Math.floor(Math.log10(this.range[1] - this.range[0])))}f`;
    return this.chart.draw(boxes, this.range, Math.max(top, LEAST_LANE_HEIGHT), { shapes, annotations });
  }

  label(lane, top, height) {
    const [rank] = lane.ranks;
    const source = lane.ranks.length > 1 ? ` ${_("rank {rank} is drawn", { rank })}` : ` ${DATA.ranks[rank].host}`;
    const lines = [[lane.state], [lane.action && button(...lane.action), source]];
    const label = rowLabel(this.chart, lane, top, height, ...lines.map((parts) => element("div", "state", ...parts)));
    label.title = `${lane.who} ${lane.state}`;
    label.classList.toggle("member", Boolean(lane.member));
    return label;
  }

  omissions(boxes) {
    const isCut = (rank) => DATA.ranks[rank].kept < DATA.ranks[rank].calls;
    const cut = Object.keys(DATA.ranks).filter(isCut);
    const example = this.lanes.map((lane) => lane.ranks[0]).find(isCut) ?? cut[0];
    const kept = (rank) => ({ rank, kept: count(DATA.ranks[rank].kept), calls: count(DATA.ranks[rank].calls) });
    const notes = [
      DATA.origin && _("Time 0 is {time} UTC.", { time: new Date(DATA.origin).toLocaleString("sv", { timeZone: "UTC" }) }),
      this.filters.ranks &&
        _n("The filter matches {count} rank, and {drawn} are drawn.", "The filter matches {count} ranks, and {drawn} are drawn.", this.matching, { drawn: this.lanes.length }),
      this.lanes.some((lane) => lane.ranks.length > 1) &&
        (DATA.foldedLoosely
          ? _("Ranks in a like state share a lane, though their earlier calls differ.")
          : _("Ranks that made the same calls and ended alike share a lane.")),
      DATA.unseen && _("Nothing is on record for {ranks}.", { ranks: DATA.unseen }),
      this.hidesFrames && boxes.some((box) => box.style === "frame") && _("Deep stacks are shortened; a click shows all frames."),
      boxes.some((box) => box.merged > 1) && _("Bars too thin to tell apart are merged until you zoom in."),
      cut.length &&
        _n(
          "For {count} rank, this page holds only the timed calls nearest the fault or the end (rank {rank} has {kept} of {calls}); pytracer export gives all.",
          "For {count} ranks, this page holds only the timed calls nearest the fault or the end (rank {rank} has {kept} of {calls}); pytracer export gives all.",
          cut.length,
          kept(example),
        ),
    ];
    return notes.filter(Boolean).join(" ");
  }
}

// For each group and each channel of a straggler, a rank that it kept waiting there.
function punctualPeers({ calls }) {
  const named = new Set(DATA.lanes.filter((lane) => lane.role).flatMap((lane) => lane.ranks));
  const groups = [...new Set(calls.filter((call) => !call.isMessage).map((call) => call.group))];
  const members = groups.map((group) => DATA.members[group]?.find((rank) => !named.has(rank)));
  const peers = new Set([...members, ...calls.filter((call) => call.isMessage).map((call) => call.peer)]);
  return [...peers].filter((rank) => rank in DATA.ranks).slice(0, MOST_COMPARED);
}

function partnersIn(call) {
  if (call.isMessage) return [call.rank, call.peer].filter((rank) => rank in DATA.ranks);
  return DATA.members[call.group] ?? [call.rank];
}

function padded(from, to, before, after) {
  const width = Math.max(to - from, 1e-4);
  return [from - before * width, from + (1 + after) * width];
}

// A few calls before the fault, and room after it for what never finished.
function openingRange(lanes) {
  const healthy = DATA.kind === "healthy";
  const atFault = lanes.filter(({ timeline, role }) => role || timeline.calls.some((call) => call.atFault));
  const moments = (atFault.length ? atFault : lanes).map((lane) => [lane.timeline, faultTime(lane)]);
  const leadUp = ([{ calls, phases }, moment]) => {
    const before = calls.filter((call) => call.from < moment);
    const wanted = healthy ? 2 * CALLS_BEFORE_FAULT : CALLS_BEFORE_FAULT;
    const setUp = phases.filter((phase) => phase.from <= (before[0]?.from ?? moment)).at(-1);
    return (before.at(-wanted) ?? (before.length < 2 ? setUp : null) ?? before[0])?.from ?? moment;
  };
  const from = Math.min(...moments.map(leadUp));
  const to = Math.max(...moments.map(([, moment]) => moment));
  return to > from ? padded(from, to, 0.03, healthy ? 0.03 : 0.9) : null;
}

function faultTime({ timeline, role, rows }) {
  const { calls, phases, ending } = timeline;
  const delay = DATA.kind === "healthy" && lastRealDelay(rows.flat().filter((bar) => bar.style === "fault"));
  if (delay) return calls.find((call) => call.from === delay.to).to;
  if (role === "culprit" && DATA.kind === "rank_died" && ending) return ending.from;
  const call = calls.find((own) => own.atFault);
  if (call) return call.device?.from ?? call.from;
  return lastActivity({ calls, phases: DATA.kind === "healthy" ? [] : phases, steps: [] });
}

// Neither noise nor a one-off, such as start-up, sets the scale.
function lastRealDelay(delays) {
  const longest = delays.map(({ from, to }) => to - from).sort((a, b) => b - a).slice(0, 4);
  return delays.sort((a, b) => a.from - b.from).findLast(({ from, to }) => to - from >= longest.at(-1) / 2);
}

// Words for a bar that the reader came for, where they do not fit inside it.
function callout(box, [left, right], width, top) {
  const scale = width / (right - left);
  const text = box.bar.text();
  if (fitted(text, (box.to - box.from) * scale - 8) === text) return null;
  const onRight = (right - box.from) * scale > ruler.measureText(text).width * 1.2 + 20 || box.from - left < right - box.to;
  const words = plotText(fitted(text, ((onRight ? right - box.from : box.to - left) * scale) / 1.2 - 20));
  return {
    x: onRight ? box.from : box.to,
    y: top + ROW_HEIGHT / 2,
    xanchor: onRight ? "left" : "right",
    text: onRight ? `<b>▲ ${words}</b>` : `<b>${words} ▲</b>`,
    font: { color: colour(box.style === "fault" ? "bad" : "ink") },
    borderpad: 0,
    showarrow: false,
  };
}

function showLegend(styles) {
  const entry = ([style, text]) => {
    const swatch = element("i");
    swatch.style.background = `var(--${style})`;
    return element("span", "", swatch, text);
  };
  const used = Object.entries(LEGEND).filter(([style]) => styles.has(style));
  find("#timeline .legend").replaceChildren(...used.map(entry));
}
