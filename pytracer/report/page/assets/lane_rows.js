// Lays one rank out like a flame chart: rows of bars, each row in order of time.

const MOST_NESTED = 4;
const MOST_FRAME_ROWS = 3;
const LEAST_LATENESS = 0.001;

// `paths` holds the frames to draw for each stack; `peers` are the timelines that show who was late.
function laneRows(timeline, role, { keeps, peers, paths }) {
  const calls = timeline.calls.filter(keeps);
  const blamed = role === "culprit" || role === "suspect";
  const stretch = (style) => (source) => stretchBar(timeline, source, style);
  const phaseBar = (phase) => stretchBar(timeline, phase, phase.to === Infinity ? "waiting" : "step");
  const outline = [...timeline.phases.map(phaseBar), ...timeline.steps.map(stretch("step"))];
  const late = role === "straggler" ? lateBars(timeline.calls, keeps, peers) : [];
  const fate = fateBars(timeline, role === "culprit");
  // A stall inside a call has that call's frames.
  const isInCall = (bar) => timeline.calls.some((call) => call.from <= bar.from && call.to > bar.from && isTroubled(call));
  const framed = [...calls, ...fate.filter((bar) => bar.stack && !isInCall(bar))].sort((a, b) => a.from - b.from);
  return [
    ...nested(outline),
    ...(timeline.spans.length ? nested(timeline.spans.map(stretch("span"))) : frameRows(framed, paths)),
    ...nested([...calls.map((call) => callBar(timeline, call, blamed)), ...late, ...fate]),
    ...nested(calls.filter((call) => call.device).map(deviceBar)),
  ];
}

// Each bar goes in the first row where it fits. The last row takes whatever is left.
function nested(bars) {
  const rows = [];
  for (const bar of bars.sort((a, b) => a.from - b.from || Boolean(b.call) - Boolean(a.call) || b.to - a.to)) {
    const free = rows.find((row) => row.at(-1).to <= bar.from);
    if (free || rows.length === MOST_NESTED) (free ?? rows.at(-1)).push(bar);
    else rows.push([bar]);
  }
  return rows;
}

function stretchBar(timeline, { name, from, to, stack = 0 }, style) {
  const lasted = () =>
    to === Infinity ? _("until the evidence ends, {time} later", { time: duration(Math.max(timeline.until - from, 0)) }) : duration(to - from);
  const describe = () => [name, `rank ${timeline.rank}, ${lasted()}`, ownPlaces(stack)];
  const briefer = () => (style === "step" ? (name.match(/\d+/) ?? []) : []);
  return { from, to, style, stack, text: () => name, briefer, describe };
}

function callBar(timeline, call, blamed) {
  const usual = { unfinished: "waiting", failed: "failed" }[call.status] ?? (call.isMessage ? "message" : "call");
  const marked = blamed && call.atFault && DATA.kind !== "rank_died";
  const outcome = () => callOutcome(call, timeline.until);
  const group = () => DATA.briefGroups[call.group] && DATA.groups[call.group];
  const parts = () => [callTitle(call), group(), callData(call), callOptions(call), isTroubled(call) && outcome()];
  return {
    from: call.from,
    to: call.to,
    style: marked ? "fault" : usual,
    call,
    mustRead: call.atFault,
    text: () => parts().filter(Boolean).join(" · "),
    briefer: () => briefWordings(call, DATA.briefGroups[call.group]),
    describe: () => [
      _("{call} of {group}", { call: callTitle(call), group: DATA.groups[call.group] ?? _("no known group") }),
      [`rank ${call.rank}`, call.step && _("step {step}", call), outcome()].filter(Boolean).join(_(", ")),
      [callData(call), callOptions(call)].filter(Boolean).join(", "),
      ownPlaces(call.stack),
    ],
  };
}

// Each group has its own numbers, so a bare one means the default group's.
function briefWordings(call, group) {
  const title = group && !call.isMessage ? `${callTitle(call)} · ${group}` : callTitle(call);
  const briefest = group || call.isMessage || !call.seq ? call.name : `#${call.seq}`;
  return [[title, callData(call)].filter(Boolean).join(" · "), title, briefest];
}

function deviceBar(call) {
  const { from, to } = call.device;
  const lasted = to === Infinity ? _("unfinished") : duration(to - from);
  const text = () => _("on the device: {time}", { time: lasted });
  return { from, to, style: "device", call, text, describe: () => [callTitle(call), text()] };
}

// The time that an ordinary rank spent waiting for a straggler to enter the same call.
function lateBars(calls, keeps, peers) {
  const others = new Map(peers.flatMap((peer) => peer.calls).map((call) => [identity(call), call]));
  return calls.flatMap((call, index) => {
    const other = others.get(identity(call));
    const from = Math.max(other?.from ?? Infinity, calls[index - 1]?.to ?? 0);
    if (!keeps(call) || call.from - from < LEAST_LATENESS || other.to < call.from) return [];
    const text = () => _("late by {time}", { time: duration(call.from - from) });
    const describe = () => [text(), _("rank {rank} was already in {call}", { rank: other.rank, call: callTitle(call) }), ownPlaces(call.stack)];
    return [{ from, to: call.from, style: "fault", stack: call.stack, text, briefer: () => [_("late")], describe }];
  });
}

