"""An NCCL or HCCL communicator whose set-up hangs or fails, and who never entered it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Confidence, Finding, Findings, GroupRef, Kind, WaitEdge
from pytracer.analysis.model import SECOND, Job
from pytracer.analysis.model.calls.communicators import SetUp, set_ups_of, unfinished_set_ups
from pytracer.analysis.rules.blame import Blame, accuse, blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.libraries import LIBRARIES
from pytracer.common.message import N_, _, _n, duration, sentences
from pytracer.common.ranges import MAX_RANKS, fold
from pytracer.trace.calls import Call

_SLOW_SET_UP_NS = 60 * SECOND  # a large job's healthy set-up can take this long
_MOST_SUSPECTS = 4
_MOST_SET_UPS = 64


class _JointSetUp:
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
            own = self._job.call_by_id(process, self.first.began.call)
            return self._job.call_by_id(process, own.parent) if own.parent else own
        except IndexError:
            return None

    @property
    def in_torch_call(self) -> bool:
        return self.call is not None and self.call.call != self.first.began.call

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
    def may_yet_fill(self) -> bool:
        """Ranks import and load at their own pace, so they come seconds apart."""
        is_watched = all(self._job.ranks[rank].process.sees.life for rank in self.waiters)
        is_open = is_watched and bool(self.empty_places) and not self.failures
        return is_open and self._job.may_yet_pass(self.waited_ns)

    @property
    def name(self) -> str:
        own: str = _("an {library} communicator", library=self.library)
        if size := self.group.size:
            own = _n("{name} of {count:,} rank", "{name} of {count:,} ranks", size, name=own)
        if split := self.first.began.split:
            return _("split #{number} of {name}", number=split, name=own)
        return _("the set-up of {name}", name=own)

    @property
    def wait(self) -> str:
        return _n("{ranks} waits in {call}", "{ranks} wait in {call}", self.waiters, call=self.name)


@rule("startup.comm_init")
def comm_init(job: Job) -> Findings:
    stuck: dict[tuple[str, int], list[SetUp]] = defaultdict(list)
    for state in job.ranks.values():
        for set_up in unfinished_set_ups(state):
            stuck[set_up.key].append(set_up)
    if not stuck:
        return
    entered: dict[tuple[str, int], list[SetUp]] = defaultdict(list)
    for set_up in (set_up for state in job.ranks.values() for set_up in set_ups_of(state)):
        entered[set_up.key].append(set_up)
    joints = [_JointSetUp(job, stuck[key], entered[key]) for key in stuck]
    current = [m for m in joints if not m.is_out_of_date]
    held = {rank for joint in current for rank in joint.waiters}
    joints = [m for m in current if m.failures or m.waited_ns >= SECOND]
    joints.sort(key=lambda joint: (-len(joint.waiters), joint.first.began.time_ns))
    lasting = {rank for joint in joints for rank in joint.waiters}
    del joints[_MOST_SET_UPS:]
    explanations: tuple[Callable[[_JointSetUp], Finding | None], ...] = (
        lambda joint: _other_sizes(job, joint, current),
        lambda joint: _own_failure(job, joint),
        lambda joint: _never_entered(job, joint, held),
        lambda joint: _went_elsewhere(job, joint, held),
        lambda joint: _unnamed_absentees(job, joint, held),
        lambda joint: _all_entered(job, joint, lasting),
    )
    for explain, joint in product(explanations, joints):
        if found := explain(joint):
            if found.confidence != "proven" and joint.may_yet_fill:
                taken = _(
                    "{Call} has taken {time}.", call=joint.name, time=duration(joint.waited_ns)
                )
                found = say.too_early(job, found, taken)
            yield found
            return


def _other_sizes(job: Job, joint: _JointSetUp, joints: list[_JointSetUp]) -> Finding | None:
    """Ranks that gave the same unique id, but not the same number of ranks."""
    id_ = joint.first.began.unique_id
    sides = [other for other in joints if id_ and other.first.began.unique_id == id_]
    if len({side.group.size for side in sides} - {0}) < 2:
        return None
    waiters = [side.waiters for side in sides]
    said = (_("{ranks} gave {size}", ranks=s.waiters, size=s.group.size) for s in sides[:4])
    summary = _(
        "The ranks disagree on the size of an {library} communicator: {values}.",
        library=joint.library,
        values=_("; ").join(said),
    )
    blame = blame_minority(waiters, sum(map(len, waiters)), all_seen=True)
    advice = _("Pass the same number of ranks on every rank.")
    finding = _finding(job, joint, "proven", summary, blame, advice)
    everyone = tuple(sorted(rank for ranks in waiters for rank in ranks))
    return replace(finding, group=GroupRef(joint.group.name, everyone), waits=())


def _own_failure(job: Job, joint: _JointSetUp) -> Finding | None:
    failed = [set_up for set_up in joint.failures if set_up.failed_by_itself]
    # An error that comes after a long wait for an absent rank is only a way of timing out.
    prompt = [s for s in failed if s.ended and s.ended.time_ns - s.began.time_ns < SECOND]
    if not (prompt if joint.empty_places else failed):
        return None
    ranks = sorted({set_up.rank for set_up in failed})
    others = {set_up.rank for set_up in joint.entered} - set(ranks)
    error = say.first_line(failed[0].error)
    summary = _("{Name} failed on {ranks}: {error}.", name=joint.name, ranks=ranks, error=error)
    blame = Blame(culprits=ranks if len(ranks) < len(others) else ())
    return _finding(job, joint, "proven", summary, blame, _read_the_log(joint))


def _never_entered(job: Job, joint: _JointSetUp, held: set[int]) -> Finding | None:
    free = [r for r in joint.absent if r not in held and r not in job.wait_graph.held_by]
    if not free:
        return None
    shown = [rank for rank in free if _is_shown_absent(job, joint, rank)]
    named = shown or free
    states = [job.ranks[rank] for rank in named if rank in job.ranks]
    certain = bool(states) and (bool(joint.failures) or all(s.has_left for s in states))
    summary = _n(
        "{Absent} {missed} {name}, in which {ranks} waits.",
        "{Absent} {missed} {name}, in which {ranks} wait.",
        joint.waiters,
        absent=named,
        missed=_("never entered") if shown else _("left no sign of having entered"),
        name=joint.name,
    )
    lines = [line for state in states[:2] for line in say.whereabouts(job, state)]
    advice = _("Every member must make this call. Find what keeps {ranks} from it.", ranks=named)
    if unseen := [rank for rank in named if rank not in job.ranks]:
        lines.append(
            _n(
                "{Ranks} has no call on record here.",
                "{Ranks} have no call on record here.",
                unseen,
            )
        )
        advice = _(
            "See whether {ranks} started, and run pytracer snapshot on that host.", ranks=named
        )
    confidence: Confidence = "proven" if shown and certain else "likely"
    finding = _finding(job, joint, confidence, summary, accuse(named, shown), advice)
    table = say.stack_table(job, (rank for rank in named if rank in job.stacks.snapshots))
    return replace(finding, evidence=[*lines, *finding.evidence], table=table)


def _is_shown_absent(job: Job, joint: _JointSetUp, rank: int) -> bool:
    if state := job.ranks.get(rank):
        recent = (
            state.process.ending or state.until_ns + state.slack_ns >= joint.first.began.time_ns
        )
        return bool(recent) and state.process.sees.life and rank not in job.lost_from_sight
    if task := job.tree.ranks.get(rank):
        process = task.process
        return bool(process.ending) or process.last_seen_ns >= joint.first.began.time_ns
    # A process leaves no trace before its first call. Neither does a node whose traces were not
    # copied, but that takes a whole node's worth of ranks.
    if rank in job.recorded_elsewhere:
        return False
    ended = (own for state in job.ranks.values() for own in set_ups_of(state) if own.ended)
    if any(s.calls for s in job.ranks.values()) or any(
        not u.error or u.failed_by_itself for u in ended
    ):
        return False
    per_host = Counter(state.process.header.host for state in job.ranks.values())
    return len(job.unseen_ranks) == 1 < min(per_host.values()) and not job.trace.problems


def _went_elsewhere(job: Job, joint: _JointSetUp, held: set[int]) -> Finding | None:
    """The absent wait for the ranks in this set-up: in another one, or in a collective."""
    graph, absent = job.wait_graph, joint.absent
    blocked_calls = list(dict.fromkeys(b for rank in absent for b in graph.held_by.get(rank, ())))
    mutual = set(absent) & held or any(set(b.awaited) & set(joint.waiters) for b in blocked_calls)
    if not mutual or joint.in_torch_call:  # torch's calls show that cycle better
        return None
    call = _("a collective") if blocked_calls else _("another set-up")
    other = _n("{ranks} waits in {call}", "{ranks} wait in {call}", absent, call=call)
    summary = _("{Wait}, while {other}.", wait=joint.wait, other=other)
    blame = blame_minority([joint.waiters, absent], len(joint.members), not job.unseen_ranks)
    advice = _(
        "Make every member set up the same communicators in the same order, from the same id."
    )
    finding = _finding(job, joint, "likely", summary, blame, advice)
    return replace(finding, evidence=[*finding.evidence, *say.chain(job, blocked_calls)])


def _unnamed_absentees(job: Job, joint: _JointSetUp, held: set[int]) -> Finding | None:
    if joint.members or not joint.empty_places:
        return None
    entered = {set_up.rank for set_up in joint.entered}
    others = [r for r in (*job.ranks, *job.unseen_ranks) if r not in entered and r not in held]
    summary = _(
        "{Wait}. Nobody on record entered it as member {places}, and nothing shows which rank "
        "should have.",
        wait=joint.wait,
        places=fold(joint.empty_places),
    )
    blame = Blame(suspects=others if len(others) <= _MOST_SUSPECTS else ())
    advice = _("Run pytracer snapshot on each host to see where the other ranks are.")
    return _finding(job, joint, "likely", summary, blame, advice)


def _all_entered(job: Job, joint: _JointSetUp, lasting: set[int]) -> Finding | None:
    if joint.absent:
        return None
    places = Counter(set_up.group.index for set_up in joint.entered)
    if twins := [s for s in joint.entered if places[s.group.index] > 1]:
        ranks = tuple(sorted({set_up.rank for set_up in twins}))
        summary = _("{Ranks} claimed the same place in {name}.", ranks=ranks, name=joint.name)
        advice = _("Pass each rank a number of its own.")
        return _finding(job, joint, "proven", summary, Blame(suspects=ranks), advice)
    ended = all(job.ranks[rank].process.ending for rank in joint.waiters)
    over = joint.failures or ended or joint.waited_ns > _SLOW_SET_UP_NS
    if not over and joint.waited_ns < 3 * SECOND:
        return None
    if joint.failures:
        template = N_("{Who} entered {name}, and it failed on {ranks}.")
    else:
        template = N_("{Who} entered {name}, and it does not finish on {ranks}.")
    who = _("every member") if joint.group.size else joint.waiters
    summary = _(template, who=who, name=joint.name, ranks=joint.waiters)
    summary = sentences(summary, say.stuck_elsewhere(lasting, joint.waiters))
    advice = _(
        "Name a network interface that all nodes share in {library}_SOCKET_IFNAME, and check the "
        "firewall and the devices' health.",
        library=joint.library,
    )
    confidence: Confidence = "likely" if over else "possible"
    return _finding(job, joint, confidence, summary, Blame(), advice, _read_the_log(joint))


def _read_the_log(joint: _JointSetUp) -> str:
    if (library := LIBRARIES.get(joint.group.layer)) is None:
        return ""
    if library.log_files:
        return _(
            "Its log files, under {path}, say why. pytracer analyze reads them.",
            path=library.log_files,
        )
    return _(
        "Run again with {setting}, which says why. pytracer analyze reads that log.",
        setting=library.log_switch,
    )


def _finding(
    job: Job, joint: _JointSetUp, confidence: Confidence, summary: str, blame: Blame, *advice: str
) -> Finding:
    group = GroupRef(joint.group.name, joint.members or tuple(joint.waiters), joint.group.key)
    finding = Finding(
        Kind.COMM_INIT, confidence, summary, *blame, group, None, [*_evidence(job, joint)], advice
    )
    edges = [WaitEdge(joint.waiters, joint.absent, joint.name)] if joint.absent else []
    return replace(finding, began_ns=joint.first.began.time_ns, waits=edges)


def _evidence(job: Job, joint: _JointSetUp) -> Iterator[str]:
    rank, call = joint.first.rank, joint.call
    group = job.group_of(rank, call) if call and joint.in_torch_call else None
    cause = _(", for {call}", call=say.position(group, call)) if call and group else ""
    fields = {"ranks": joint.waiters, "time": duration(joint.waited_ns), "cause": cause}
    yield _("{Ranks} spent up to {time} in that set-up{cause}.", **fields)
    yield say.source(job.ranks[rank].process, call) if call else ""
    by_error: dict[str, list[int]] = defaultdict(list)
    for set_up in joint.failures:
        by_error[say.first_line(set_up.error)].append(set_up.rank)
    for error, ranks in list(by_error.items())[:3]:
        yield _("{Ranks} got {error}", ranks=ranks, error=error)
