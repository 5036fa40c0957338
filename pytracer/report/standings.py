"""The table of `pytracer watch`: where the ranks are, with like ranks folded."""

from collections import defaultdict

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Kind
from pytracer.analysis.model import SECOND, BlockedCall, Diagnosis, Job, RankState
from pytracer.analysis.model.processes.rendezvous import waiting_agent
from pytracer.common.message import _, _n, duration, name_ranks
from pytracer.report.columns import aligned
from pytracer.report.printable import printable
from pytracer.report.text import headline

_QUIET_NS = 2 * SECOND
_MOST_ROWS = 20


def render_standings(diagnosis: Diagnosis) -> str:
    job, verdict = diagnosis.job, diagnosis.report.verdict
    rows = _rows(job, set(verdict.culprits))
    lines = aligned([(_("RANKS"), _("POSITION"), _("STATE"), _("FOR")), *rows[:_MOST_ROWS]])
    if len(rows) > _MOST_ROWS:
        lines.append(_("and {count} more rows", count=len(rows) - _MOST_ROWS))
    title = _("No fault") if verdict.kind is Kind.HEALTHY else headline(verdict)
    outcome = _("{title}. {summary}", title=title, summary=verdict.summary)
    said = [_("Run {name}", name=job.trace.name), "", *lines, "", outcome]
    return "\n".join(map(printable, said))


def _rows(job: Job, culprits: set[int]) -> list[tuple[str, ...]]:
    alike: dict[tuple[str, str], list[int]] = defaultdict(list)
    for rank in sorted({*job.ranks, *job.tree.ranks}):
        alike[_standing(job, rank)].append(rank)
    if unseen := [rank for rank in job.unseen_ranks if rank not in job.tree.ranks]:
        alike["", _("no trace")] = unseen
    rows: list[tuple[str, ...]] = []
    for standing, ranks in sorted(alike.items(), key=lambda pair: culprits.isdisjoint(pair[1])):
        quiet = max(_quiet_ns(job.ranks.get(rank)) for rank in ranks)
        rows.append(
            (name_ranks(ranks, 4), *standing, duration(quiet) if quiet >= _QUIET_NS else "")
        )
    for agent in filter(None, (waiting_agent(t) for t in job.tree.tasks if t.is_launcher)):
        who = _("launcher on {host}", host=agent.task.host)
        rows.append((who, "rendezvous", say.stance(agent), duration(agent.waited_ns)))
    return rows


def _standing(job: Job, rank: int) -> tuple[str, str]:
    state = job.ranks.get(rank)
    process = state.process if state else job.tree.ranks[rank].process
    held = job.wait_graph.held_by.get(rank)
    step = job.stacks.setup_step(rank) if rank in job.tree.ranks else ""
    position = _own_position(job, held[0], rank) if held else step or _last_position(job, state)
    is_stalled = held and held[0] in job.wait_graph.stalled
    if process.ending:
        return position, say.first_line(say.ending(process.ending), 60)
    if held and is_stalled and held[0].awaited:
        return position, _("waits for {ranks:4}", ranks=held[0].awaited)
    if step or is_stalled:
        return position, _n("waits", "wait", 1)
    if rank in job.stacks.snapshots:
        return position, say.stall(job.stacks.cause(rank)).clause
    if state is None:
        return position, _("starting")
    return position, _("in host code") if _quiet_ns(state) >= _QUIET_NS else _("running")


def _own_position(job: Job, blocked: BlockedCall, rank: int) -> str:
    """In a mismatch, the ranks at one position are in different calls."""
    wait = next(wait for wait in blocked.waits if wait.rank == rank)
    return say.position(blocked.group, job.call_of(wait))


def _last_position(job: Job, state: RankState | None) -> str:
    last = state and job.last_call(state)
    return _("after {call}", call=say.position(*last)) if last else _("no collective yet")


def _quiet_ns(state: RankState | None) -> int:
    if state is None or state.process.ending:
        return 0
    return state.until_ns - state.phase.time_ns if state.phase else state.idle_ns
