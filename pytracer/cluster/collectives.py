"""Real collectives: within each node, between pairs of nodes, and across all."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from pytracer.cluster.cures import CURES, INTERFACE
from pytracer.cluster.exchange import hosts
from pytracer.cluster.hub import Node, command
from pytracer.cluster.network import variable_of
from pytracer.cluster.tournament import Pair, blame, tournament
from pytracer.cluster.wire import Order, Part, Standing, Try
from pytracer.common.checks import Result
from pytracer.common.libraries import LIBRARIES

Team = Sequence[tuple[Node, Sequence[int]]]  # nodes, each with the devices that take part
_SLOW_BYTES_PER_SECOND = 25e6  # a fifth of gigabit Ethernet
_SLOWER_THAN_USUAL = 4
_MOST_EXAMINED = 3
_STUCK_IN = {
    "start": "did not start",
    "device": "hung on its device",
    "meeting": "hung in init_process_group",
    "collective": "hung in an all_reduce",
    "timing": "hung in a larger all_reduce",
}


@dataclass(frozen=True)
class Outcome:
    standings: list[Standing]

    @property
    def speed(self) -> float:
        return min(own.bytes_per_second for own in self.standings)

    @property
    def passed(self) -> bool:
        """On a very slow link, time runs out while the speed is measured."""
        if any(own.error for own in self.standings):
            return False
        is_done = all(own.stage == "done" for own in self.standings)
        return is_done or 0 < self.speed < _SLOW_BYTES_PER_SECOND / 100

    @property
    def trouble(self) -> str:
        error = next((own.error for own in self.standings if own.error), "")
        stages = {own.stage for own in self.standings}
        stuck = next((text for stage, text in _STUCK_IN.items() if stage in stages), "")
        return f"failed with {error}" if error else stuck


class Collectives:
    def __init__(self, nodes: Sequence[Node], seconds: float):
        self._nodes, self._seconds = nodes, seconds
        self._backend = nodes[0].hello.backend

    def results(self, across: bool) -> Iterator[Result]:
        is_sound = yield from self._within_nodes()
        if not self._nodes[1:]:
            return
        if not (is_sound and across):
            yield Result("all nodes", "not checked", "what failed above would hide the result")
        elif (yield from self._in_pairs()):
            yield from self._all_together()

    def _run(self, teams: Sequence[Team], cure: str = "") -> list[Outcome]:
        parts: dict[Node, list[Part]] = defaultdict(list)
        for team in teams:
            first, size, rank = team[0][0].hello, sum(len(own) for _, own in team), 0
            for node, devices in team:
                store = first.routed.ip if team[1:] else ""
                parts[node].append(Part(store, first.free_port, rank, size, list(devices)))
                rank += len(devices)
        orders: dict[Node, Order] = {
            node: Try(own, cure, node.hello.routed.interface) for node, own in parts.items()
        }
        said = {node: iter(own.standings) for node, own in command(orders, self._seconds).items()}
        return [Outcome([own for node, _ in team for own in next(said[node])]) for team in teams]

    def _within_nodes(self) -> Generator[Result, None, bool]:
        outcomes = self._run([_whole([node]) for node in self._nodes])
        failed = [(n, own) for n, own in zip(self._nodes, outcomes, strict=True) if not own.passed]
        for node, outcome in failed[:_MOST_EXAMINED]:
            yield from self._examine(node, outcome)
        if others := [node for node, _ in failed[_MOST_EXAMINED:]]:
            yield Result("within nodes", "FAILED", f"the all_reduce also failed on {hosts(others)}")
        if not failed:
            yield Result("within nodes", "ok", f"an all_reduce over {self._backend} works on each")
        return not failed

    def _examine(self, node: Node, outcome: Outcome) -> Iterator[Result]:
        cards, library = node.hello.cards, LIBRARIES.get(self._backend)
        sick = [n for n, own in enumerate(outcome.standings) if own.stage == "device"]
        # After an error, ranks that are still starting get little time.
        if any(outcome.standings[n].error for n in sick):
            sick = [n for n in sick if outcome.standings[n].error]
        how, links = f"it {outcome.trouble}", list[Pair]()
        if library and not sick and len(cards) > 2:
            played = tournament(
                len(cards),
                lambda pairs: [o.passed for o in self._run([[(node, p)] for p in pairs])],
            )
            sick, links = blame(played)
            how = f"with it the ranks {outcome.trouble}, and without it they pass"
            links = links if any(played.values()) else []
        if library and 0 < len(sick) < len(cards):
            kind, well = library.device.upper(), [c for n, c in enumerate(cards) if n not in sick]
            text = f"{kind} {', '.join(cards[n] for n in sick)} of {node.host} is at fault: {how}"
            fix = f"Leave it out: {library.visible}={','.join(well)}. See what is wrong: "
            yield Result("cards", "FAILED", text, fix + library.health.format(cards[sick[0]]))
            return
        between = "".join(f", also between cards {cards[a]} and {cards[b]}" for a, b in links[:1])
        text = f"the ranks of {node.host} {outcome.trouble}{between}"
        yield self._with_cure("within nodes", text, [node])

    def _in_pairs(self) -> Generator[Result, None, bool]:
        nodes, outcomes = self._nodes, dict[Pair, Outcome]()

        def play(pairs: list[Pair]) -> list[bool]:
            found = self._run([_whole([nodes[a], nodes[b]]) for a, b in pairs])
            outcomes.update(zip(pairs, found, strict=True))
            return [own.passed and own.speed >= _SLOW_BYTES_PER_SECOND for own in found]

        tournament(len(nodes), play)
        culprits, links = blame({pair: own.passed for pair, own in outcomes.items()})
        for index in culprits[:_MOST_EXAMINED]:
            pair = next(pair for pair in outcomes if index in pair)
            text = f"{nodes[index].host} is at fault: with it the ranks {outcomes[pair].trouble}, "
            yield self._with_cure("pairs", text + "and without it they pass", _of(nodes, pair))
        for pair in links[:1]:
            more = f", and so did {len(links) - 1} more pairs" if links[1:] else ""
            text = f"between {_names(nodes, pair)} the ranks {outcomes[pair].trouble}{more}"
            yield self._with_cure("pairs", text, _of(nodes, pair))
        if culprits or links:
            yield Result("all nodes", "not checked", "a pair of them failed")
            return False
        yield from _speeds(nodes, {pair: own.speed for pair, own in outcomes.items()})
        return True

    def _all_together(self) -> Iterator[Result]:
        if self._nodes[2:] and not (outcome := self._run([_whole(self._nodes)])[0]).passed:
            text = f"the pairs work, but all together the ranks {outcome.trouble}"
            yield self._with_cure("all nodes", text, self._nodes)
        else:
            ranks = sum(node.hello.ranks for node in self._nodes)
            yield Result("all nodes", "ok", f"an all_reduce over {ranks} ranks works")

    def _with_cure(self, name: str, text: str, nodes: Sequence[Node]) -> Result:
        backend, across = self._backend, len(nodes) > 1
        strays = [n for n in nodes if n.hello.chosen.get(backend) != n.hello.routed]
        cures = [
            own for own, c in CURES.items() if (c.backend, c.across_nodes) == (backend, across)
        ]
        for cure in [INTERFACE] * bool(strays) + cures:
            if self._run([_whole(nodes)], cure)[0].passed:
                if cure != INTERFACE:
                    return Result(
                        name, "FAILED", text, f"It works with {cure}. {CURES[cure].meaning}"
                    )
                own = (
                    f"{variable_of(backend)}={n.hello.routed.interface} on {n.host}"
                    for n in strays[:4]
                )
                return Result(name, "FAILED", text, f"It works with {', '.join(own)}.")
        library = LIBRARIES.get(backend)
        logs = library and (library.log_switch or library.log_files)
        look = f"For the library's own account, see {logs}." if logs else "Check the network."
        return Result(name, "FAILED", text, f"None of the usual settings helps. {look}")


def _whole(nodes: Sequence[Node]) -> Team:
    return [(node, range(node.hello.ranks)) for node in nodes]


def _of(nodes: Sequence[Node], pair: Pair) -> list[Node]:
    return [nodes[index] for index in pair]


def _names(nodes: Sequence[Node], pair: Pair) -> str:
    return " and ".join(node.host for node in _of(nodes, pair))


def _speeds(nodes: Sequence[Node], speeds: dict[Pair, float]) -> Iterator[Result]:
    usual = statistics.median_high(speeds.values())
    least = max(usual / _SLOWER_THAN_USUAL, _SLOW_BYTES_PER_SECOND)
    culprits, links = blame({pair: speed >= least for pair, speed in speeds.items()})
    best = max(speeds.values())
    others = f", against {_rate(best)} elsewhere" if best >= least else ""
    fix = "Check the cable, the port's speed (ethtool, ibstat) and traffic limits (tc qdisc)."
    for index in culprits:
        speed = max(own for pair, own in speeds.items() if index in pair)
        yield Result(
            "pairs", "note", f"the link of {nodes[index].host} is slow: {_rate(speed)}{others}", fix
        )
    for pair in links[:_MOST_EXAMINED]:
        text = f"the link between {_names(nodes, pair)} is slow: {_rate(speeds[pair])}{others}"
        yield Result("pairs", "note", text, fix)
    if not (culprits or links):
        yield Result(
            "pairs", "ok", f"{len(speeds)} tried; the slowest has {_rate(min(speeds.values()))}"
        )


def _rate(bytes_per_second: float) -> str:
    return f"{bytes_per_second * 8 / 1e6:,.0f} Mbit/s"
