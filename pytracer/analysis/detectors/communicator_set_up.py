"""An NCCL or HCCL communicator whose set-up hangs or fails, and who never entered it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from pytracer.analysis.blame import Blame, blame_minority
from pytracer.analysis.communicator_set_ups import SetUp, set_ups_of, unfinished_set_ups
from pytracer.analysis.describe import (
    describe_origin,
    describe_position,
    duration,
    first_line,
    plural,
    sentence,
    verb,
)
from pytracer.analysis.describe_waits import describe_chain
from pytracer.analysis.detectors.missing_rank import whereabouts
from pytracer.analysis.finding import Confidence, Finding, GroupRef, Kind, WaitEdge
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND
from pytracer.analysis.stills import Stills
from pytracer.ranges import MAX_RANKS, fold, name_ranks
from pytracer.trace.calls import Call

_SLOW_SET_UP_NS = 60 * SECOND  # a large job's healthy set-up can take this long
_MOST_SUSPECTS = 4
_MOST_MEETINGS = 64


class _Meeting:
    """One communicator's set-up, over all the ranks that entered it."""

    def __init__(self, job: Job, stuck: list[SetUp], entered: list[SetUp]):
        self._job, self.stuck, self.entered = job, stuck, entered
        self.first = min(stuck, key=lambda set_up: set_up.began.time_ns)
        self.group = self.first.group
        self.library = self.group.layer.upper()
        self.waiters = sorted({set_up.rank for set_up in stuck})
        self.failures = [set_up for set_up in stuck if set_up.error]
        self.waited_ns = max(self._until(set_up) - set_up.began.time_ns for set_up in stuck)

    def _until(self, set_up: SetUp) -> int:
        return set_up.ended.time_ns if set_up.ended else self._job.ranks[set_up.rank].until_ns

    @cached_property
    def call(self) -> Call | None:
        """The torch-level call that it is part of, else its own."""
        process = self._job.ranks[self.first.rank].process
        try:
            own = self._job.call_by_id(process, self.first.data["call"])
            return self._job.call_by_id(process, own.parent) if own.parent else own
        except IndexError:
            return None

    @property
    def in_torch_call(self) -> bool:
        return self.call is not None and self.call.call != self.first.data["call"]

    @cached_property
    def members(self) -> tuple[int, ...]:
        """Empty if nothing shows who they are."""
        job, call = self._job, self.call
        if self.group.ranks:
            return self.group.ranks
        if call and self.in_torch_call and (group := job.group_of(self.first.rank, call)):
            peer = group.rank_at(call.peer) if call.op.is_point_to_point else None
            if group.size == self.group.size:
                return group.ranks
            if peer is not None and self.group.size == 2:
                return tuple(sorted((self.first.rank, peer)))
        return tuple(range(self.group.size)) if self.group.size == job.trace.world_size else ()

    @cached_property
    def absent(self) -> list[int]:
        return sorted(set(self.members) - {set_up.rank for set_up in self.entered})

    @cached_property
    def empty_places(self) -> list[int]:
        taken = {set_up.group.index for set_up in self.entered}
        return [place for place in range(min(self.group.size, MAX_RANKS)) if place not in taken]

    @property
    def is_out_of_date(self) -> bool:
        """Others got through it, and the traces of the rest only stop there."""
        has_ended = any(set_up.ended and not set_up.error for set_up in self.entered)
        return has_ended and self._job.lost_from_sight.issuperset(self.waiters)

    @property
    def name(self) -> str:
        size = f" of {plural(self.group.size, 'rank')}" if self.group.size else ""
        if split := self.first.data.get("split"):
            return f"split #{split} of an {self.library} communicator{size}"
        return f"the set-up of an {self.library} communicator{size}"


def detect(job: Job) -> Iterator[Finding]:
    stuck: dict[tuple[str, int], list[SetUp]] = defaultdict(list)
    for state in job.ranks.values():
        for set_up in unfinished_set_ups(state):
            stuck[set_up.key].append(set_up)
    if not stuck:
        return
    entered: dict[tuple[str, int], list[SetUp]] = defaultdict(list)
    for set_up in (set_up for state in job.ranks.values() for set_up in set_ups_of(state)):
        entered[set_up.key].append(set_up)
    meetings = [_Meeting(job, stuck[key], entered[key]) for key in stuck]
    meetings = [m for m in meetings if not m.is_out_of_date]
    held = {rank for meeting in meetings for rank in meeting.waiters}
    meetings = [m for m in meetings if m.failures or m.waited_ns >= SECOND]
    meetings.sort(key=lambda meeting: (-len(meeting.waiters), meeting.first.began.time_ns))
    del meetings[_MOST_MEETINGS:]
    explanations = (
        (_other_sizes(job, meeting, meetings) for meeting in meetings),
        (_own_failure(job, meeting) for meeting in meetings),
        (_never_entered(job, meeting, held) for meeting in meetings),
        (_went_elsewhere(job, meeting, held) for meeting in meetings),
        (_unnamed_absentees(job, meeting, held) for meeting in meetings),
        (_all_entered(job, meeting) for meeting in meetings),
    )
    if found := next((f for findings in explanations for f in findings if f), None):
        yield found


