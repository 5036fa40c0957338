"""Chains of waits, and the ranks at their ends."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pytracer.analysis.finding import Finding, Kind, WaitEdge
from pytracer.analysis.model import BlockedCall, Job, RankState
from pytracer.analysis.wording import calls, processes, stacks
from pytracer.analysis.wording.quotes import first_line
from pytracer.common.message import N_, _, _n, duration, sentences
from pytracer.trace.events import Position, Raised
from pytracer.trace.vocabulary import DEVICE_MARKS

_MOST_LINES = 5
_MOST_PATHS = 3
_MOST_EDGES = 64


def blocked_in(job: Job, blocked: BlockedCall) -> str:
    return calls.position(blocked.group, job.call_of(blocked.typical_wait))


def chain(job: Job, blocked_calls: Sequence[BlockedCall]) -> list[str]:
    lines = [line for blocked in blocked_calls[:_MOST_LINES] for line in _wait(job, blocked)]
    if rest := blocked_calls[_MOST_LINES:]:
        ranks = [rank for blocked in rest for rank in blocked.waiters]
        more = _n("{count:,} more call", "{count:,} more calls", len(rest))
        lines.append(_n("{Ranks} waits in {call}.", "{Ranks} wait in {call}.", ranks, call=more))
    return lines


def stuck_elsewhere(ranks: Iterable[int], named: Iterable[int]) -> str:
    """So that nobody searches one group's hosts for a fault that all groups have."""
    if not (others := sorted({*ranks} - {*named})):
        return ""
    return _n("{Ranks} is stuck in another group.", "{Ranks} are stuck in other groups.", others)


def awaited_elsewhere(ranks: list[int]) -> str:
    return _("Other calls wait for {ranks}.", ranks=ranks) if ranks else ""


def edges(job: Job, blocked_calls: Sequence[BlockedCall]) -> list[WaitEdge]:
    return [
        WaitEdge(b.waiters, b.awaited, blocked_in(job, b), str(b.waits[0].call.op) * b.is_message)
        for b in blocked_calls[:_MOST_EDGES]
    ]


def _wait(job: Job, blocked: BlockedCall) -> Iterator[str]:
    wait, longest = blocked.typical_wait, max(own.waited_ns for own in blocked.waits)
    if blocked.any_source and blocked.awaited:
        template = N_("{Ranks} waited{time} for any of {awaited} in {call}{outcome}.")
    elif blocked.awaited:
        template = N_("{Ranks} waited{time} for {awaited} in {call}{outcome}.")
    else:
        template = N_("{Ranks} waited{time} in {call}{outcome}.")
    outcome = _(" (inferred: the end of a call is not on record)") if blocked.inferred else ""
    if blocked.failed:
        outcome = _(", and timed out") if blocked.timed_out else _(", which then failed")
    time, call = f" {duration(longest)}" if longest else "", blocked_in(job, blocked)
    yield _(
        template,
        ranks=blocked.waiters,
        awaited=blocked.awaited,
        time=time,
        call=call,
        outcome=outcome,
    )
    paths = _paths_into(job, blocked)
    if len(paths) < 2:
        yield stacks.source(job.ranks[wait.rank].process, job.call_of(wait))
    for place, ranks in list(paths.items())[:_MOST_PATHS] if len(paths) > 1 else ():
        yield _("  {ranks:4} at {place}", ranks=ranks, place=place)


def _paths_into(job: Job, blocked: BlockedCall) -> dict[str, list[int]]:
    """The waiters by the stack that they came by, the rarest first."""
    waiters, paths = set(blocked.waiters), defaultdict(list)
    known: dict[object, str] = {}
    for wait in (wait for wait in blocked.waits if wait.rank in waiters and wait.call.site):
        process = job.ranks[wait.rank].process
        key = wait.call.site, process.code_key
        if key not in known:
            known[key] = stacks.origin(process, wait.call)
        paths[known[key]].append(wait.rank)
    paths.pop("", None)
    return dict(sorted(paths.items(), key=lambda path: len(path[1])))


def whereabouts(job: Job, state: RankState) -> Iterator[str]:
    """What a rank that is not waiting last did, and what became of it."""
    process, ending, who = state.process, state.process.ending, processes.who(state.process)
    if (stated := process.latest(Position)) and stated.quote:
        yield _("{Who}: {quote}", who=who, quote=stated.quote)
    if last := job.last_call(state):
        call, time = calls.position(*last), duration(state.idle_ns)
        if state.idle_ns and not state.has_left and not state.waits:
            yield _(
                "{Who} last issued {call}, then made no call for {time}.",
                who=who,
                call=call,
                time=time,
            )
        else:
            yield _("{Who} last issued {call}.", who=who, call=call)
        yield stacks.source(process, last[1])
    elif process.sees.life:
        yield _("{Who} made no collective call.", who=who)
    if ending:
        yield (
            _("It exited cleanly.")
            if ending.clean
            else _("It {ended} later.", ended=processes.ending(ending))
        )
    if state.left_cleanly and not (ending and ending.clean):
        yield _("It had reached the end of its program, or destroy_process_group.")
    elif state.is_destroying:
        yield _("It entered destroy_process_group, which did not return.")
    if ending and ending.clean and (raised := process.latest(Raised)):
        yield _("On its way out it was handling {error}", error=first_line(raised.text))


def too_early(job: Job, finding: Finding, observation: str) -> Finding:
    """The same evidence, accusing nobody."""
    summary = sentences(observation, _("That may be only slow work."))
    advice = _("Look again when it has lasted {time}.", time=duration(job.patience_ns))
    doubt = replace(
        finding, kind=Kind.INCONCLUSIVE, confidence="possible", culprits=(), suspects=()
    )
    return replace(doubt, summary=summary, next_steps=[advice])


def advice_without_marks(state: RankState) -> str:
    """For a rank of whose last call the end is unknown."""
    if not state.flags_seen & DEVICE_MARKS:
        return _(
            "Run again with device marks, which name a call that is stuck: leave "
            "PYTRACER_DEVICE_TIMING unset, or set PYTRACER_DEVICE_TIMING=1."
        )
    if state.may_replay_unseen:
        return _("Run pytracer snapshot on each host to see where the ranks are.")
    return _(
        "The marks of rank {rank} went unanswered, so its driver may be stuck: look in "
        "`dmesg -T` there. PYTRACER_DEVICE_TIMING=1 uses marks that CUDA need not answer for.",
        rank=state.rank,
    )


def transport_first(job: Job) -> str:
    """For the very first collective, before which no data has passed."""
    backends = (
        group.backend for state in job.ranks.values() for group in state.process.groups.values()
    )
    if "hccl" in backends or any("HCCL" in m.event.quote for m in job.logs("work_timeout")[:1]):
        return _(
            "Suspect the transport first: check each NPU's address, link and TLS with hccn_tool."
        )
    return _(
        "Suspect the transport first. If NCCL_P2P_DISABLE=1 cures it, turn off PCIe ACS or the "
        "IOMMU. Between nodes, try NCCL_IB_DISABLE=1 and check NCCL_SOCKET_IFNAME."
    )
