// Unpacks what rank_data.py packs. Times become seconds; what never ended ends at Infinity.

const unpackedRanks = new Map();

function loadRank(rank) {
  if (!unpackedRanks.has(rank)) unpackedRanks.set(rank, unpackRank(rank));
  return unpackedRanks.get(rank);
}

async function unpackRank(rank) {
  const bytes = Uint8Array.from(atob(DATA.ranks[rank].packed), (letter) => letter.charCodeAt(0));
  const packed = await inflated(bytes).json();
  const seconds = (micros) => (micros === null ? Infinity : micros / 1e6);
  const stretches = (rows) =>
    rows.map(([name, from, to, stack]) => ({ name, from: seconds(from), to: seconds(to), stack }));
  const [fate, endedAt] = packed.ending ?? [];
  return {
    rank,
    calls: unpackCalls(rank, packed),
    phases: stretches(packed.phases),
    steps: stretches(packed.steps),
    spans: stretches(packed.spans),
    stalls: stretches(packed.stalls),
    ending: endedAt == null ? null : stretches([[fate, endedAt, null, packed.endingStack]])[0],
    until: (packed.until ?? 0) / 1e6,
  };
}

function unpackCalls(rank, packed) {
  const calls = Array.from({ length: packed.count }, (_, row) => ({ rank, notes: packed.notes[row] ?? [] }));
  if (packed.fault >= 0) calls[packed.fault].atFault = true;
  for (const [name, deltas] of Object.entries(packed.calls)) {
    let value = 0;
    calls.forEach((call, row) => (call[name] = Array.isArray(deltas) ? (value += deltas[row]) : deltas));
  }
  for (const call of calls) {
    const after = (micros) => (micros < 0 ? Infinity : (call.began + micros) / 1e6);
    call.from = call.began / 1e6;
    call.to = after(call.lasted);
    call.device = call.deviceBegan < 0 ? null : { from: after(call.deviceBegan), to: after(call.deviceEnded) };
    call.name = DATA.names.op[call.op].replace("unknown", _("collective"));
    call.status = DATA.names.status[call.status];
    call.label = packed.labels[call.label];
    call.isMessage = call.name === "send" || call.name === "recv";
  }
  return calls;
}

// Equal for the parts that several ranks have in one collective or message.
function identity(call) {
  if (call.rejected || !call.seq) return `${call.rank} at ${call.began}`;
  if (!call.isMessage) return `${call.group} #${call.seq}`;
  const ends = call.name === "send" ? [call.rank, call.peer] : [call.peer, call.rank];
  return `${call.group} ${ends} ${call.tag} #${call.seq}`;
}

const isTroubled = (call) => !call.rejected && (call.status === "unfinished" || call.status === "failed");

function callTitle(call) {
  if (!call.isMessage) return call.seq ? `${call.name} #${call.seq}` : call.name;
  const peer = call.peer < 0 ? _("any rank") : `rank ${call.peer}`;
  return call.name === "send" ? _("send to {peer}", { peer }) : _("recv from {peer}", { peer });
}

function callData(call) {
  const counts = [...new Set([call.count_in, call.count_out].filter((number) => number > 0))];
  const dtype = call.dtype ? ` x ${DATA.names.dtype[call.dtype]}` : ` ${_("elements")}`;
  return counts.length ? counts.map(count).join(" → ") + dtype : "";
}

function callOptions(call) {
  const options = [
    call.reduce_op && DATA.names.reduceOp[call.reduce_op],
    !call.isMessage && call.peer >= 0 && `root ${call.peer}`,
    call.tag && `tag ${call.tag}`,
    call.label,
  ];
  return options.filter(Boolean).join(", ");
}

function callOutcome(call, until) {
  // A dump does not say when it was taken.
  if (call.status === "unfinished") {
    return until > call.from ? _("unfinished after {time}", { time: duration(until - call.from) }) : _("unfinished");
  }
  if (call.status === "queued") return _("queued; its end is not on record");
  const time = duration(call.to - call.from);
  return call.status === "failed" ? _("failed after {time}", { time }) : _("took {time}", { time });
}
