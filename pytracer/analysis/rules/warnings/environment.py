"""Settings that are known to cause hangs, each with its fix."""

import re
from collections import defaultdict
from dataclasses import replace

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Findings, warning
from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.processes.devices import Device
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.analysis.rules.rule import rule
from pytracer.common.launchers import mentions_forking_launcher
from pytracer.common.libraries import BY_DEVICE
from pytracer.common.message import N_, _, _n, sentences
from pytracer.common.patterns import lazy_pattern
from pytracer.common.ranges import unfold

_BINDING = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
_UNBIND = N_(
    "Unset OMP_PROC_BIND and OMP_PLACES: importing torch binds the launcher to one CPU, and "
    "every rank and worker inherits that."
)
_WORKER_OPTION = lazy_pattern(r"--?[\w-]*(workers|num[_-]proc)(=|$)")
_UNREAD = {
    "NPU_VISIBLE_DEVICES": "npu",
    "ASCEND_RT_VISIBLE_DEVICE": "npu",
    "ASCEND_NPU_VISIBLE_DEVICES": "npu",
    "CUDA_VISIBLE_DEVICE": "gpu",
    "GPU_VISIBLE_DEVICES": "gpu",
}


@rule("warnings.environment")
def environment(job: Job) -> Findings:
    tree = job.tree
    cpus = list(_squeezed(tree)) or _binding_in_command(tree)
    for finding in (*cpus, *_unread_lists(job), *_unordered_list(tree), *_rank_as_node_rank(tree)):
        yield replace(finding, may_be_cause=True, is_headline=True)
    for finding in (*_shared_devices(job), *_iommu(job)):
        yield replace(finding, may_be_cause=True)


def _rank_as_node_rank(tree: ProcessTree) -> Findings:
    for task in (task for task in tree.tasks if "NNODES" in task.environment):
        known, command = task.environment, " ".join(task.command)
        reads_it = re.search(r"llamafactory-cli|\bswift (sft|pt|rlhf)", command)
        is_unset = "NODE_RANK" not in known and known.get("NNODES", "1") != "1"
        if reads_it and is_unset and "RANK" in known and "LOCAL_RANK" not in known:
            yield warning(
                _("RANK is set, but this launcher reads NODE_RANK, so every node is node 0."),
                _("Set {setting} instead.", setting=f"NODE_RANK={known['RANK']}"),
                evidence=[task.description.quote],
            )
            return


def _iommu(job: Job) -> Findings:
    if (said := job.logs("iommu")) and not job.logs("training", "finished"):
        yield warning(
            _("RCCL misses iommu=pt, without which it can hang. Virtual machines say so falsely."),
            _("Add iommu=pt to the kernel's command line. NCCL_P2P_DISABLE=1 tests it at once."),
            evidence=say.quotes(said, 1),
        )


def _squeezed(tree: ProcessTree) -> Findings:
    """A one-CPU mask alone is no fault: mpirun gives each rank its own."""
    by_host: dict[str, list[Task]] = defaultdict(list)
    for task in tree.ranks.values():
        by_host[task.host] += [task, *task.descendants()]
    cpus: dict[str, int] = defaultdict(int)
    for task in tree.tasks:
        cpus[task.host] = max(cpus[task.host], task.description.cpus)
    for host, tasks in by_host.items():
        masks = {task.description.affinity for task in tasks} - {""}
        if len(tasks) < 2 or len(masks) != 1:
            continue
        mask, bound = masks.pop(), _binding_of(tasks[0])
        available = cpus[host]
        # OMP_PLACES=cores binds to the two hardware threads of one core.
        if len(unfold(mask)) > (2 if bound else 1) or available <= len(unfold(mask)):
            continue
        idle = max((s.idle_cpus for task in tasks for s in task.snapshots[-1:]), default=0)
        others = N_("while {idle} of its {count} CPUs idle") if idle else N_("of {count}")
        summary = _(
            "All {count} ranks and workers on {host} share CPU {mask}, {others}. That is slow "
            "enough to look like a hang.",
            count=len(tasks),
            host=host,
            mask=mask,
            others=_(others, idle=idle, count=available),
        )
        advice = (
            _UNBIND if bound else N_("Give the job more CPUs: check taskset and srun's --cpu-bind.")
        )
        yield warning(
            summary, _(advice), evidence=[bound and _("They run with {setting}", setting=bound)]
        )
        return


