"""Says what the evidence lacks, so that no gap is silent."""

from collections import Counter, defaultdict

from pytracer.analysis.finding import Findings, warning
from pytracer.analysis.model import Job, RankState
from pytracer.analysis.rules.rule import rule
from pytracer.common.libraries import LIBRARIES
from pytracer.common.message import N_, _, _n
from pytracer.trace.events import Hook, Lost, TracingWarning, Trimmed, WatchdogStatus

_MOST_LINES = 8


@rule("warnings.missing_evidence")
def missing_evidence(job: Job) -> Findings:
    trace = job.trace
    if problems := [*trace.problems, *trace.unread]:
        summary = _n(
            "{count:,} file could not be read in full.",
            "{count:,} files could not be read in full.",
            len(problems),
        )
        yield warning(summary, evidence=problems)
    if job.sees.life and (unseen := [r for r in job.unseen_ranks if r not in job.tree.ranks]):
        summary = _n(
            "{Ranks} has no trace here, which proves nothing.",
            "{Ranks} have no trace here, which proves nothing.",
            unseen,
        )
        yield warning(summary, _("Copy every node's traces into one directory."))
    yield from (*_lost_records(job), *_trimmed(job), *_tracing_warnings(job), *_python_hook(job))
    if trace.others:
        listed = ", ".join(trace.others[-_MOST_LINES:])
        summary = _("This is run {name}. Also here: {names}.", name=trace.name, names=listed)
        yield warning(summary, _("Choose another with --run ID."))
    yield from _unseen_library_calls(job)


def _lost_records(job: Job) -> Findings:
    lost: dict[str, Counter[int]] = defaultdict(Counter)
    for rank, process in job.trace.ranks.items():
        for event in process.all(Lost):
            lost[event.cause or _("the ring overran")][rank] += event.records
    for cause, counts in lost.items():
        records = _n("{count:,} record", "{count:,} records", counts.total())
        summary = N_("{Ranks} lost {records} because {cause}; those were not compared.")
        yield warning(_(summary, ranks=counts, records=records, cause=cause))


def _trimmed(job: Job) -> Findings:
    if events := {r: e for r, process in job.trace.ranks.items() if (e := process.latest(Trimmed))}:
        summary = _(
            "To stay under {cap:g} MB a rank, {ranks} dropped {calls}. Old collectives were "
            "compared by digest; old messages and all_to_all splits were not.",
            cap=next(iter(events.values())).max_mb,
            ranks=events,
            calls=_n(
                "{count:,} old call", "{count:,} old calls", sum(e.calls for e in events.values())
            ),
        )
        yield warning(summary, _("PYTRACER_MAX_MB raises the cap."))


def _tracing_warnings(job: Job) -> Findings:
    told: dict[str, list[int]] = defaultdict(list)
    for process in job.trace.processes:
        for event in process.all(TracingWarning):
            told[event.text] += [] if process.rank is None else [process.rank]
    for text, ranks in list(told.items())[:_MOST_LINES]:
        yield warning(_("While tracing {who}: {problem}.", who=ranks or _("the job"), problem=text))


def _python_hook(job: Job) -> Findings:
    hooks = {rank: process.latest(Hook) for rank, process in job.trace.ranks.items()}
    if slow := {rank: hook for rank, hook in hooks.items() if hook and hook.kind == "python"}:
        summary = _(
            "{Ranks} used the Python hook, not the native one ({reason}). It is slower, and does "
            "not see the end of calls that C++ waits on, such as DDP's.",
            ranks=slow,
            reason=next(iter(slow.values())).reason,
        )
        yield warning(summary, _("pytracer doctor builds the native hook."))


def _unseen_library_calls(job: Job) -> Findings:
    for library in LIBRARIES:
        if ranks := [state.rank for state in job.traced if _is_out_of_sight(state, library)]:
            summary = _(
                "On {ranks} no call of {library} was seen below torch's, as when it is linked "
                "statically. torch's calls were compared, but what each device has reached and "
                "the set-up of communicators are missing.",
                ranks=ranks,
                library=library.upper(),
            )
            yield warning(summary, _("pytracer doctor says how this torch is linked."))
    groups = ((state.rank, own) for state in job.traced for own in state.process.groups.values())
    if late := [rank for rank, group in groups if group.layer != "torch" and not group.aligned]:
        summary = _(
            "A communicator of {ranks} was made before tracing began, so its calls are recorded, "
            "but not compared between ranks or followed on the device.",
            ranks=late,
        )
        yield warning(summary, _("Start tracing before the first communicator is made."))


def _is_out_of_sight(state: RankState, library: str) -> bool:
    queued = state.completion_unknown and not any(wait.blocked for wait in state.waits)
    if not (queued or state.process.latest(WatchdogStatus)):
        return False
    groups = state.process.groups.values()
    used = any(library in group.backend for group in groups)
    return used and all(group.layer == "torch" for group in groups)