def _other_sizes(job: Job, meeting: _Meeting, meetings: list[_Meeting]) -> Finding | None:
    """Ranks that gave the same unique id, but not the same number of ranks."""
    id_ = meeting.first.data.get("meeting")
    camps = [m for m in meetings if id_ and m.first.data.get("meeting") == id_]
    if len({camp.group.size for camp in camps} - {0}) < 2:
        return None
    waiters = [camp.waiters for camp in camps]
    said = "; ".join(f"{name_ranks(camp.waiters)} gave {camp.group.size}" for camp in camps[:4])
    finding = _finding(
        job,
        meeting,
        "proven",
        f"The ranks disagree on the size of an {meeting.library} communicator: {said}.",
        blame_minority(waiters, sum(map(len, waiters)), all_seen=True),
        "Pass the same number of ranks on every rank.",
    )
    everyone = tuple(sorted(rank for ranks in waiters for rank in ranks))
    return replace(finding, group=GroupRef(meeting.group.name, everyone), waits=())


def _own_failure(job: Job, meeting: _Meeting) -> Finding | None:
    failed = [set_up for set_up in meeting.failures if set_up.failed_by_itself]
    # An error that comes after a long wait for an absent rank is only a way of timing out.
    prompt = [s for s in failed if s.ended and s.ended.time_ns - s.began.time_ns < SECOND]
    if not (prompt if meeting.empty_places else failed):
        return None
    ranks = sorted({set_up.rank for set_up in failed})
    others = {set_up.rank for set_up in meeting.entered} - set(ranks)
    return _finding(
        job,
        meeting,
        "proven",
        f"{meeting.name} failed on {name_ranks(ranks)}: {first_line(failed[0].error)}.",
        Blame(culprits=tuple(ranks)) if len(ranks) < len(others) else Blame(),
        _read_the_log(meeting),
    )


def _never_entered(job: Job, meeting: _Meeting, held: set[int]) -> Finding | None:
    free = [r for r in meeting.absent if r not in held and r not in job.wait_graph.held_by]
    if not free:
        return None
    shown = [rank for rank in free if _is_shown_absent(job, meeting, rank)]
    named = shown or free
    states = [job.ranks[rank] for rank in named if rank in job.ranks]
    certain = bool(states) and (bool(meeting.failures) or all(s.has_left for s in states))
    missed = "never entered" if shown else "left no sign of having entered"
    finding = _finding(
        job,
        meeting,
        "proven" if shown and certain else "likely",
        f"{name_ranks(named)} {missed} {meeting.name}, in which "
        f"{verb(meeting.waiters, 'waits', 'wait')}.",
        Blame(culprits=tuple(shown)) if shown else Blame(suspects=tuple(free)),
        _look_for(job, named),
    )
    lines = [line for state in states[:2] for line in whereabouts(job, state)]
    if unseen := [rank for rank in named if rank not in job.ranks]:
        lines.append(sentence(f"{verb(unseen, 'has', 'have')} no call on record here."))
    stills = Stills(job)
    table = stills.table(rank for rank in named if rank in stills.snapshots)
    return replace(finding, evidence=(*lines, *finding.evidence), table=table)


def _look_for(job: Job, ranks: list[int]) -> str:
    if all(rank in job.ranks for rank in ranks):
        return f"Every member must make this call. Find what keeps {name_ranks(ranks)} from it."
    return f"See whether {name_ranks(ranks)} started, and run pytracer snapshot on that host."


def _is_shown_absent(job: Job, meeting: _Meeting, rank: int) -> bool:
    if state := job.ranks.get(rank):
        recent = (
            state.process.ending or state.until_ns + state.slack_ns >= meeting.first.began.time_ns
        )
        return (
            bool(recent)
            and state.process.header.origin == "trace"
            and rank not in job.lost_from_sight
        )
    hosts = hosts_of(job)
    if task := hosts.ranks.get(rank):
        process = task.process
        return bool(process.ending) or process.last_seen_ns >= meeting.first.began.time_ns
    # A process leaves no trace before its first call. Neither does a node whose traces were not
    # copied, but that takes a whole node's worth of ranks.
    if rank in job.recorded_elsewhere:
        return False
    if any(s.calls or any(u.ended for u in set_ups_of(s)) for s in job.ranks.values()):
        return False
    per_host = Counter(state.process.header.host for state in job.ranks.values())
    return len(job.unseen_ranks) == 1 < min(per_host.values()) and not job.trace.problems


