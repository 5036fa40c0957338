// A lane per rank, or per set of like ranks.

const ROW_HEIGHT = 20;
const LEAST_LANE_HEIGHT = 60;
const UNFOLDED_AT_ONCE = 16;
const MOST_FILTERED = 64;
const CALLS_BEFORE_FAULT = 6;
const LEGEND = {
  fault: "the fault",
  waiting: "never finished",
  failed: "failed",
  call: "collective",
  message: "send or receive",
  device: "on the device",
  span: "span",
  frame: "your code",
  step: "step, phase or stall",
};

class Timeline {
  constructor() {
    this.chart = new Chart(find("#timeline .plot"), {
      axis: { ticksuffix: " s" },
      onClick: (box) => (box.merged > 1 ? this.zoom(0.2, this.pointer) : this.select(box.bar)),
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
    await this.show(this.home);
  }

  connect() {
    find("#show-fault").textContent = DATA.kind === "healthy" ? "Last calls" : "Fault";
    find("#show-fault").onclick = () => this.show(this.home);
    find("#show-all").onclick = () => this.show(this.whole);
    find("#zoom-in").onclick = () => this.zoom(0.5);
    find("#zoom-out").onclick = () => this.zoom(2);
    DATA.groups.forEach((name, index) => find("#group-filter").add(new Option(name, index)));
    DATA.usedOps.forEach((op) => find("#op-filter").add(new Option(DATA.names.op[op], op)));
    find("#group-filter").onchange = ({ target }) => this.filter({ group: target.value });
    find("#op-filter").onchange = ({ target }) => this.filter({ op: target.value });
    find("#rank-filter").oninput = ({ target }) => {
      const ranks = parseRanks(target.value);
      target.setAttribute("aria-invalid", ranks === null);
      if (ranks) this.filter({ ranks: /\d/.test(target.value) ? ranks : null });
    };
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

  async filter(change) {
    Object.assign(this.filters, change);
    await this.arrange();
    await this.draw();
  }

  unfold(lane, shown) {
    this.unfolded.set(lane, shown);
    return this.filter({});
  }

  select(bar) {
    this.selected = bar;
    return this.draw();
  }

  async arrange() {
    const turn = ++this.arrangements;
    const { group, op } = this.filters;
    const keeps = (call) => (group === "" || call.group === +group) && (op === "" || call.op === +op);
    const wanted = this.filters.ranks ? this.filteredLanes() : DATA.lanes.flatMap((lane) => this.lanesOf(lane));
    const lanes = await Promise.all(
      wanted.map(async (lane) => {
        const timeline = await loadRank(lane.ranks[0]);
        return { ...lane, timeline, rows: laneRows(timeline, lane.role, keeps) };
      }),
    );
    if (turn === this.arrangements) this.lanes = lanes;
  }

  filteredLanes() {
    const apart = (lane) => lane.ranks.filter(this.filters.ranks).map((rank) => oneRank(lane, rank));
    const lanes = DATA.lanes.flatMap(apart).sort((a, b) => a.ranks[0] - b.ranks[0]);
    this.matching = lanes.length;
    return lanes.slice(0, MOST_FILTERED);
  }

  lanesOf(lane) {
    const shown = this.unfolded.get(lane) ?? 0;
    const lanes = lane.ranks.slice(0, shown).map((rank) => ({ ...oneRank(lane, rank), member: true }));
    if (shown) lanes[0].action = ["fold", () => this.unfold(lane, 0)];
    const rest = lane.ranks.slice(shown);
    if (rest.length) {
      const more = rest.length > UNFOLDED_AT_ONCE ? `${UNFOLDED_AT_ONCE} of ${count(rest.length)}` : rest.length;
      const action = lane.ranks.length > 1 && [`unfold ${more}`, () => this.unfold(lane, shown + UNFOLDED_AT_ONCE)];
      lanes.push({ ...lane, ranks: rest, action, who: shown ? plural(rest.length, "more rank") : lane.who });
    }
    return lanes;
  }

  draw() {
    const [boxes, shapes, labels] = [[], [], []];
    const thinnest = ((this.range[1] - this.range[0]) / this.chart.width) * Math.max(3, this.lanes.length / 2);
    const call = this.selected?.call;
    const wanted = call && identity(call);
    const isLit = (bar) => (call ? bar.call?.seq === call.seq && identity(bar.call) === wanted : bar === this.selected);
    let top = 0;
    for (const lane of this.lanes) {
      const rows = lane.rows.map((row) => visibleBoxes(row, this.range, thinnest, isLit)).filter((row) => row.length);
      const height = Math.max(rows.length * ROW_HEIGHT + 10, LEAST_LANE_HEIGHT);
      rows.forEach((row, depth) => {
        const position = { top: top + 5 + depth * ROW_HEIGHT, height: ROW_HEIGHT - 1 };
        boxes.push(...row.map((box) => ({ ...box, ...position, dimmed: call && !box.lit && box.bar.call })));
      });
      shapes.push(...band(top, height, lane.role && "blamed-lane"));
      labels.push(this.label(lane, top, height));
      top += height;
    }
    find("#timeline .labels").replaceChildren(...labels);
    find("#timeline > .note").textContent = this.omissions(boxes);
    showLegend(new Set(boxes.map((box) => box.style)));
    if (this.selected) showDetails(this.selected, this.lanes, () => this.select(null));
    else find("#details").hidden = true;
    return this.chart.draw(boxes, this.range, Math.max(top, LEAST_LANE_HEIGHT), { shapes });
  }

  label(lane, top, height) {
    const [rank] = lane.ranks;
    const source = lane.ranks.length > 1 ? ` rank ${rank} is drawn` : ` ${DATA.ranks[rank].host}`;
    const lines = [[lane.state], [lane.action && button(...lane.action), source]];
    const label = rowLabel(this.chart, lane, top, height, ...lines.map((parts) => element("div", "state", ...parts)));
    label.classList.toggle("member", Boolean(lane.member));
    return label;
  }

  omissions(boxes) {
    const ranks = Object.values(DATA.ranks);
    const cut = ranks.filter((rank) => rank.kept < rank.calls);
    const drawnCut = this.lanes.map((lane) => lane.ranks[0]).filter((rank) => cut.includes(DATA.ranks[rank]));
    const kept = (rank) => `rank ${rank} has ${count(DATA.ranks[rank].kept)} of ${count(DATA.ranks[rank].calls)}`;
    const notes = [
      this.filters.ranks && `The filter matches ${plural(this.matching, "rank")}, and ${this.lanes.length} are drawn.`,
      this.lanes.some((lane) => lane.ranks.length > 1) &&
        (DATA.foldedLoosely
          ? "Ranks in a like state share a lane, though their earlier calls differ."
          : "Ranks that made the same calls and ended alike share a lane."),
      boxes.some((box) => box.merged > 1) && "Bars too thin to tell apart are merged until you zoom in.",
      cut.length &&
        `For ${plural(cut.length, "rank")}, this page holds only the timed calls nearest the fault or the end` +
          `${drawnCut.length ? ` (${drawnCut.slice(0, 3).map(kept).join(", ")})` : ""}; pytracer export gives all.`,
    ];
    return notes.filter(Boolean).join(" ");
  }
}

const oneRank = (lane, rank) => ({ ...lane, ranks: [rank], who: `rank ${rank}` });

function padded(from, to, before, after) {
  const width = Math.max(to - from, 1e-4);
  return [from - before * width, from + (1 + after) * width];
}

// A few calls before the fault, and room after it for what never finished.
function openingRange(lanes) {
  const healthy = DATA.kind === "healthy";
  const [starts, faults] = [[], []];
  for (const { timeline, role } of lanes) {
    const { calls, ending } = timeline;
    let index = calls.findIndex(isAtFault);
    if (index < 0 && !healthy) index = calls.findIndex(isTroubled);
    if (role === "culprit" && DATA.kind === "rank_died" && ending) faults.push(ending.from);
    const stuckPhase = timeline.phases.find((phase) => phase.to === Infinity);
    if (stuckPhase && index < 0 && !healthy) faults.push(stuckPhase.from);
    if (!calls.length || (index < 0 && !role && DATA.fault)) continue;
    faults.push(index < 0 ? lastActivity({ calls, phases: [], steps: [] }) : calls[index].from);
    const before = healthy ? 4 * CALLS_BEFORE_FAULT : CALLS_BEFORE_FAULT;
    starts.push(calls[Math.max((index < 0 ? calls.length : index) - before, 0)].from);
  }
  if (!starts.length) return null;
  return padded(Math.min(...starts), Math.max(...faults), 0.03, healthy ? 0.03 : 0.9);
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
