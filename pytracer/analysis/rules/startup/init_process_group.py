"""Ranks that wait in init_process_group for others that never come, or that meet elsewhere."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, WaitEdge, inconclusive
from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.processes.rendezvous import LONG_WAIT_NS, Participant, nobody_else_came
from pytracer.analysis.rules.blame import accuse, blame_minority
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, duration, name_ranks, sentences
from pytracer.trace.events import Phase

_INIT = "init_process_group"
_MOST_ROWS = 8
_Waiting = dict[int, Participant]


@rule("startup.init_process_group")
def init_process_group(job: Job) -> Findings:
    waiting = {r: _participant(job, r) for r in job.tree.ranks if job.stacks.setup_step(r) == _INIT}
    if any(map(_has_lasted, waiting.values())) and not (
        job.first_death and job.first_death.before_init
    ):
        finding = _claimed_twice(job) or _disagreement(job, waiting) or _absence(job, waiting)
        evidence = [*finding.evidence, *_evidence(job, waiting)]
        yield replace(finding, table=_table(job, waiting), evidence=evidence)


def _participant(job: Job, rank: int) -> Participant:
    state, task = job.ranks[rank], job.tree.ranks[rank]
    if state.phase is None:
        endpoint = ":".join(
            task.environment.get(name, "") for name in ("MASTER_ADDR", "MASTER_PORT")
        )
        return Participant(task, endpoint.strip(":"), task.snapshots[-1].quiet_ns)
    waited_ns = state.until_ns - state.phase.time_ns
    return Participant(task, state.phase.endpoint, waited_ns, task.all(Phase)[-1].text)


def _has_lasted(one: Participant) -> bool:
    timed_out = "time" in one.error.lower() or "EADDRINUSE" in one.error
    return bool(one.task.snapshot or timed_out or one.waited_ns > LONG_WAIT_NS)


def _unclaimed(job: Job) -> list[int]:
    return [rank for rank in job.unseen_ranks if rank not in job.tree.ranks]


def _claimed_twice(job: Job) -> Finding | None:
    claims: dict[int, list[Task]] = defaultdict(list)
    for task in job.tree.tasks:
        if task.declared_rank is not None and task.process.sees.life:
            claims[task.declared_rank].append(task)
    if not (twice := sorted(rank for rank, tasks in claims.items() if tasks[1:])):
        return None
    unclaimed = _unclaimed(job)
    nobody = _(", and none is seen as {ranks}", ranks=unclaimed) if unclaimed else ""
    holders = (_("pid {pid} on {host}", pid=t.pid, host=t.host) for t in claims[twice[0]][:4])
    return Finding(
        Kind.RENDEZVOUS,
        "proven",
        _("More than one process was started as {ranks}{nobody}.", ranks=twice, nobody=nobody),
        # A rank without a trace may be on a node whose traces are elsewhere.
        *accuse(unclaimed, len(unclaimed) <= len(twice)),
        evidence=[_("Rank {rank} is {holders}.", rank=twice[0], holders=_(" and ").join(holders))],
        next_steps=[_("Use no RANK twice. With several nodes, give each its own node rank.")],
    )


def _disagreement(job: Job, waiting: _Waiting) -> Finding | None:
    # Those that expect fewer ranks may have got through, so they have a say too.
    sizes = {rank: state.process.world_size for rank, state in job.ranks.items()}
    ports = {rank: one.port for rank, one in waiting.items() if ":" in one.endpoint}
    for name, values, summary in (
        ("WORLD_SIZE", sizes, N_("The ranks disagree on the world size: {values}.")),
        ("MASTER_PORT", ports, N_("The ranks disagree on where to meet: {values}.")),
    ):
        sides: dict[object, list[int]] = defaultdict(list)
        for rank, value in values.items():
            sides[value].append(rank)
        if len(sides) > 1 and all(sides):
            said = [
                _n("{ranks} has {value}", "{ranks} have {value}", r, value=v)
                for v, r in sides.items()
            ]
            blame = blame_minority(list(sides.values()), len(values), all_seen=True)
            advice = _("Give every rank the same {name}.", name=name)
            summary = _(summary, values=_("; ").join(said[:4]))
            return Finding(Kind.RENDEZVOUS, "proven", summary, *blame, next_steps=[advice])
    return None


def _absence(job: Job, waiting: _Waiting) -> Finding:
    stacks, unseen = job.stacks, _unclaimed(job)
    late = [
        rank
        for rank in job.tree.ranks
        if rank not in waiting
        and (
            rank not in job.ranks or (stacks.is_all_there_is(rank) and rank in stacks.in_host_code)
        )
    ]
    wait = _n("{ranks} waits in {call}", "{ranks} wait in {call}", waiting, call=_INIT)
    edges = [WaitEdge(list(waiting), late or unseen, _INIT)]
    if late:
        return replace(_latecomers(job, wait, late), waits=edges)
    if not unseen:
        return _all_came(wait, waiting)
    if proven := nobody_else_came(list(waiting.values())):
        summary = _("{Wait} for {ranks}, which never came.", wait=wait, ranks=unseen)
    else:
        summary = _(
            "{Wait} for {ranks}, which left no sign of having come.", wait=wait, ranks=unseen
        )
    advice = _(
        "Check that {ranks} started, with the same MASTER_ADDR and MASTER_PORT, and that no RANK "
        "is used twice. Add the traces from there, if any.",
        ranks=unseen,
    )
    finding = Finding(
        Kind.RENDEZVOUS, "proven" if proven else "likely", summary, *accuse(unseen, proven)
    )
    return replace(finding, next_steps=[advice], waits=edges)


def _latecomers(job: Job, wait: str, late: list[int]) -> Finding:
    rank = next((rank for rank in late if rank in job.stacks.snapshots), late[0])
    ending = job.tree.ranks[rank].process.ending
    is_proven, evidence = bool(ending and ending.clean), list[str]()
    fate = say.ending(ending) if ending else _("is still running")
    advice: str = _("Make every rank call init_process_group.")
    if rank in job.stacks.snapshots:
        fate, advice, evidence = say.stall(job.stacks.cause(rank))
        is_proven |= job.stacks.cause(rank).is_certain
    if all(_is_starting(job, rank) for rank in late):
        summary = _n(
            "{Wait}, while {ranks} is still starting.",
            "{Wait}, while {ranks} are still starting.",
            late,
            wait=wait,
        )
        advice = _(
            "A slow import is no fault. A package directory on a local disk makes it quicker."
        )
        return inconclusive(summary, advice, evidence=evidence)
    summary = sentences(
        _("{Wait} for {ranks}, which never reached it.", wait=wait, ranks=late),
        _("Rank {rank} {clause}.", rank=rank, clause=fate),
    )
    finding = Finding(Kind.RENDEZVOUS, "proven" if is_proven else "likely", summary, late)
    return replace(finding, evidence=evidence, next_steps=[advice])


def _is_starting(job: Job, rank: int) -> bool:
    snapshot = job.stacks.snapshots.get(rank)
    if snapshot is None or job.stacks.cause(rank).is_certain:
        return False
    return snapshot.importing or (snapshot.busy and not snapshot.stack)


def _all_came(wait: str, waiting: _Waiting) -> Finding:
    if dialling := [rank for rank, one in waiting.items() if one.dials]:
        store = waiting[dialling[0]].endpoint
        summary = _(
            "{Wait}, and {ranks} cannot reach {store}.", wait=wait, ranks=dialling, store=store
        )
        advice = _("Check MASTER_ADDR, the name that it resolves to, and the firewall.")
        return Finding(Kind.RENDEZVOUS, "likely", summary, suspects=dialling, next_steps=[advice])
    summary = _("Every rank came, but {wait}: the backend cannot connect them.", wait=wait)
    advice = _(
        "Name a network interface that all nodes share, in GLOO_SOCKET_IFNAME, "
        "NCCL_SOCKET_IFNAME or HCCL_SOCKET_IFNAME, and check the firewall."
    )
    return Finding(Kind.COMM_INIT, "possible", summary, next_steps=[advice])


def _table(job: Job, waiting: _Waiting) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, int], list[int]] = defaultdict(list)
    for rank, one in waiting.items():
        alike[say.stance(one), job.ranks[rank].process.world_size].append(rank)
    return [
        (name_ranks(ranks, 4), say.stance(waiting[ranks[0]], len(ranks)), f"world size {key[1]}")
        for key, ranks in list(alike.items())[:_MOST_ROWS]
    ]


def _evidence(job: Job, waiting: _Waiting) -> Iterator[str]:
    rank, longest = max(waiting.items(), key=lambda pair: pair[1].waited_ns)
    state, time = job.ranks[rank], duration(longest.waited_ns)
    yield _("{Ranks} waited up to {time} in init_process_group.", ranks=waiting, time=time)
    site = state.process.stack(state.phase.site) if state.phase else ()
    yield say.at(say.stack(site) or say.path(longest.task.snapshot))
    for rank, one in [pair for pair in waiting.items() if pair[1].error][:1]:
        yield _("{Who} gave up: {error}", who=[rank], error=say.first_line(one.error))