def _went_elsewhere(job: Job, meeting: _Meeting, held: set[int]) -> Finding | None:
    """The absent wait for the ranks in this set-up: in another one, or in a collective."""
    graph, absent = job.wait_graph, meeting.absent
    blockages = list(dict.fromkeys(b for rank in absent for b in graph.held_by.get(rank, ())))
    mutual = set(absent) & held or any(set(b.awaited) & set(meeting.waiters) for b in blockages)
    if not mutual or meeting.in_torch_call:  # torch's calls show that cycle better
        return None
    finding = _finding(
        job,
        meeting,
        "likely",
        f"{verb(meeting.waiters, 'waits', 'wait')} in {meeting.name}, while "
        f"{verb(absent, 'waits', 'wait')} in {'a collective' if blockages else 'another set-up'}.",
        blame_minority([meeting.waiters, absent], len(meeting.members), not job.unseen_ranks),
        "Make every member set up the same communicators in the same order, from the same id.",
    )
    return replace(finding, evidence=(*finding.evidence, *describe_chain(job, blockages)))


def _unnamed_absentees(job: Job, meeting: _Meeting, held: set[int]) -> Finding | None:
    if meeting.members or not meeting.empty_places:
        return None
    entered = {set_up.rank for set_up in meeting.entered}
    others = [r for r in (*job.ranks, *job.unseen_ranks) if r not in entered and r not in held]
    return _finding(
        job,
        meeting,
        "likely",
        f"{verb(meeting.waiters, 'waits', 'wait')} in {meeting.name}. Nobody on record entered it "
        f"as member {fold(meeting.empty_places)}, and nothing shows which rank should have.",
        Blame(suspects=tuple(others) if len(others) <= _MOST_SUSPECTS else ()),
        "Run pytracer snapshot on each host to see where the other ranks are.",
    )


def _all_entered(job: Job, meeting: _Meeting) -> Finding | None:
    if meeting.absent:
        return None
    places = Counter(set_up.group.index for set_up in meeting.entered)
    if twins := [s for s in meeting.entered if places[s.group.index] > 1]:
        ranks = tuple(sorted({set_up.rank for set_up in twins}))
        summary = f"{name_ranks(ranks)} claimed the same place in {meeting.name}."
        advice = "Pass each rank a number of its own."
        return _finding(job, meeting, "proven", summary, Blame(suspects=ranks), advice)
    ended = all(job.ranks[rank].process.ending for rank in meeting.waiters)
    over = meeting.failures or ended or meeting.waited_ns > _SLOW_SET_UP_NS
    if not over and meeting.waited_ns < 3 * SECOND:
        return None
    who = "every member" if meeting.group.size else name_ranks(meeting.waiters)
    outcome = "failed" if meeting.failures else "does not finish"
    return _finding(
        job,
        meeting,
        "likely" if over else "possible",
        f"{who} entered {meeting.name}, and it {outcome} on {name_ranks(meeting.waiters)}.",
        Blame(),
        f"Name a network interface that all nodes share in {meeting.library}_SOCKET_IFNAME, and "
        "check the firewall and the devices' health.",
        _read_the_log(meeting),
    )


def _read_the_log(meeting: _Meeting) -> str:
    if meeting.group.layer == "hccl":
        return "CANN's plog files, under ~/ascend/log, say why. pytracer analyze reads them."
    return "Run again with NCCL_DEBUG=INFO, which says why. pytracer analyze reads that log."


def _finding(
    job: Job, meeting: _Meeting, confidence: Confidence, summary: str, blame: Blame, *advice: str
) -> Finding:
    edge = WaitEdge(tuple(meeting.waiters), tuple(meeting.absent), meeting.name)
    return Finding(
        Kind.COMM_INIT,
        confidence,
        sentence(summary),
        culprits=blame.culprits,
        suspects=blame.suspects,
        group=GroupRef(
            meeting.group.name, meeting.members or tuple(meeting.waiters), meeting.group.key
        ),
        evidence=tuple(_evidence(job, meeting)),
        next_steps=advice,
        began_ns=meeting.first.began.time_ns,
        waits=(edge,) if meeting.absent else (),
    )


def _evidence(job: Job, meeting: _Meeting) -> Iterator[str]:
    rank, call = meeting.first.rank, meeting.call
    group = job.group_of(rank, call) if call and meeting.in_torch_call else None
    cause = f", for {describe_position(group, call)}" if call and group else ""
    waiters = name_ranks(meeting.waiters)
    yield sentence(f"{waiters} spent up to {duration(meeting.waited_ns)} in that set-up{cause}.")
    if call and (origin := describe_origin(job.ranks[rank].process, call)):
        yield f"  at {origin}"
    by_error: dict[str, list[int]] = defaultdict(list)
    for set_up in meeting.failures:
        by_error[first_line(set_up.error)].append(set_up.rank)
    for error, ranks in list(by_error.items())[:3]:
        yield sentence(f"{name_ranks(ranks)} got {error}")
