"""How processes ended, by their own last words and by their launchers' reports."""

from __future__ import annotations

import re
import signal
from collections import Counter
from typing import Any

from pytracer.common.ranges import MAX_RANKS, unfold
from pytracer.ingest.mentions import Mention, Mentions
from pytracer.ingest.roster import Roster

_SIGNALS = {
    "Killed": signal.SIGKILL,
    "OutOfMemory": signal.SIGKILL,
    "Segmentation": signal.SIGSEGV,
    "Bus": signal.SIGBUS,
    "Illegal": signal.SIGILL,
    "Floating": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
    "Terminated": signal.SIGTERM,
    **signal.Signals.__members__,
}
_LAUNCHER_ERROR = re.compile(
    r"[\w.]*(ChildFailedError|CalledProcessError|ProcessRaisedException|ProcessExitedException)|"
    r".*main process disappeared"
)
_MOST_TASKS = 4096


def add_endings(mentions: Mentions, roster: Roster) -> None:
    for mention in mentions("exception", "uncaught", "out_of_memory"):
        _add_exception(mention, roster)
    for mention in mentions("crash"):
        _add_exit(roster, mention, roster.rank_of(mention), "self")
    for mention in mentions("rank_exit"):
        _add_exit(roster, mention, mention.rank("rank"), "launcher")
    # DeepSpeed prints the last rank's command, whoever died.
    for mention in mentions("deepspeed_exit", "shell_exit"):
        _add_exit(roster, mention, None, "launcher")
    _add_torchrun_exits(mentions, roster)
    _add_task_exits(mentions("task_exit"), roster)


def _add_exception(mention: Mention, roster: Roster) -> None:
    fields = mention.fields
    text = fields.get("text") or mention.quote.partition(": ")[2]
    if fields.get("survived") or _LAUNCHER_ERROR.match(text):
        return
    rank = roster.rank_of(mention)
    roster.draft(rank, mention).event(
        "exception",
        text=text,
        detail=fields.get("detail", ""),
        stack=fields.get("stack", []),
        chained=fields.get("chained", False),
        unhandled=fields.get("unhandled", mention.name == "uncaught"),
        extent=fields.get("extent", len(text)),
        **_place(mention),
    )


def _add_torchrun_exits(mentions: Mentions, roster: Roster) -> None:
    summaries = mentions("torchrun_summary")
    summarised = {m.number("pid") for m in summaries}
    stopped = {m.number("pid") for m in mentions("launcher_stop")}
    for mention in summaries:
        by = "launcher's signal" if mention.number("pid") in stopped else "launcher"
        _add_exit(roster, mention, mention.rank("rank"), by)
    for mention in mentions("torchrun_exit", "spawn_exit"):
        if (pid := mention.number("pid")) not in summarised:
            rank = roster.rank_of_pid(pid)
            if rank is None and roster.on_one_node:
                rank = mention.rank("local")
            _add_exit(roster, mention, rank, "launcher's signal" if pid in stopped else "launcher")


def _add_task_exits(exits: list[Mention], roster: Roster) -> None:
    """A Slurm task is a rank where a node has several; a node's only task may be a launcher."""
    tasks = {mention: _tasks(mention.fields["tasks"]) for mention in exits}
    per_host = Counter(m.fields["host"] for m, listed in tasks.items() for _ in listed)
    are_ranks = not roster.has_launcher and max(per_host.values(), default=0) > 1
    for mention, listed in tasks.items():
        for task in listed if are_ranks else [None]:
            _add_exit(roster, mention, task, "scheduler")


def _tasks(text: str) -> list[int | None]:
    try:
        return [task for task in unfold(text)[:_MOST_TASKS] if task < MAX_RANKS]
    except ValueError:
        return []


def _add_exit(roster: Roster, mention: Mention, rank: int | None, by: str) -> None:
    code, number = mention.number("code"), mention.number("signal")
    if "how" in mention.fields or mention.name == "crash":
        number = _SIGNALS.get("".join(mention.fields.get("how", "Segmentation").split()))
    if code is not None and code < 0:
        number = -code
    draft = roster.draft(rank, mention)
    if rank is not None:
        draft.locate(mention.fields.get("host", ""), (mention.number("pid") or 0) % (1 << 31))
    how = {"how": "signal", "code": number} if number else {"how": "exit", "code": code or 1}
    draft.event("exit", **how, by=by, local=mention.rank("local"), **_place(mention))


def _place(mention: Mention) -> dict[str, Any]:
    return {"quote": mention.quote, "file": mention.file, "order": mention.order}