def _binding_in_command(tree: ProcessTree) -> Findings:
    """Where no process was measured, as in a batch script or before any rank has started."""
    if any(task.description.affinity for task in tree.ranks.values()):
        return
    for task in tree.tasks:
        has_workers = any(map(_WORKER_OPTION.match, task.command))
        if (has_workers or mentions_forking_launcher(task.command)) and (
            bound := _binding_of(task)
        ):
            summary = _(
                "With {setting}, every rank and forked worker of a node shares one CPU.",
                setting=bound,
            )
            yield replace(
                warning(summary, _(_UNBIND), evidence=[task.description.quote]), confidence="likely"
            )
            return


def _binding_of(task: Task) -> str:
    if task.environment.get("OMP_PROC_BIND", "").lower() == "false":
        return ""
    return " ".join(f"{n}={task.environment[n]}" for n in _BINDING if task.environment.get(n))


def _unread_lists(job: Job) -> Findings:
    for name, kind in _UNREAD.items():
        right = BY_DEVICE[kind].visible
        setters = [task for task in job.tree.tasks if task.environment.get(name)]
        if not setters or any(right in task.environment for task in setters):
            continue
        value = setters[0].environment[name]
        listed = re.findall(r"[\w-]+", value)
        strays = [
            _(
                "Rank {rank} is on {device}, which that list leaves out.",
                rank=rank,
                device=own.device,
            )
            for rank, task in job.tree.ranks.items()
            if task in setters and (own := job.devices.of(task)) and own.device.number not in listed
        ]
        fixed = ",".join(_ascending(listed) if kind == "npu" else listed)
        yield warning(
            _("{setting} has no effect: nothing reads that variable.", setting=f"{name}={value}"),
            _("Set {setting} instead.", setting=f"{right}={fixed}"),
            evidence=[setters[0].description.quote, *strays[:4]],
        )


def _unordered_list(tree: ProcessTree) -> Findings:
    name = BY_DEVICE["npu"].visible
    for task in (task for task in tree.tasks if name in task.environment):
        value = task.environment[name]
        fixed = ",".join(_ascending(re.findall(r"\d+", value)))
        if re.fullmatch(r"[\d, ]+", value) and value.strip(", ") != fixed:
            summary = _(
                "{setting} is not read in full: it must ascend, and have no spaces.",
                setting=f"{name}={value}",
            )
            advice = _("Set {setting}.", setting=f"{name}={fixed}")
            yield warning(summary, advice, evidence=[task.description.quote])
            return


def _ascending(ids: list[str]) -> list[str]:
    return sorted(ids, key=lambda id_: (len(id_), id_))


def _shared_devices(job: Job) -> Findings:
    users: dict[Device, list[int]] = defaultdict(list)
    for rank, task in job.tree.ranks.items():
        if task.host and (placed := job.devices.of(task)) and not placed.inferred:
            users[placed.device].append(rank)
    shared = [(device, ranks) for device, ranks in users.items() if len(ranks) > 1]
    for device, ranks in shared[:1]:
        summary = _("{Ranks} share {device}.", ranks=ranks, device=say.devices([device]))
        more = _n(
            "So it is on {count:,} more device.",
            "So it is on {count:,} more devices.",
            len(shared) - 1,
        )
        advice = _(
            "Give each rank its own device: call set_device(LOCAL_RANK) before the first "
            "collective, and start no more ranks on a node than it has devices."
        )
        # Containers with one host name can each see a device 0.
        yield replace(
            warning(sentences(summary, more if shared[1:] else ""), advice), confidence="likely"
        )
