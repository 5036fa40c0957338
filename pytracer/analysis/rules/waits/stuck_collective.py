"""A call that every member entered alike, and that does not finish."""

from collections.abc import Iterator

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import SECOND, BlockedCall, Job
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, duration, sentences
from pytracer.trace.signatures import differences
from pytracer.trace.vocabulary import NO_PEER, Flag


@rule("waits.stuck_collective")
def stuck_collective(job: Job) -> Findings:
    graph = job.wait_graph
    stuck = [b for b in graph.stalled if b.is_long and b.fully_seen and not b.awaited]
    if not job.sees.process:  # a log does not show what the others called there
        stuck = [b for b in stuck if b.is_message or len(b.waiters) == b.group.size]
    # Messages that are launched together end together, so one late peer holds them all.
    if graph.roots or graph.absent_in_driver or any(s.unreached for s in job.ranks.values()):
        stuck = [b for b in stuck if not (b.is_message and b.waits[0].on_device)]
    if not (stuck := [b for b in stuck if not _is_out_of_date(job, b)]):
        return
    first = min(stuck, key=lambda blocked: min(wait.call.issued_ns for wait in blocked.waits))
    if clash := _clash(first):
        yield Finding(Kind.CONSEQUENCE, "proven", clash).at(first)
        return
    chain, call = graph.behind([first]), say.blocked_in(job, first)
    everyone = first.is_message or len(first.waiters) == first.group.size
    if first.is_message:
        summary = N_("Both sides entered {call} alike, and none finished it.")
    elif _left_without_teardown(job, first):
        summary = N_("{Ranks} did not finish {call}, and some peers left without calling it.")
    elif not everyone:
        summary = N_("All {size} ranks entered {call} alike, and {ranks} did not finish it.")
    elif all(wait.call.device_began_ns > 0 for wait in first.waits):
        summary = N_(
            "All {size} ranks entered {call} alike, and it started on every device and finished on "
            "none."
        )
    else:
        summary = N_("All {size} ranks entered {call} alike, and none finished it.")
    others = say.stuck_elsewhere(
        (rank for b in stuck if b.group is not first.group for rank in b.waiters),
        (rank for blocked in chain for rank in blocked.waiters),
    )
    finding = Finding(
        Kind.STUCK_COLLECTIVE,
        "proven" if first.timed_out and everyone else "likely",
        sentences(_(summary, size=first.group.size, call=call, ranks=first.waiters), others),
        evidence=[*say.chain(job, chain), *_device_progress(first), *_errors(job, first)],
        next_steps=list(_advice(job, first)),
        waits=say.edges(job, chain),
    ).at(first)
    # These hold more than a collective: a graph has its kernels, and a teardown has much to free.
    does_more = first.is_teardown or first.waits[0].call.has(Flag.REPLAY)
    stood_ns = min(wait.waited_ns for wait in first.waits)
    if does_more and job.may_yet_pass(stood_ns):
        taken = _("{Call} has taken {time}.", call=call, time=duration(stood_ns))
        finding = say.too_early(job, finding, taken)
    yield finding


@rule("waits.first_collective")
def first_collective(job: Job) -> Findings:
    """For a log that does not give the world's size. Its set-up needed every rank, though."""
    timeouts, stalled = job.logs("work_timeout"), job.wait_graph.stalled
    calls = {(m.details.seq, m.details.op, m.details.numel_in) for m in timeouts}
    members = {m.details.index for m in timeouts}
    if job.sees.process or len(calls) != 1 or timeouts[0].details.seq != 1 or len(members) < 2:
        return
    is_known = any(b.fully_seen and len(b.waiters) == b.group.size for b in stalled)
    if is_known or job.logs("training") or members != set(range(len(members))) or job.silent_ranks:
        return
    yield Finding(
        Kind.STUCK_COLLECTIVE,
        "likely" if len(members) >= job.trace.world_size else "possible",
        _(
            "All {size} ranks in the log timed out in the very first collective, so no data has "
            "ever passed between them.",
            size=len(members),
        ),
        evidence=say.quotes(timeouts, 2),
        next_steps=[say.transport_first(job), say.trace_next_time(job)],
        is_quoted=True,
        seq=1,
    ).at(job.first_unfinished)


