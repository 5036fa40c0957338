"""Settings that are known to cause hangs, each with its fix."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pytracer.analysis.cards import VISIBLE, Card, Cards
from pytracer.analysis.describe import plural, sentence
from pytracer.analysis.finding import Confidence, Finding, Kind
from pytracer.analysis.hosts import Hosts, Task, hosts_of
from pytracer.analysis.job import Job
from pytracer.launchers import mentions_forking_launcher
from pytracer.ranges import name_ranks, unfold

_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
_UNBIND = (
    "Unset OMP_PROC_BIND and OMP_PLACES: importing torch binds the launcher to one CPU, and "
    "every rank and worker inherits that."
)
_WORKER_OPTION = re.compile(r"--?[\w-]*(workers|num[_-]proc)(=|$)")
_UNREAD = {
    "NPU_VISIBLE_DEVICES": "npu",
    "ASCEND_RT_VISIBLE_DEVICE": "npu",
    "ASCEND_NPU_VISIBLE_DEVICES": "npu",
    "CUDA_VISIBLE_DEVICE": "gpu",
    "GPU_VISIBLE_DEVICES": "gpu",
}


def detect(job: Job) -> Iterator[Finding]:
    hosts = hosts_of(job)
    yield from list(_squeezed(hosts)) or _binding_in_command(hosts)
    yield from _unread_device_lists(hosts)
    yield from _unordered_device_list(hosts)
    yield from _shared_devices(hosts)


def _squeezed(hosts: Hosts) -> Iterator[Finding]:
    """A one-CPU mask alone is no fault: mpirun gives each rank its own."""
    by_host: dict[str, list[Task]] = defaultdict(list)
    for task in hosts.ranks.values():
        by_host[task.host] += [task, *task.descendants()]
    for host, tasks in by_host.items():
        masks = {str(task.facts["affinity"]) for task in tasks if "affinity" in task.facts}
        if len(tasks) < 2 or len(masks) != 1:
            continue
        mask, bound = masks.pop(), _binding_of(tasks[0])
        available = max(int(t.facts.get("cpus", 0)) for t in hosts.tasks if t.host == host)
        # OMP_PLACES=cores binds to the two hardware threads of one core.
        if len(unfold(mask)) > (2 if bound else 1) or available <= len(unfold(mask)):
            continue
        idle = max((s.idle_cpus for task in tasks for s in task.snapshots[-1:]), default=0)
        others = f"while {idle} of its {available} CPUs idle" if idle else f"of {available}"
        yield _warning(
            f"All {len(tasks)} ranks and workers on {host} share CPU {mask}, {others}. That is "
            "slow enough to look like a hang.",
            _UNBIND if bound else "Give the job more CPUs: check taskset and srun's --cpu-bind.",
            evidence=[f"They run with {bound}"] if bound else [],
        )
        return


def _binding_in_command(hosts: Hosts) -> Iterator[Finding]:
    """Where no process was measured, as in a batch script or before any rank has started."""
    if any("affinity" in task.facts for task in hosts.ranks.values()):
        return
    for task in hosts.tasks:
        forks = mentions_forking_launcher(task.command) or any(
            map(_WORKER_OPTION.match, task.command)
        )
        if forks and (bound := _binding_of(task)):
            summary = f"With {bound}, every rank and forked worker of a node shares one CPU."
            yield _warning(summary, _UNBIND, _quotes(task), "likely")
            return


def _binding_of(task: Task) -> str:
    if task.environment.get("OMP_PROC_BIND", "").lower() == "false":
        return ""
    return " ".join(f"{n}={task.environment[n]}" for n in _BINDING if task.environment.get(n))


def _unread_device_lists(hosts: Hosts) -> Iterator[Finding]:
    for name, kind in _UNREAD.items():
        setters = [task for task in hosts.tasks if task.environment.get(name)]
        if not setters or any(VISIBLE[kind] in task.environment for task in setters):
            continue
        value = setters[0].environment[name]
        listed = re.findall(r"[\w-]+", value)
        cards = Cards(hosts)
        strays = [
            f"Rank {rank} is on {placed.card}, which that list leaves out."
            for rank, task in hosts.ranks.items()
            if task in setters and (placed := cards.of(task)) and placed.card.number not in listed
        ]
        yield _warning(
            f"{name}={value} has no effect: nothing reads that variable.",
            f"Set {VISIBLE[kind]}={','.join(_ascending(listed) if kind == 'npu' else listed)} "
            "instead.",
            [*_quotes(setters[0]), *strays[:4]],
        )


def _unordered_device_list(hosts: Hosts) -> Iterator[Finding]:
    name = VISIBLE["npu"]
    for task in hosts.tasks:
        value = task.environment.get(name, "")
        fixed = ",".join(_ascending(re.findall(r"\d+", value)))
        if re.fullmatch(r"[\d, ]+", value) and value.strip(", ") != fixed:
            summary = f"{name}={value} is not read in full: it must ascend, and have no spaces."
            yield _warning(summary, f"Set {name}={fixed}.", _quotes(task))
            return


def _ascending(ids: list[str]) -> list[str]:
    return sorted(ids, key=lambda id_: (len(id_), id_))


def _shared_devices(hosts: Hosts) -> Iterator[Finding]:
    cards = Cards(hosts)
    users: dict[Card, list[int]] = defaultdict(list)
    for rank, task in hosts.ranks.items():
        if task.host and (placed := cards.of(task)) and not placed.presumed:
            users[placed.card].append(rank)
    shared = [(card, ranks) for card, ranks in users.items() if len(ranks) > 1]
    for card, ranks in shared[:1]:
        more = f" So it is on {plural(len(shared) - 1, 'more device')}." if shared[1:] else ""
        yield _warning(
            sentence(f"{name_ranks(ranks)} share {card} of {card.host}.{more}"),
            "Give each rank its own device: call set_device(LOCAL_RANK) before the first "
            "collective, and start no more ranks on a node than it has devices.",
            confidence="likely",  # containers with one host name can each see a device 0
        )


def _quotes(task: Task) -> list[str]:
    return [str(task.facts["quote"])] if task.facts.get("quote") else []


def _warning(
    summary: str, fix: str, evidence: Sequence[str] = (), confidence: Confidence = "proven"
) -> Finding:
    return Finding(
        Kind.WARNING,
        confidence,
        summary,
        evidence=tuple(evidence),
        next_steps=(fix,),
        may_be_cause=True,
    )
