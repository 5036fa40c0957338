"""A stuck rank on a card whose health is not OK."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from pytracer.analysis.cards import VISIBLE, Card, Cards, Placement, name_cards
from pytracer.analysis.communicator_set_ups import SetUp, set_ups_of, unfinished_set_ups
from pytracer.analysis.describe import describe_origin, sentence, verb
from pytracer.analysis.describe_waits import describe_chain, edges_of, position_of
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.state import SECOND
from pytracer.analysis.stills import Stills
from pytracer.analysis.whereabouts import path_of
from pytracer.ranges import name_ranks

_MOST_ROWS = 8


class _Hang:
    """Which ranks are stuck, and which of them the others wait for."""

    def __init__(self, job: Job):
        self.job, self.stills = job, Stills(job)

    @cached_property
    def set_ups(self) -> dict[int, SetUp]:
        return {
            rank: set_up
            for rank, state in self.job.ranks.items()
            for set_up in unfinished_set_ups(state)
            if set_up.error or state.until_ns - set_up.began.time_ns >= SECOND
        }

    @cached_property
    def waiting(self) -> dict[int, str]:
        job, stills = self.job, self.stills
        places = {r: "the device's driver" for r in stills.snapshots if stills.holdup(r).in_driver}
        places |= {rank: stills.in_collectives[rank] for rank in stills.held}
        for blockage in reversed(job.wait_graph.stalled):
            places |= dict.fromkeys(blockage.waiters, position_of(job, blockage))
        for rank, set_up in self.set_ups.items():
            places[rank] = f"{set_up.group.layer.upper()} communicator set-up"
        return dict(sorted(places.items()))

    @cached_property
    def awaited(self) -> list[int]:
        job, stills = self.job, self.stills
        found = {*job.wait_graph.roots, *job.wait_graph.absent_in_driver}
        found.update(stills.in_host_code if stills.held else ())
        found.update(rank for blockage in job.wait_graph.stalled for rank in blockage.unstarted)
        keys = {s.key for s in self.set_ups.values() if s.group.size >= job.trace.world_size}
        if keys:
            came = (r for r, s in job.ranks.items() if any(u.key in keys for u in set_ups_of(s)))
            found.update(set(stills.hosts.ranks).difference(came))
        return sorted(found - set(self.set_ups))

    def has_other_cause(self, rank: int) -> bool:
        """It left, crashed, was stopped or is at work, whatever its card's health."""
        ending = self.stills.hosts.ranks[rank].process.ending
        if rank not in self.stills.snapshots:
            return ending is not None and rank not in self.waiting
        holdup = self.stills.holdup(rank)
        return holdup.certain or bool(holdup.links) or (holdup.moving and rank not in self.waiting)

    def place_of(self, rank: int) -> str:
        return f"stuck in {self.waiting[rank]}" if rank in self.waiting else "never came"


def detect(job: Job) -> Iterator[Finding]:
    hosts = hosts_of(job)
    cards = Cards(hosts)
    for host, problem in [pair for pair in cards.problems.items() if pair[1]][:1]:
        yield Finding(
            Kind.WARNING,
            "proven",
            f"Device health is unknown{f' on {host}' if host else ''}: {problem}.",
            next_steps=("That tool hangs or fails on a sick card: look in `dmesg -T` there.",),
            may_be_cause="did not answer" in problem or "says" in problem,
        )
    if not cards.sick:
        return
    hang = _Hang(job)
    placed = {rank: found for rank, task in hosts.ranks.items() if (found := cards.of(task))}
    # A rank that only waits for an absent one is a victim, on whatever card.
    stuck = hang.awaited or ([] if job.wait_graph.cycle else list(hang.waiting))
    blamed = [r for r in stuck if r in placed and placed[r].card.sick]
    blamed = [rank for rank in blamed if not hang.has_other_cause(rank)]
    yield _fault(hang, cards, placed, blamed) if blamed else _sick_cards(cards)


