"""How far the job in a log got: its last step, and whether it reached its end."""

from __future__ import annotations

import re
from typing import NamedTuple

from pytracer.analysis.model.log_messages import LogMessage, LogMessages
from pytracer.common.patterns import lazy_pattern

# Work that one rank does alone. A training bar stands still during a hang, and proves nothing.
_SOLITARY = lazy_pattern(
    r"tokeniz|\bmap\b|filter|convert|preprocess|generating|download|fetching|loading|saving|"
    r"writing|upload|packing|grouping|extract|caching|examples/s|ba/s|B/s",
    re.IGNORECASE,
)
_PROGRESS = ("step", "bar", "training", "saving", "saved", "evaluating", "evaluated", "finished")
_OTHER_SIGNS = ("worker", "banner", "launcher", "submitted", "start", "exit")
# What is begun, and what shows it done.
_TASKS = {
    "saving": ("saved", "evaluating", "evaluated", "finished"),
    "evaluating": ("evaluated", "finished"),
    "loop_over": ("saved", "evaluated", "finished"),
}
_LINE_CHARS = 400
_EXITS = ("teardown", "worker_exit", "job_exit")


class LogEnding(NamedTuple):
    end: LogMessage  # the last line which says that the work is over
    unfinished: LogMessage | None = None  # what began after training, and is not shown done


def is_solitary(bar: LogMessage) -> bool:
    return bool(_SOLITARY.search(f"{bar.details.title} {bar.details.rate}"))


def is_complete(counter: LogMessage) -> bool:
    return counter.details.done == counter.details.total


def last_step(logs: LogMessages) -> LogMessage | None:
    last = _last([m for m in logs("step", "bar") if m.what == "step" or not is_solitary(m)])
    took_no_time = last and is_complete(last) and last.details.elapsed == "00:00"
    return _last(logs("step")) if took_no_time else last


def last_sign(logs: LogMessages) -> LogMessage | None:
    sign, step = _last(logs(*_PROGRESS)) or _last(logs(*_OTHER_SIGNS)), last_step(logs)
    is_its_loss = sign and step and sign.what == "training" and sign.last - step.last < _LINE_CHARS
    return step if is_its_loss else sign


def ending(logs: LogMessages) -> LogEnding | None:
    """None unless the log shows that training is over."""
    if exited := _last(logs("job_exit")):
        return LogEnding(exited)
    step = last_step(logs)
    ran_out = step and is_complete(step) and logs.follows(step, "teardown")
    end = _last(logs("finished", "loop_over", "worker_exit", *(["teardown"] if ran_out else [])))
    losses = (m for m in logs("training") if not m.details.of)  # not those of a summary
    if end is None or any(m.event.file == end.event.file and m.last > end.last for m in losses):
        return None
    if started := logs("spawned"):
        gone = {m.parts["pid"] for m in logs("worker_exit")}
        return LogEnding(end, next((m for m in started if m.parts["pid"] not in gone), None))
    return LogEnding(end, _unfinished(logs, end))


def _unfinished(logs: LogMessages, end: LogMessage) -> LogMessage | None:
    def is_open(message: LogMessage, *proofs: str) -> bool:
        return message.last >= end.last and not logs.follows(message, *proofs, *_EXITS)

    bar = _last(logs("bar"))
    if bar and not is_complete(bar) and is_open(bar, "evaluated", "saved"):
        return bar
    begun = ((_last(logs(what)), proofs) for what, proofs in _TASKS.items())
    return next((task for task, proofs in begun if task and is_open(task, *proofs)), None)


def _last(messages: list[LogMessage]) -> LogMessage | None:
    return max(messages, key=lambda message: message.last, default=None)
