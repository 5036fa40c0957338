"""Versions and settings that differ between the ranks, or from those of a good run."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytracer.analysis.describe import first_line, plural
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.hosts import Hosts, Task, hosts_of
from pytracer.analysis.job import Job
from pytracer.ranges import name_ranks

_MUST_AGREE = re.compile(
    r"NCCL_(ALGO|PROTO|NET|BUFFSIZE|M(IN|AX)_(NCHANNELS|CTAS)|NTHREADS|CROSS_NIC|SOCKET_FAMILY"
    r"|(IB|P2P|SHM)_DISABLE|(NVLS|COLLNET|CUMEM)_ENABLE|IB_QPS_PER_CONNECTION)"
    r"|HCCL_(ALGO|BUFFSIZE|DETERMINISTIC|OP_EXPANSION_MODE|IF_BASE_PORT|INTRA_\w+)"
    r"|TORCH_DISTRIBUTED_DEBUG|TORCH_DIST_INIT_BARRIER|GLOO_DEVICE_TRANSPORT"
)
_NEW_EACH_RUN = re.compile(
    r"(PYTRACER|TORCHELASTIC|OMPI_COMM_WORLD|PMI)_\w+|(\w+_)?RANK|SLURM_\w*ID|TORCH_\w*CACHE\w*"
)
_OWN_NUMBER = ("--node-rank", "--local-rank", "--machine-rank", "--rank")
_UNSET, _GIVEN = "(not set)", "(given)"
_MOST_ROWS = 12


def detect(job: Job) -> Iterator[Finding]:
    hosts = hosts_of(job)
    yield from _between_ranks(hosts)
    if job.baseline is not None:
        yield _since_baseline(hosts, Hosts(job.baseline))


def _between_ranks(hosts: Hosts) -> Iterator[Finding]:
    launchers = [task for task in hosts.tasks if task.events("launch")]
    tasks = [task for task in hosts.ranks.values() if "affinity" in task.facts] or launchers
    values: dict[str, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    names = set(filter(_MUST_AGREE.fullmatch, {name for t in tasks for name in t.environment}))
    for task in tasks:
        # A library that one rank has not loaded yet is no difference. An unset variable is one.
        settings = {name: task.environment.get(name, _UNSET) for name in sorted(names)}
        for name, value in {**task.versions, **settings}.items():
            values[name][value].append(task)
    if differing := {name: camps for name, camps in values.items() if len(camps) > 1}:
        rows = [
            (name, first_line(value, 40), _name_tasks(holders))
            for name, camps in differing.items()
            for value, holders in camps.items()
        ]
        yield Finding(
            Kind.WARNING,
            "proven",
            f"The {'ranks' if hosts.ranks else 'nodes'} differ in {_listed(list(differing))}.",
            table=tuple(rows[:_MOST_ROWS]),
            next_steps=(f"Use the same {_listed(list(differing))} on every node.",),
            may_be_cause=True,
        )


def _name_tasks(tasks: list[Task]) -> str:
    if ranks := [task.rank for task in tasks if task.rank is not None]:
        return name_ranks(ranks, 4)
    return _listed(list(dict.fromkeys(task.host for task in tasks)))


def _since_baseline(hosts: Hosts, good: Hosts) -> Finding:
    # Like is compared with like: a launcher adds to the environment of its ranks.
    pairs = [
        (old, new) for old, new in zip(_roles(good), _roles(hosts), strict=True) if old and new
    ] or [(_described(good.tasks), _described(hosts.tasks))]
    if not all(old and new for old, new in pairs):
        summary = "There is nothing to compare with the baseline: no process is described in both."
        return Finding(Kind.WARNING, "proven", summary)
    changes: dict[str, tuple[str, str]] = {}
    for old, new in pairs:
        before, after = _profile(old), _profile(new)
        for name in dict.fromkeys([*after, *before]):
            unloaded = name.startswith("lib") and not (name in before and name in after)
            if before.get(name) != after.get(name) and not unloaded:
                changes.setdefault(name, (before.get(name, _UNSET), after.get(name, _UNSET)))
    if not changes:
        summary = "No version, setting or command differs from the baseline."
        return Finding(Kind.WARNING, "proven", summary)
    return Finding(
        Kind.WARNING,
        "proven",
        f"Since the baseline, {plural(len(changes), 'thing')} changed: {_listed(list(changes))}.",
        table=tuple((name, *_contrast(*pair)) for name, pair in changes.items())[: 3 * _MOST_ROWS],
        next_steps=(
            f"Undo what changed since the good run, one at a time: {_listed([*changes])}.",
        ),
        may_be_cause=True,
    )


def _roles(hosts: Hosts) -> tuple[list[Task], list[Task]]:
    launchers = [task for task in hosts.tasks if task.is_launcher]
    elastic = [task for task in launchers if task.events("launch")]
    return _described(list(hosts.ranks.values())), _described(elastic or launchers)


def _described(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if task.facts]


def _profile(tasks: list[Task]) -> dict[str, str]:
    """Each setting, with all the values that these processes have for it."""
    values: dict[str, set[str]] = defaultdict(set)
    for task in tasks:
        for name, value in _settings(task).items():
            values[name].add(value)
    return {name: " | ".join(sorted(found)) for name, found in values.items()}


def _settings(task: Task) -> Mapping[str, str]:
    kept = {k: v for k, v in task.environment.items() if not _NEW_EACH_RUN.fullmatch(k)}
    if task.rank is not None:
        kept.pop("MASTER_PORT", None)  # launchers often pick a free one
    return {**task.versions, **kept, **_arguments(task.command)}


def _arguments(command: list[str]) -> dict[str, str]:
    """Each option by its name, and the other words together."""
    options: dict[str, str] = {}
    others = []
    awaiting = ""
    for word in command[1:]:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            options[name], awaiting = value if equals else _GIVEN, "" if equals else name
        elif awaiting:
            options[awaiting], awaiting = word, ""
        else:
            others.append(word)
    kept = {name: value for name, value in options.items() if name not in _OWN_NUMBER}
    return {**kept, "command": " ".join(others)}


def _contrast(old: str, new: str) -> tuple[str, str, str]:
    """Long values lose the words that they share."""
    if max(len(old), len(new)) > 40:
        shared = set(old.split()) & set(new.split())
        old, new = (" ".join(w for w in text.split() if w not in shared) for text in (old, new))
    return first_line(old, 60) or "(nothing)", "->", first_line(new, 60) or "(nothing)"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
