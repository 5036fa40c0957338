"""The first death, from whichever source knows it best."""

import signal
from collections.abc import Sequence

from msgspec import Struct

from pytracer.analysis.finding import Confidence
from pytracer.analysis.model.calls.alignment import Alignment
from pytracer.analysis.model.calls.wait_graph import BlockedCall
from pytracer.analysis.model.log_messages import LogMessage, LogMessages
from pytracer.analysis.model.processes.logged_deaths import first_logged_death, signal_of
from pytracer.analysis.model.processes.traced_deaths import first_deaths
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.analysis.model.state import ASKED_TO_STOP, SECOND, outside_kill
from pytracer.trace.process import Ending, Process

_HANG_NS = 30 * SECOND
_TOGETHER_NS = SECOND // 2


class Death(Struct, frozen=True):
    process: Process  # of the ranks that died alike, the first
    ending: Ending
    ranks: Sequence[int]  # empty if nothing shows which it was
    confidence: Confidence
    is_first: bool = True  # False if `ranks` may only have followed another
    rivals: Sequence[int] = ()  # those that died otherwise, at a time that cannot be compared
    messages: Sequence[LogMessage] = ()  # what logs say of it
    held: Sequence[BlockedCall] = ()  # the calls that it was in, or was missed in
    before_init: bool = False
    texts: Sequence[str] = ()  # of the errors that `ranks` raised

    @property
    def texts_differ(self) -> bool:
        return len({text.partition("\n")[0] for text in self.texts}) > 1


def first_death(job: Alignment, tree: ProcessTree, logs: LogMessages) -> Death | None:
    traced = filter(None, [_of_a_rank(job, logs), _before_init(job, tree)])
    return min(traced, key=lambda death: death.ending.time_ns, default=None) or _logged(job, logs)


def _of_a_rank(job: Alignment, logs: LogMessages) -> Death | None:
    if not (deaths := first_deaths(job)):
        return None
    state, ending = deaths[0]
    alike = {s.rank: e for s, e in deaths if _manner(e) == _manner(ending)}
    held = [b for b in job.wait_graph.blocked_calls if state.rank in (*b.absent, *b.waiters)]
    # On gloo it is often the innocent side of a size mismatch that aborts.
    maybe_victim = ending.signal == signal.SIGABRT and any(not b.fully_seen for b in held)
    others = (s for s, e in deaths if _manner(e) != _manner(ending))
    rivals = [s.rank for s in others if not job.can_order(s.process, state.process)]
    is_first = not (maybe_victim or rivals)
    in_hang = all(_was_killed_in_a_hang(job, s.rank, e) for s, e in deaths)
    confidence = _confidence(ending) if is_first and not in_hang else "possible"
    messages = [message for message in logs("exception", "exit") if message.rank == state.rank]
    texts = [e.text for e in alike.values()]
    return Death(
        state.process, ending, [*alike], confidence, is_first, rivals, messages, held, texts=texts
    )


def _manner(ending: Ending) -> tuple[object, ...]:
    return ending.how, ending.text.partition(":")[0] if ending.text else ending.code


def _confidence(ending: Ending) -> Confidence:
    return "likely" if ending.how == "vanished" else "proven"


def _was_killed_in_a_hang(job: Alignment, rank: int, ending: Ending) -> bool:
    """People kill the ranks of a job that hangs. Whoever those waited for comes first."""
    stuck = {(b.group, b.seq) for b in job.wait_graph.held_by.get(rank, ()) if b.awaited}
    own = (wait for wait in job.ranks[rank].holding_waits if (wait.group, wait.call.seq) in stuck)
    return bool(outside_kill(ending)) and any(w.is_long and w.waited_ns >= _HANG_NS for w in own)


def _before_init(job: Alignment, tree: ProcessTree) -> Death | None:
    """It was started as a rank, and ended badly before it made a process group."""
    if any(state.calls for state in job.ranks.values()):
        return None
    watched = {rank: task.process for rank, task in tree.ranks.items() if task.process.sees.life}
    endings = {rank: process.ending for rank, process in watched.items() if process.ending}
    early = {
        rank: ending
        for rank, ending in endings.items()
        if rank not in job.ranks and not ending.clean and outside_kill(ending) not in ASKED_TO_STOP
    }
    if not early:
        return None
    rank, ending = min(early.items(), key=lambda pair: pair[1].time_ns)
    if outside_kill(ending):  # killed along with the rest, it is only the end of a job that hung
        others = (other.time_ns for r, other in endings.items() if r != rank)
        together = any(abs(time - ending.time_ns) < _TOGETHER_NS for time in others)
        if together or (ending.how == "vanished" and tree.ranks[rank].snapshots):
            return None
    alike = {r: other for r, other in early.items() if _manner(other) == _manner(ending)}
    rivals = [r for r in early if r not in alike and not job.can_order(watched[r], watched[rank])]
    confidence = _confidence(ending)
    texts = [e.text for e in alike.values()]
    return Death(
        watched[rank],
        ending,
        [*alike],
        confidence,
        not rivals,
        rivals,
        before_init=True,
        texts=texts,
    )


def _logged(job: Alignment, logs: LogMessages) -> Death | None:
    if (found := first_logged_death(logs) if logs else None) is None:
        return None
    messages, confidence, ranks = found
    endings = {rank: s.process.ending for rank, s in job.ranks.items() if s.process.sees.life}
    seen = (endings.get(rank) for rank in ranks or (*job.unseen_ranks, *job.ranks))
    if endings and (confidence == "possible" or all(e and e.how != "vanished" for e in seen)):
        return None  # their ends were watched, and were not the first death
    first = messages[0]
    if number := signal_of(first):
        ending = Ending("signal", 0, number, number)
    elif first.what == "exception":
        ending = Ending("exception", 0, text=first.text, stack=first.stack)
    else:
        ending = Ending("exit", 0, first.exit.code or 1)
    texts = [message.text for message in messages if message.what == "exception"]
    return Death(
        first.process,
        ending,
        ranks,
        confidence,
        confidence != "possible",
        (),
        messages,
        texts=texts,
    )
