"""The table of `pytracer watch`: where the ranks are, with like ranks folded."""

from __future__ import annotations

from collections import defaultdict

from pytracer.analysis.analyze import Diagnosis
from pytracer.analysis.describe import describe_ending, describe_position, duration
from pytracer.analysis.finding import Kind
from pytracer.analysis.job import Job
from pytracer.analysis.meetings import waiting_agent
from pytracer.analysis.state import SECOND, RankState
from pytracer.analysis.stills import Stills
from pytracer.analysis.wait_graph import Blockage
from pytracer.ranges import name_ranks
from pytracer.report.printable import printable
from pytracer.report.text import headline

_QUIET_NS = 2 * SECOND
_MOST_ROWS = 20


def render_standings(diagnosis: Diagnosis) -> str:
    job, verdict = diagnosis.job, diagnosis.report.verdict
    rows = [("RANKS", "POSITION", "STATE", "FOR"), *_rows(job, set(verdict.culprits))]
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows[: _MOST_ROWS + 1]]
    if len(rows) > _MOST_ROWS + 1:
        lines.append(f"and {len(rows) - _MOST_ROWS - 1} more rows")
    title = "No fault" if verdict.kind is Kind.HEALTHY else headline(verdict)
    said = [f"Run {job.trace.name}", "", *lines, "", f"{title}. {verdict.summary}"]
    return "\n".join(map(printable, said))


def _rows(job: Job, culprits: set[int]) -> list[tuple[str, str, str, str]]:
    stills = Stills(job)
    camps: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank in sorted({*job.ranks, *stills.hosts.ranks}):
        camps[_standing(job, stills, rank)].append(rank)
    if job.unseen_ranks and (unseen := set(job.unseen_ranks) - set(stills.hosts.ranks)):
        camps["", "no trace"] = sorted(unseen)
    rows = []
    for (position, state), ranks in sorted(camps.items(), key=lambda c: culprits.isdisjoint(c[1])):
        quiet = max(_quiet_ns(job.ranks.get(rank)) for rank in ranks)
        lasted = duration(quiet) if quiet >= _QUIET_NS else ""
        rows.append((name_ranks(ranks, 4), position, state, lasted))
    agents = filter(None, (waiting_agent(task) for task in stills.hosts.tasks if task.is_launcher))
    return rows + [
        (f"launcher on {agent.task.host}", "rendezvous", agent.stance(), duration(agent.waited_ns))
        for agent in agents
    ]


def _standing(job: Job, stills: Stills, rank: int) -> tuple[str, str]:
    state = job.ranks.get(rank)
    process = state.process if state else stills.hosts.ranks[rank].process
    held = job.wait_graph.held_by.get(rank)
    step = stills.setup_step(rank) if rank in stills.hosts.ranks else ""
    position = _own_position(job, held[0], rank) if held else step or _last_position(job, state)
    if process.ending:
        return position, describe_ending(process.ending)[:60]
    if held and held[0] in job.wait_graph.stalled:
        awaited = held[0].awaited
        return position, f"waits for {name_ranks(awaited, 4)}" if awaited else "waits"
    if step:
        return position, "waits"
    if rank in stills.snapshots:
        return position, stills.holdup(rank).clause.removeprefix("is ")
    if state is None:
        return position, "starting"
    return position, "in host code" if _quiet_ns(state) >= _QUIET_NS else "running"


def _own_position(job: Job, blockage: Blockage, rank: int) -> str:
    """In a mismatch, the ranks at one position are in different calls."""
    wait = next(wait for wait in blockage.waits if wait.rank == rank)
    return describe_position(blockage.group, job.call_of(wait))


def _last_position(job: Job, state: RankState | None) -> str:
    call = state and job.last_call(state.process)
    group = state and call and job.group_of(state.rank, call)
    return f"after {describe_position(group, call)}" if call and group else "no collective yet"


def _quiet_ns(state: RankState | None) -> int:
    if state is None or state.process.ending:
        return 0
    return state.until_ns - state.phase.time_ns if state.phase else state.idle_ns
