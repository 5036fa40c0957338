"""The job's own text, cut to length."""

from collections.abc import Sequence

from pytracer.analysis.model import Job, LogMessage
from pytracer.common.message import _
from pytracer.common.shortening import shortened


def first_line(text: str, most: int = 200) -> str:
    return shortened(text.strip().partition("\n")[0], most)


def short_list(values: Sequence[int], most: int = 8) -> str:
    return f"[{', '.join(map(str, values[:most]))}{', ...' if len(values) > most else ''}]"


def quotes(messages: Sequence[LogMessage], most: int = 4) -> list[str]:
    """One for each line, though a line can hold several messages."""
    by_line: dict[str, str] = {}
    for message in messages[: most * 8]:
        by_line.setdefault(message.event.quote.partition(": ")[0], message.event.quote)
    return list(by_line.values())[:most]


def trace_next_time(job: Job) -> str:
    """With the job's own command, where a log shows a short one."""
    commands = map(" ".join, job.logs.commands)
    command = next((c for c in commands if ".py" in c and len(c) <= 160), "COMMAND")
    return _("Trace the next run, on every node: pytracer run -- {command}", command=command)
