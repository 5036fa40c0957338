"""The rank that crashed, raised or was killed first."""

import signal
from collections import defaultdict
from collections.abc import Iterator

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.model.error_kinds import Failure
from pytracer.analysis.model.processes.deaths import Death
from pytracer.analysis.model.processes.traced_deaths import device_error_of, failure_of
from pytracer.analysis.model.state import VANISHED, outside_kill
from pytracer.analysis.rules.blame import accuse
from pytracer.analysis.rules.rule import rule
from pytracer.analysis.wording.errors import LESS_HOST_MEMORY, cure_for
from pytracer.common.message import N_, _, _n

_WITHOUT_A_RANK = {
    "host_memory": (
        N_("was killed because its host ran out of memory"),
        LESS_HOST_MEMORY,
    ),
    "node_failure": (
        N_("was lost with its node"),
        N_("Ask the scheduler which node failed, and why."),
    ),
    "worker_died": (
        N_("died, and the log does not say why"),
        N_("Read that worker's log, and dmesg."),
    ),
}
_FATES = {
    Failure.TIMEOUT: N_("{ranks} timed out"),
    Failure.PEER_LOST: N_("{ranks} lost the connection to a peer"),
}


@rule("failures.rank_died")
def rank_died(job: Job) -> Findings:
    if (death := job.first_death) is None:
        return
    is_quoted = not death.process.sees.process
    how, advice = say.ending(death.ending), _advice(job, death)
    if is_quoted and death.messages[0].what in _WITHOUT_A_RANK:
        how, advice = map(_, _WITHOUT_A_RANK[death.messages[0].what])
    if death.texts_differ and len(death.ranks) > 1 and death.ending.how == "exception":
        how = _("raised an error like {error}", error=say.first_line(death.ending.text).rstrip("."))
    is_open = is_quoted and not (death.is_first and death.ranks)
    summary, as_consequence = _summaries(death, how)
    yield Finding(
        Kind.RANK_DIED,
        death.confidence,
        summary,
        *accuse([*death.ranks, *death.rivals], death.is_first),
        evidence=list(_quoted(death) if is_quoted else _last_moments(job, death)),
        next_steps=[advice, say.trace_next_time(job) if is_open else ""],
        waits=say.edges(job, [blocked for blocked in death.held if blocked.awaited]),
        began_ns=death.ending.time_ns,
        is_quoted=is_quoted,
        as_consequence=as_consequence,
    ).at(death.held[0] if death.held else job.first_unfinished if is_quoted else None)


def _summaries(death: Death, how: str) -> tuple[str, str]:
    """As the cause, and as a consequence if that differs."""
    ranks = death.ranks
    who = say.who(death.process) if list(ranks) == [death.process.rank] else ranks
    if not ranks:
        return _("A process {ended}. The log does not show which rank it was.", ended=how), ""
    if not (death.is_first or death.process.sees.process):
        unsure = N_("{Who} {ended}. The log does not show why, nor that it was the first.")
        return _(unsure, who=who, ended=how), ""
    fields = {"who": who, "ended": _n("it {ended}", "each {ended}", len(ranks), ended=how)}
    if death.before_init:
        return _("{Who} died before init_process_group: {ended}.", **fields | {"who": ranks}), ""
    return _("{Who} died first: {ended}.", **fields), _("{Who} died: {ended}.", **fields)


def _advice(job: Job, death: Death) -> str:
    ending, host = death.ending, death.process.header.host or _("its host")
    who = [death.ranks[0]] if death.ranks else _("that process")
    if cure := cure_for(" ".join([ending.text, *(m.raised.detail for m in death.messages[:1])])):
        return cure
    if job.logs("host_memory") and "DataLoader worker" in ending.text:
        return _(LESS_HOST_MEMORY)
    if ending.how == "exception":
        return _("Fix that exception. What the other ranks printed follows from it.")
    if outside_kill(ending) in (signal.SIGKILL, VANISHED):
        return _(
            "That is usually the out-of-memory killer: check `dmesg -T` on {host}, and the job's "
            "memory limit.",
            host=host,
        )
    if outside_kill(ending):
        return _(
            "Find what signalled it on {host}: pre-emption, a time limit or a person.", host=host
        )
    if ending.signal == signal.SIGBUS:
        return _("That is often a full /dev/shm: enlarge it, or use fewer data workers.")
    if ending.how == "signal":
        return _("Read {who}'s stderr. PYTHONFAULTHANDLER=1 prints the crashing line.", who=who)
    return _("Read the end of {who}'s output for why it exited.", who=who)


def _quoted(death: Death) -> Iterator[str]:
    yield from (*say.quotes(death.messages, 3), say.at(say.stack(death.ending.stack)))
    for message in () if death.ranks else death.messages[:3]:
        if "--local_rank" in message.event.quote:
            yield _(
                "DeepSpeed prints the command of the last rank that it started, whichever died."
            )
            return
        if message.exit.local is not None:
            yield _(
                "It was local rank {rank} of the node that printed this.", rank=message.exit.local
            )
            return


def _last_moments(job: Job, death: Death) -> Iterator[str]:
    rank = death.ranks[0] if death.process.rank is None else death.process.rank
    state = job.ranks.get(rank)
    yield from say.quotes(death.messages, 2)
    if state and (error := device_error_of(state)):
        yield _("Its device reported {error}.", error=error)
    if stack := say.stack(death.ending.stack):
        yield _("Rank {rank} raised at {place}", rank=rank, place=stack)
    if state and (last := job.last_call(state)):
        inside = any(wait.call.call == last[1].call for wait in state.holding_waits)
        said = (
            N_("Rank {rank} was inside {call}.")
            if inside
            else N_("Rank {rank} last issued {call}.")
        )
        yield _(said, rank=rank, call=say.position(*last))
        yield say.source(death.process, last[1])
    yield from _aftermath(job, death)


def _aftermath(job: Job, death: Death) -> Iterator[str]:
    fates: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(job.ranks.keys() - set(death.ranks)):
        state = job.ranks[rank]
        if death.before_init and state.in_setup:
            fates[N_("{ranks} waited in init_process_group")].append(rank)
        elif failure := failure_of(state):
            fates[_FATES[failure]].append(rank)
        elif (ending := state.process.ending) and not state.left_cleanly:
            signalled = N_("{ranks} got the launcher's signal")
            fates[signalled if outside_kill(ending) > 0 else N_("{ranks} ended too")].append(rank)
    if fates:
        parts = _("; ").join(_(fate, ranks=ranks) for fate, ranks in fates.items())
        yield _("Consequences: {fates}.", fates=parts)
