"""A device that does not get as far as its rank's next call: an earlier kernel is stuck there."""

from collections.abc import Iterator

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import BlockedCall, Job, RankState, Wait
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import _, _n, duration

_MOST_DESCRIBED = 2


@rule("waits.stuck_device")
def stuck_device(job: Job) -> Findings:
    graph = job.wait_graph
    unreached = {r: wait for r, s in job.ranks.items() if (wait := s.unreached) and wait.is_long}
    stuck = unreached.keys() | graph.absent_in_driver
    awaiting = [b for b in graph.stalled if b.is_long and stuck.intersection(b.awaited)]
    if awaiting:
        ranks = sorted(stuck.intersection(rank for b in awaiting for rank in b.awaited))
    elif unreached:
        oldest = min(unreached.values(), key=lambda wait: wait.call.issued_ns)
        ranks = [rank for rank, wait in unreached.items() if wait.group is oldest.group]
    else:
        return
    first, wait = job.ranks[ranks[0]], unreached.get(ranks[0])
    chain = graph.behind(sorted(awaiting, key=lambda blocked: first.rank not in blocked.awaited))
    summary, *evidence = (
        _never_started(job, wait, ranks) if wait else _holds_its_host(job, first, chain[0])
    )
    for rank in ranks[:_MOST_DESCRIBED] if awaiting else ():
        if (task := job.tree.ranks.get(rank)) and (placed := job.devices.of(task)):
            evidence.append(
                _("Rank {rank} runs on {device}.", rank=rank, device=say.device(placed.device))
            )
    look = _(
        "Look at the work that {ranks} queues just before that. CUDA_LAUNCH_BLOCKING=1 or "
        "ASCEND_LAUNCH_BLOCKING=1 stops the host on its line.",
        ranks=ranks,
    )
    check = _("If it is always the same card, check its health: nvidia-smi, or npu-smi info.")
    finding = Finding(
        Kind.STUCK_COLLECTIVE,
        # With nobody kept waiting, it may be only a long step.
        "likely" if awaiting or first.process.ending else "possible",
        summary,
        # An untraced kernel that waits for its peers looks like a hung one.
        *accuse(ranks if awaiting else (), len(ranks) == 1),
        evidence=[*evidence, *say.chain(job, chain)],
        next_steps=[look, check],
        waits=say.edges(job, chain),
    ).at(wait or chain[0])
    if job.may_yet_pass(stood_ns := wait.waited_ns if wait else first.idle_ns):
        busy = _n(
            "The device of {ranks} has been busy for {time}.",
            "The devices of {ranks} have been busy for {time}.",
            ranks,
            time=duration(stood_ns),
        )
        finding = say.too_early(job, finding, busy)
    yield finding


def _never_started(job: Job, wait: Wait, ranks: list[int]) -> Iterator[str]:
    """The summary, then the evidence."""
    process, member = job.ranks[wait.rank].process, wait.group.members[wait.rank]
    yield _(
        "{call} was queued but never started on {ranks}, so an earlier kernel is stuck there.",
        call=say.position(wait.group, wait.call),
        ranks=[rank for rank in ranks if job.ranks[rank].unreached],
    )
    who, time = say.who(process), duration(wait.waited_ns)
    yield _("The device of {who} did not reach it in {time}.", who=who, time=time)
    yield say.source(process, wait.call)
    if not wait.call.op.is_point_to_point and member.issued > wait.seq:
        yield _("Its host went on, and has queued up to #{seq}.", seq=member.issued)


def _holds_its_host(job: Job, state: RankState, missed: BlockedCall) -> Iterator[str]:
    last = job.last_call(state)
    yield _(
        "The device of rank {rank} is stuck in a kernel {when}, so that rank never issued {call}.",
        rank=state.rank,
        when=_("after {call}", call=say.position(*last)) if last else _("before its first call"),
        call=say.blocked_in(job, missed),
    )
    yield _("The host of {who} waits in the device's driver.", who=say.who(state.process))
    yield say.at(say.path(state.snapshot))
    if last and (origin := say.origin(state.process, last[1])):
        yield from (_("All its calls have finished. The last one came from"), f"  {origin}")
