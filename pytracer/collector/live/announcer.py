"""Analyses the running job when there is reason to, and says each thing once."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from enum import Enum
from typing import Any

from pytracer.collector.live.analyst import Analyst
from pytracer.collector.live.boards import Board
from pytracer.collector.live.bulletin import Bulletin, Occasion
from pytracer.collector.live.family import Family
from pytracer.common.message import N_, _, duration, sentences
from pytracer.probe.background import in_background

_ANALYSIS_SECONDS = 600
_FINAL_ANALYSIS_SECONDS = 20
_SETTLED_KINDS = ("mismatch", "rank_died", "comm_init", "rendezvous", "device_fault")


class Reason(Enum):
    SUSPICION = 1  # only what cannot pass by itself is worth saying
    STALL = 2
    FAILURE = 3  # the job has ended badly


class Announcer:
    def __init__(
        self,
        family: Family,
        board: Board,
        bulletin: Bulletin,
        abort_on: Collection[str],
        say: Callable[[str], None],
    ):
        self._family, self._board, self._bulletin = family, board, bulletin
        self._abort_on, self._say = abort_on, say
        self._analyst = Analyst()
        self.standing: dict[str, str] = {}  # the last verdict in brief, until it clears
        self.ends_job = ""  # the kind of a verdict that calls for an abort
        self._cleared_at = math.inf  # of a stall whose end programs have yet to hear of
        self.owners = set(family.owners)  # the `run` commands of this job, on all its nodes
        self._since_ns = time.time_ns()
        self._said: set[str] = set()
        self._wanted: Reason | None = None
        self._running: tuple[Reason, Future[dict[str, Any]], float] | None = None
        self._not_before = 0.0
        self._fruitless = 0
        self._stalled_for = 0.0
        self._announced_stall = False

    @property
    def busy(self) -> bool:
        return bool(self._wanted or self._running)

    def request(self, reason: Reason) -> None:
        self._wanted = max(reason, self._wanted or reason, key=lambda wanted: wanted.value)

    def advance(self, stalled_for: float) -> None:
        self._stalled_for = max(self._stalled_for, stalled_for)
        now = time.monotonic()
        if self._running and self._running[1].done():
            (reason, answer, began), self._running = self._running, None
            # A job that goes on has new calls every time, and one that is done may run for hours.
            if reason is not Reason.STALL or answer.result().get("kind") == "healthy":
                self._analyst.dismiss()
            self._tell_of_clearing(answer.result(), began)
            # Analyses that find nothing new take an ever smaller share of a CPU.
            self._fruitless = 0 if self._tell(reason, answer.result()) else self._fruitless + 1
            self._not_before = now + (now - began) * min(max(self._fruitless - 2, 0), 50)
        due = self._wanted is Reason.STALL or now >= self._not_before
        if self._wanted and due and not self._running:
            self._running = self._wanted, in_background(self._analyse), now
            self._wanted = None

    def resumed(self, for_good: bool) -> None:
        """The job has made progress, though perhaps only on its way down."""
        self._analyst.dismiss()
        if self._announced_stall and for_good:
            self._say(
                _(
                    "the stall has cleared after {time}; the job is making progress",
                    time=self._stall(),
                )
            )
            self._cleared_at, self._not_before = time.monotonic(), 0
            self.request(Reason.SUSPICION)
        if for_good or not self._announced_stall:
            self._announced_stall, self._stalled_for = False, 0
        if self._wanted is Reason.STALL:
            self._wanted = Reason.SUSPICION
        if self._running and self._running[0] is Reason.STALL:
            self._running = Reason.SUSPICION, *self._running[1:]

    def finish(self, failed: bool) -> None:
        if not (failed or self.busy or self._board.last_report()):
            return
        verdict = self._analyse_at_exit()
        self._tell_of_clearing(verdict, time.monotonic())
        told = self._tell(Reason.FAILURE if failed else Reason.SUSPICION, verdict)
        if verdict and not told:
            self._publish(verdict, "ended")

    def conclude(self) -> None:
        """After an abort. The launcher's own messages have buried whatever was said before."""
        if not (verdict := self._analyse_at_exit()):
            return
        if verdict["is_fault"]:
            ended = _("the job was ended; traces are in {path}", path=self._board.place)
            self._say(f"{ended}\n\n{verdict['text']}")
        is_news = verdict["is_fault"] and not self.standing.get("culprits")
        self._publish(
            verdict, "verdict" if is_news and self._is_new(verdict["identity"]) else "ended"
        )

    def close(self) -> None:
        self._analyst.dismiss()
        self._bulletin.close()

    def _analyse_at_exit(self) -> dict[str, Any]:
        paths = self._board.gather(at_exit=True)
        if (verdict := self._ask(paths, _FINAL_ANALYSIS_SECONDS)) is None:
            late = N_(
                "the analysis failed or did not end within {seconds} s; for the verdict, run: "
                "pytracer analyze {path}"
            )
            self._say(_(late, seconds=_FINAL_ANALYSIS_SECONDS, path=self._board.place))
        return verdict or {}

    def _analyse(self) -> dict[str, Any]:
        return self._ask(self._board.gather(at_exit=False), _ANALYSIS_SECONDS) or {}

    def _ask(self, paths: list[str], seconds: float) -> dict[str, Any] | None:
        job = {"run": self._family.run, "since_ns": self._since_ns, "owners": list(self.owners)}
        return self._analyst.verdict({"paths": paths, **job}, seconds)

    def _publish(self, verdict: dict[str, Any], occasion: Occasion) -> None:
        self.standing = verdict["brief"] if occasion != "cleared" or verdict["proven"] else {}
        self._bulletin.publish(verdict["report"], occasion)

    def _tell_of_clearing(self, verdict: dict[str, Any], analysed_at: float) -> None:
        if verdict and analysed_at >= self._cleared_at:
            self._cleared_at = math.inf
            self._publish(verdict, "cleared")

    def _tell(self, reason: Reason, verdict: dict[str, Any]) -> bool:
        if not verdict:
            if reason is Reason.STALL and self._is_new("no answer"):
                self._announced_stall = True
                silent = N_(
                    "no progress for {time}, but the analysis gave no answer; try: pytracer "
                    "analyze {path}"
                )
                self._say(_(silent, time=self._stall(), path=self._board.place))
            return False
        is_fatal = verdict["kind"] in self._abort_on and verdict["likely"]
        is_settled = verdict["kind"] in _SETTLED_KINDS and (verdict["proven"] or is_fatal)
        if reason is Reason.SUSPICION and not is_settled:
            return False
        if verdict["is_fault"]:
            told = self._tell_fault(reason, verdict)
        else:
            told = reason is Reason.STALL and self._tell_stall(verdict)
        if told:
            self._publish(verdict, "verdict")
        if is_fatal:
            self.ends_job = verdict["kind"]
        return told

    def _tell_fault(self, reason: Reason, verdict: dict[str, Any]) -> bool:
        if not self._is_new(verdict["identity"]):
            return False
        if verdict["habit"] and not self._is_new(verdict["habit"]):
            self._announced_stall = True
            self._say(
                sentences(
                    _("no progress for {time} again.", time=self._stall()), verdict["summary"]
                )
            )
            return True
        self._announced_stall |= reason is Reason.STALL
        stalled = N_("no progress for {time}; traces are in {path}")
        lead = stalled if reason is Reason.STALL else N_("found a fault; traces are in {path}")
        lead = _(lead, time=self._stall(), path=self._board.place)
        self._say(f"{lead}\n\n{verdict['text']}\n")
        return True

    def _tell_stall(self, verdict: dict[str, Any]) -> bool:
        """No fault is shown, so a line will do. A job that is always this slow hears it once."""
        if verdict["kind"] == "healthy" and verdict["proven"]:
            return False  # the ranks are done, and the command has other work
        summary = "" if verdict["kind"] == "healthy" else verdict["summary"]
        if self._announced_stall or not self._is_new(verdict["identity"]):
            return False
        self._announced_stall = True
        lead = _("no progress for {time}, and no fault shows yet.", time=self._stall())
        self._say(sentences(lead, summary))
        for warning in filter(self._is_new, verdict["warnings"]):
            self._say(warning)
        return True

    def _is_new(self, identity: str) -> bool:
        new = identity not in self._said
        self._said.add(identity)
        return new

    def _stall(self) -> str:
        return duration(int(self._stalled_for * 1e9))
