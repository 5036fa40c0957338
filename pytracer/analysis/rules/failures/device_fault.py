"""A stuck rank on a card whose health is not OK."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, warning
from pytracer.analysis.model import SECOND, Job
from pytracer.analysis.model.calls.communicators import set_ups_of, unfinished_set_ups
from pytracer.analysis.model.processes.devices import Device
from pytracer.analysis.model.processes.stall_causes import Stall
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.common.libraries import BY_DEVICE
from pytracer.common.message import _, _n, name_ranks

_MOST_ROWS = 8


class _Hang:
    """Which ranks are stuck, and which of them the others wait for."""

    def __init__(self, job: Job):
        self.job, stacks, graph = job, job.stacks, job.wait_graph
        self.placed = {r: found for r, t in job.tree.ranks.items() if (found := job.devices.of(t))}
        self.set_ups = {
            rank: set_up
            for rank, state in job.ranks.items()
            for set_up in unfinished_set_ups(state)
            if set_up.error or state.until_ns - set_up.began.time_ns >= SECOND
        }
        in_driver = (rank for rank in stacks.snapshots if stacks.cause(rank).kind is Stall.DRIVER)
        self.waiting: dict[int, str] = dict.fromkeys(in_driver, _("the device's driver"))
        self.waiting |= {rank: say.collective(stacks.in_collectives[rank]) for rank in stacks.held}
        for blocked in reversed(graph.stalled):
            self.waiting |= dict.fromkeys(blocked.waiters, say.blocked_in(job, blocked))
        for rank, set_up in self.set_ups.items():
            self.waiting[rank] = _(
                "{library} communicator set-up", library=set_up.group.layer.upper()
            )

    @cached_property
    def awaited(self) -> list[int]:
        job = self.job
        found = {*job.wait_graph.roots, *job.wait_graph.absent_in_driver}
        found.update(job.stacks.in_host_code if job.stacks.held else ())
        found.update(rank for blocked in job.wait_graph.stalled for rank in blocked.unstarted)
        if keys := {s.key for s in self.set_ups.values() if s.group.size >= job.trace.world_size}:
            came = (r for r, s in job.ranks.items() if any(u.key in keys for u in set_ups_of(s)))
            found.update(set(job.tree.ranks).difference(came))
        return sorted(found - set(self.set_ups))

    def has_other_cause(self, rank: int) -> bool:
        """It left, crashed, was stopped or is at work, whatever its card's health."""
        if rank not in self.job.stacks.snapshots:
            return self.job.tree.ranks[rank].process.ending is not None and rank not in self.waiting
        cause = self.job.stacks.cause(rank)
        return (
            cause.is_certain or bool(cause.chain) or (cause.is_moving and rank not in self.waiting)
        )

    def place_of(self, rank: int) -> str:
        return (
            _("stuck in {call}", call=self.waiting[rank])
            if rank in self.waiting
            else _("never came")
        )


@rule("failures.device_fault")
def device_fault(job: Job) -> Findings:
    for host, problem in [pair for pair in job.devices.problems.items() if pair[1]][:1]:
        on = host and _(" on {host}", host=host)
        yield warning(
            _("Device health is unknown{on}: {problem}.", on=on, problem=problem),
            _("That tool hangs or fails on a sick card: look in `dmesg -T` there."),
            may_be_cause=host in job.devices.failing_tools,
        )
    if not (sick := job.devices.sick):
        return
    hang = _Hang(job)
    # A rank that only waits for an absent one is a victim, on whatever card.
    stuck = hang.awaited or ([] if job.wait_graph.cycle else sorted(hang.waiting))
    blamed = [rank for rank in stuck if rank in hang.placed and hang.placed[rank].device.sick]
    if blamed := [rank for rank in blamed if not hang.has_other_cause(rank)]:
        yield _fault(hang, blamed)
    else:
        alike = _health_of([device for device in sick if device.host == sick[0].host])
        summary = _("No stuck rank is shown to be at fault on {devices}.", devices=alike)
        yield warning(
            summary, _leave_out(job, sick[0]), evidence=[sick[0].quote], may_be_cause=True
        )


