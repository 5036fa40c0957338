"""A stuck rank on a card whose health is not OK."""

from __future__ import annotations

from collections.abc import Iterator

from pytracer.analysis.cards import VISIBLE, Card, Cards, name_cards
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.hosts import hosts_of
from pytracer.analysis.job import Job


def detect(job: Job) -> Iterator[Finding]:
    cards = Cards(hosts_of(job))
    if cards.sick:
        yield _sick_cards(cards)


def _sick_cards(cards: Cards) -> Finding:
    first = cards.sick[0]
    alike = [card for card in cards.sick if card.host == first.host]
    healths = " or ".join(dict.fromkeys(card.health for card in alike))
    where = f" of {first.host}" if first.host else ""
    return Finding(
        Kind.WARNING,
        "proven",
        f"The health of {name_cards(alike)}{where} is {healths}.",
        evidence=(first.quote,) if first.quote else (),
        next_steps=(_leave_out(cards, first),),
        may_be_cause=True,
    )


def _leave_out(cards: Cards, sick: Card) -> str:
    well = [card.number for card in cards.by_host[sick.host].values() if not card.sick]
    if not well or sick.kind not in VISIBLE:
        return f"Run without {sick.host or 'that node'}."
    return f"Use only the healthy cards: {VISIBLE[sick.kind]}={','.join(well)}."