function lastActivity({ calls, phases, steps }) {
  const latest = (time, { from, to }) => Math.max(time, from, to === Infinity ? 0 : to);
  return [calls, phases, steps].reduce((time, list) => list.reduce(latest, time), 0);
}

// Stalls and the end of the process. A culprit's silence is drawn even if nobody looked at it.
function fateBars(timeline, isCulprit) {
  const { ending, calls } = timeline;
  const died = isCulprit && DATA.kind === "rank_died";
  const absent = isCulprit && !died && DATA.kind !== "mismatch" && !calls.some(isTroubled);
  const stalls = [...timeline.stalls];
  if (absent && stalls.at(-1)?.to !== Infinity) {
    stalls.push({ name: _("no further call"), from: lastActivity(timeline), to: Infinity });
  }
  const bars = stalls.map((stall) => {
    const last = stall.to === Infinity;
    const to = last && ending ? Math.max(ending.from, stall.from) : stall.to;
    return { ...stretchBar(timeline, { ...stall, to }, absent && last ? "fault" : "stall"), mustRead: absent && last };
  });
  if (ending) {
    const bar = stretchBar(timeline, ending, died ? "fault" : "panel");
    bars.push({ ...bar, mustRead: died, briefer: () => (died ? [] : [_("ended")]), describe: () => describeEnding(timeline) });
  }
  return bars;
}

const describeEnding = ({ rank, ending }) => [`rank ${rank} ${ending.name}`, _("at {time} s", { time: ending.from.toFixed(3) }), ownPlaces(ending.stack)];

// The user's frames above each call. Neighbouring calls from one frame share its bar.
function frameRows(calls, paths) {
  const rows = Array.from({ length: MOST_FRAME_ROWS }, () => []);
  let previous = { path: [] };
  for (const call of calls) {
    const path = paths.get(call.stack) ?? [];
    let continues = (call.step ?? previous.step) === previous.step; // a stall has no step
    path.forEach((frame, depth) => {
      const last = rows[depth].at(-1);
      continues &&= previous.path[depth] === frame;
      if (continues) return void (last.to = Math.max(last.to, call.to));
      if (last) last.to = Math.min(last.to, call.from);
      const [file, , name] = DATA.frames[frame];
      const words = { text: () => place(frame), briefer: () => [name], describe: () => [place(frame), file] };
      rows[depth].push({ from: call.from, to: call.to, style: "frame", stack: call.stack, ...words });
    });
    previous = { path, step: call.step };
  }
  return rows.filter((row) => row.length);
}

// Deep stacks lose the outer frames that all share, and then those in the middle.
function shownFrames(timelines) {
  const used = new Set(timelines.flatMap(({ calls, stalls }) => [...calls, ...stalls].map(({ stack }) => stack)));
  const stackIds = [...used].filter((id) => DATA.stacks[id].own.length);
  const paths = stackIds.map((id) => DATA.stacks[id].own);
  const deepest = paths.reduce((most, path) => Math.max(most, path.length), 0);
  const isShared = (depth) => paths.every((path) => path.length > depth + 1 && path[depth] === paths[0][depth]);
  let skipped = 0;
  while (deepest - skipped > MOST_FRAME_ROWS && isShared(skipped)) skipped += 1;
  const shown = (path) => [...path.slice(skipped, -1).slice(0, MOST_FRAME_ROWS - 1), path.at(-1)];
  return new Map(stackIds.map((id, index) => [id, shown(paths[index])]));
}

// The boxes of one row within `range`. Bars too thin to tell apart become one box.
function visibleBoxes(row, [left, right], thinnest, isLit) {
  const boxes = [];
  for (const bar of row) {
    if (bar.from > right) break;
    if (bar.to < left) continue;
    const [from, to] = [Math.max(bar.from, left), Math.min(bar.to, right)];
    const lit = isLit(bar);
    const thin = to - from < thinnest && !lit && !bar.mustRead;
    const last = boxes.at(-1);
    if (thin && last?.thin && last.style === bar.style && from - last.to < thinnest) {
      Object.assign(last, { to: Math.max(last.to, to), merged: last.merged + 1 });
    } else {
      boxes.push({ from, to, thin, lit, bar, style: bar.style, merged: 1 });
    }
  }
  for (const box of boxes) {
    const many = box.bar.call ? _n("{count} call", "{count} calls", box.merged) : _n("{count} bar", "{count} bars", box.merged);
    box.lines = [box.merged > 1 ? many : box.thin ? "" : box.bar.text()];
    if (box.merged === 1 && !box.thin) box.briefer = box.bar.briefer?.();
    box.describe = box.merged > 1 ? () => [many, _("Click to zoom in.")] : box.bar.describe;
  }
  return boxes;
}