def _fault(hang: _Hang, cards: Cards, placed: dict[int, Placement], blamed: list[int]) -> Finding:
    job, first = hang.job, placed[blamed[0]].card
    own = list(dict.fromkeys(placed[rank].card for rank in blamed))
    here = [card for card in own if card.host == first.host]
    more = f", and on {len(own) - len(here)} sick cards of other nodes" if own != here else ""
    on = f"on {_health_of(here)}{more}"
    if blamed[0] in hang.waiting:
        summary = f"{verb(blamed, 'is', 'are')} {hang.place_of(blamed[0])} {on}."
    else:
        summary = f"{verb(list(hang.waiting), 'waits', 'wait')} for {name_ranks(blamed)}, {on}."
    # Its wait may be for a rank of which nothing is known.
    unsure = bool(job.unseen_ranks) and not hang.awaited and not hang.stills.hosts.cover(job)
    stalled = job.wait_graph.stalled
    return Finding(
        Kind.DEVICE_FAULT,
        "likely",
        sentence(summary),
        culprits=() if unsure else tuple(blamed),
        suspects=tuple(blamed) if unsure else (),
        group=stalled[0].group.ref if stalled else None,
        seq=stalled[0].seq or None if stalled else None,
        table=_table(hang, placed),
        evidence=(*_evidence(hang, placed, blamed), *describe_chain(job, stalled[:2])),
        next_steps=(_leave_out(cards, first), _ask_why(first)),
        waits=edges_of(job, stalled),
    )


def _table(hang: _Hang, placed: dict[int, Placement]) -> tuple[tuple[str, ...], ...]:
    camps: dict[tuple[bool, str, str, str], list[int]] = defaultdict(list)
    for rank in (rank for rank in sorted({*hang.waiting, *hang.awaited}) if rank in placed):
        card = placed[rank].card
        camps[not card.sick, card.host, card.health or "unknown", hang.place_of(rank)].append(rank)
    rows = [
        (name_ranks(ranks, 4), f"{name_cards(own)} of {host}", health, place)
        for (_, host, health, place), ranks in sorted(camps.items())
        for own in [list(dict.fromkeys(placed[rank].card for rank in ranks))]
    ]
    return tuple(rows[:_MOST_ROWS])


def _evidence(hang: _Hang, placed: dict[int, Placement], blamed: list[int]) -> Iterator[str]:
    rank, job = blamed[0], hang.job
    origin = path_of(hang.stills.snapshots[rank]) if rank in hang.stills.snapshots else ""
    if not origin and (set_up := hang.set_ups.get(rank)):
        process = job.ranks[rank].process
        origin = describe_origin(process, job.call_by_id(process, set_up.data["call"]))
    if origin:
        yield f"Rank {rank} is at {origin}"
    if presumed := [rank for rank in blamed if placed[rank].presumed]:
        yield f"The card of {name_ranks(presumed)} is inferred from LOCAL_RANK."
    if quote := placed[rank].card.quote:
        yield quote


def _health_of(cards: list[Card]) -> str:
    healths = " or ".join(dict.fromkeys(card.health for card in cards))
    where = f" of {cards[0].host}" if cards[0].host else ""
    return f"{name_cards(cards)}{where}, whose health is {healths}"


def _sick_cards(cards: Cards) -> Finding:
    first = cards.sick[0]
    alike = [card for card in cards.sick if card.host == first.host]
    return Finding(
        Kind.WARNING,
        "proven",
        f"No stuck rank is shown to be at fault on {_health_of(alike)}.",
        evidence=(first.quote,) if first.quote else (),
        next_steps=(_leave_out(cards, first),),
        may_be_cause=True,
    )


def _leave_out(cards: Cards, sick: Card) -> str:
    well = [card.number for card in cards.by_host[sick.host].values() if not card.sick]
    if not well or sick.kind not in VISIBLE:
        return f"Run without {sick.host or 'that node'}."
    return f"Use only the healthy cards: {VISIBLE[sick.kind]}={','.join(well)}"


def _ask_why(card: Card) -> str:
    if card.kind == "npu":
        where = f"{card.board} -c {card.chip}" if card.board else card.number
        return f"See what is wrong with it: npu-smi info -t health -i {where}"
    return f"See what is wrong with it: nvidia-smi -q -i {card.number}, and Xid lines in dmesg -T"