def _is_out_of_date(job: Job, blocked: BlockedCall) -> bool:
    """The others finished it, and wait for nothing. The waiters' traces only stop there."""
    if not (blocked.is_message or len(blocked.waiters) < blocked.group.size):
        return False
    issued_ns = max(member.issued_ns for member in blocked.group.members.values())
    stale = job.lost_from_sight | {
        state.rank
        for state in map(job.ranks.__getitem__, blocked.waiters)
        if state.process.ending is None and 0 < state.until_ns < issued_ns + SECOND
    }
    return all(stale.issuperset(b.waiters) for b in job.wait_graph.stalled)


def _left_without_teardown(job: Job, blocked: BlockedCall) -> bool:
    states = map(job.ranks.__getitem__, blocked.group.members)
    return blocked.is_teardown and not all(state.came_to_destroy for state in states)


def _advice(job: Job, blocked: BlockedCall) -> Iterator[str]:
    states = [job.ranks[rank] for rank in blocked.waiters]
    if blocked.is_teardown and any(state.flags_seen & Flag.CAPTURED for state in states):
        yield _(
            "Free the graphs first (del graph, or graph.reset()): a communicator is destroyed only "
            "once every graph that captured its calls is gone."
        )
        return
    if _left_without_teardown(job, blocked):
        yield _("Call destroy_process_group on every rank.")
        return
    if blocked.waits[0].call.has(Flag.REPLAY):
        yield _(
            "A kernel in the graph may be stuck too. Run without graphs to see which call it is."
        )
    on_device = blocked.waits[0].on_device or job.logs("work_timeout")
    if blocked.seq == 1 and blocked.group.group.is_default and on_device and not blocked.is_message:
        yield say.transport_first(job)
    if (call := job.call_of(blocked.typical_wait)).op.has_root and call.peer == NO_PEER:
        yield _("Its root is not on record. Check that every rank passes the same src or dst.")
    yield _("The calls agree, so look below them: a stopped process, a link, a firewall, a device.")
    yield _("While it hangs, run pytracer snapshot on each host. For NCCL, set NCCL_DEBUG=INFO.")


def _clash(blocked: BlockedCall) -> str:
    """After an earlier mismatch, the ranks may well be stuck in different calls."""
    first = blocked.waits[0]
    if not (other := next((w for w in blocked.waits if differences(first.call, w.call)), None)):
        return ""
    calls = ((w.rank, f"{w.call.op} {say.data(w.call)}".strip()) for w in (first, other))
    sides = _(" and ").join(_("rank {rank} is in {call}", rank=r, call=call) for r, call in calls)
    fields = {"seq": blocked.seq, "group": say.group(blocked.group), "sides": sides}
    return _("The job hung at #{seq} of {group}, where {sides}.", **fields)


def _device_progress(blocked: BlockedCall) -> Iterator[str]:
    if blocked.is_message or not any(wait.on_device for wait in blocked.waits):
        return
    members, waiters = blocked.group.members.values(), set(blocked.waiters)
    if (queued := max(member.issued for member in members)) > blocked.seq:
        yield _("It is the oldest unfinished call. The hosts have queued up to #{seq}.", seq=queued)
    if unknown := [m.rank for m in members if m.rank not in waiters and m.finished < blocked.seq]:
        yield _("Whether it finished on {ranks} is not on record.", ranks=unknown)


def _errors(job: Job, blocked: BlockedCall) -> Iterator[str]:
    for wait in [wait for wait in blocked.waits if wait.failure][:1]:
        process = job.ranks[wait.rank].process
        if process.sees.life and (text := process.error_text(wait.call.call)):
            yield _("Rank {rank} got: {error}", rank=wait.rank, error=say.first_line(text))
