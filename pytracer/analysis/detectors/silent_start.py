"""A log that stops, or is interrupted, before the job has assembled."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytracer.analysis.describe import describe_stack
from pytracer.analysis.failures import Failure, classify
from pytracer.analysis.finding import Confidence, Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.stated_causes import CAUSES
from pytracer.analysis.statements import (
    RUNNING,
    Statement,
    Statements,
    quotes,
    statements_of,
    trace_next_time,
    with_position,
)

_ASSEMBLING = re.compile(
    r"next_rendezvous|_create_c10d_store|_\w+_rendezvous_handler|_store_based_"
)
_MAKING_GROUP = ("new_group", "init_process_group")
_INTERRUPTED = re.compile(r"[\w.]*(KeyboardInterrupt|SignalException)")
_LOOPBACK = re.compile(r"127\.|localhost")


def detect(job: Job) -> Iterator[Finding]:
    said = statements_of(job)
    if not said.only_logs or said(*RUNNING, "finished"):
        return
    for kind, confidence, summary, found in (*_gave_up(said), *_fell_silent(said)):
        cause = CAUSES["queued" if kind is Kind.NEVER_LAUNCHED else "join_timeout"]
        advice = "Every rank must call new_group, in the same order, member or not."
        stack = describe_stack(found[0].stack)
        finding = Finding(
            kind,
            confidence,
            summary,
            evidence=(*quotes(found), *([f"  at {stack}"] if stack else [])),
            next_steps=(advice if kind is Kind.COMM_INIT else cause.advice, trace_next_time(job)),
        )
        yield with_position(job, finding)
        return


Sign = tuple[Kind, Confidence, str, list[Statement]]


def _gave_up(said: Statements) -> Iterator[Sign]:
    if said("clients_missing", "join_timeout", "store_unreachable", "port_in_use", "id_wait"):
        return
    for raised in said("exception"):
        waited = classify(raised.text) is Failure.TIMEOUT or _INTERRUPTED.match(raised.text)
        functions = [frame.function for frame in raised.stack]
        if waited and "new_group" in functions:
            yield (
                Kind.COMM_INIT,
                "likely",
                "A group was never joined by all of its ranks.",
                [raised],
            )
        elif waited and any(_ASSEMBLING.match(f) or f in _MAKING_GROUP for f in functions):
            summary = "A process gave up, or was stopped, while it waited for the others to join."
            yield Kind.RENDEZVOUS, "likely", summary, [raised]


def _fell_silent(said: Statements) -> Iterator[Sign]:
    waiting = said("store_barrier_wait")[-1:]
    if waiting and not said.follows(waiting[0], "store_barrier_done", "bar"):
        summary = "The log ends while ranks wait for the others to join the store."
        yield Kind.RENDEZVOUS, "possible", summary, waiting
    for submitted in (s for s in said("submitted")[-1:] if s.fields.get("then_silence")):
        if not said("no_resources", "worker"):
            summary = "The task was submitted, and nothing shows that the scheduler started it."
            yield Kind.NEVER_LAUNCHED, "likely", summary, [submitted]
    banners = [banner for banner in said("banner") if banner.fields.get("then_silence")]
    if banners and not said.job_failed and not said("worker") and not _on_one_node(said):
        summary = (
            "The launcher printed its banner and no worker ever spoke, so the nodes most likely "
            "never assembled."
        )
        several = said("master", "nodes")
        yield Kind.RENDEZVOUS, "likely" if several else "possible", summary, [*several, banners[-1]]


def _on_one_node(said: Statements) -> bool:
    if counts := [int(statement.fields["count"]) for statement in said("nodes")]:
        return max(counts) == 1
    masters = said("master")
    return bool(said("one_node")) or any(_LOOPBACK.match(s.fields["host"]) for s in masters)