def _fault(hang: _Hang, blamed: list[int]) -> Finding:
    job, first, stalled = hang.job, hang.placed[blamed[0]].device, hang.job.wait_graph.stalled
    own = list(dict.fromkeys(hang.placed[rank].device for rank in blamed))
    here = [device for device in own if device.host == first.host]
    on = _health_of(here)
    if own != here:
        on = _(
            "{devices}, and on {count} sick cards of other nodes",
            devices=on,
            count=len(own) - len(here),
        )
    if call := hang.waiting.get(blamed[0]):
        summary = _n(
            "{Ranks} is stuck in {call} on {devices}.",
            "{Ranks} are stuck in {call} on {devices}.",
            blamed,
            call=call,
            devices=on,
        )
    else:
        summary = _n(
            "{Ranks} waits for {absent}, on {devices}.",
            "{Ranks} wait for {absent}, on {devices}.",
            hang.waiting,
            absent=blamed,
            devices=on,
        )
    # Its wait may be for a rank of which nothing is known.
    is_shown = hang.awaited or all(rank in job.tree.ranks for rank in job.unseen_ranks)
    library = BY_DEVICE.get(first.kind)
    ask = library and library.health.format(first.address or first.number)
    return Finding(
        Kind.DEVICE_FAULT,
        "likely",
        summary,
        *accuse(blamed, is_shown),
        hosts=[device.host for device in own],
        table=_table(hang),
        evidence=[*_evidence(hang, blamed), *say.chain(job, stalled[:2])],
        next_steps=[
            _leave_out(job, first),
            _("See what is wrong with it: {command}", command=ask) if ask else "",
        ],
        waits=say.edges(job, stalled),
    ).at(stalled[0] if stalled else None)


def _table(hang: _Hang) -> list[tuple[str, ...]]:
    alike: dict[tuple[bool, str, str, str], list[int]] = defaultdict(list)
    for rank in sorted({*hang.waiting, *hang.awaited} & hang.placed.keys()):
        own = hang.placed[rank].device
        alike[not own.sick, own.host, own.health or _("unknown"), hang.place_of(rank)].append(rank)
    return [
        (name_ranks(ranks, 4), say.devices(devices), *key[2:])
        for key, ranks in sorted(alike.items())[:_MOST_ROWS]
        for devices in [list(dict.fromkeys(hang.placed[rank].device for rank in ranks))]
    ]


def _evidence(hang: _Hang, blamed: list[int]) -> Iterator[str]:
    rank, job = blamed[0], hang.job
    origin = say.path(job.stacks.snapshots.get(rank))
    if not origin and (set_up := hang.set_ups.get(rank)):
        process = job.ranks[rank].process
        origin = say.origin(process, job.call_by_id(process, set_up.began.call))
    if origin:
        yield _("Rank {rank} is at {place}", rank=rank, place=origin)
    if inferred := [rank for rank in blamed if hang.placed[rank].inferred]:
        yield _("The card of {ranks} is inferred from LOCAL_RANK.", ranks=inferred)
    yield hang.placed[rank].device.quote


def _health_of(devices: list[Device]) -> str:
    healths = _(" or ").join(dict.fromkeys(device.health for device in devices))
    return _("{devices}, whose health is {health}", devices=say.devices(devices), health=healths)


def _leave_out(job: Job, sick: Device) -> str:
    well = [device.number for device in job.devices.by_host[sick.host].values() if not device.sick]
    if not well or sick.kind not in BY_DEVICE:
        return _("Run without {host}.", host=sick.host or _("that node"))
    setting = f"{BY_DEVICE[sick.kind].visible}={','.join(well)}"
    return _("Use only the healthy cards: {setting}", setting=setting)
