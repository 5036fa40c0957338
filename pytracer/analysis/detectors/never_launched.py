"""No rank ever started, and the submitter waits on a peer. A slow import is no fault."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pytracer.analysis.describe import describe_ending, duration, sentence
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.holdups import explain
from pytracer.analysis.hosts import Hosts, Task, hosts_of
from pytracer.analysis.job import Job
from pytracer.analysis.snapshots import Snapshot, port_of
from pytracer.analysis.whereabouts import line_of, path_of
from pytracer.launchers import REMOTE_LAUNCHERS, SCHEDULER_CLIENTS, program_of

_QUEUE_COMMANDS = {"qsub": "qstat -f", "bsub": "bjobs -l"}
_SLURM_QUEUE = "squeue --me -o '%i %T %r'"
_DOWNLOADING = re.compile(r"/(huggingface_hub|pip|torch/hub\.py|wandb|modelscope)\b")
_QUIET_IO_BYTES = 20_000


def detect(job: Job) -> Iterator[Finding]:
    hosts = hosts_of(job)
    seen = [(task, snapshot) for task in hosts.tasks if (snapshot := task.snapshot)]
    if hosts.ranks or any(task.events("launch") for task in hosts.tasks):
        return
    if not seen:
        yield from _ended_at_once(hosts)
        return
    if any("/torch/distributed/" in frame.file for _, still in seen for frame in still.stack):
        return  # a launcher's rendezvous, which has a verdict of its own
    working = any(_is_at_work(snapshot) for _, snapshot in seen)
    waiting = [(task, still, peer) for task, still in seen if (peer := _peer(hosts, task, still))]
    if waiting and not working:
        yield _waiting_submitter(*max(waiting, key=lambda found: _is_client(found[0])))
    else:
        yield _not_yet(hosts, *min(seen, key=lambda pair: len(list(pair[0].ancestors()))))


def _is_client(task: Task) -> bool:
    return program_of(task.command) in SCHEDULER_CLIENTS


def _starts_remotely(task: Task) -> bool:
    return program_of(task.command) in REMOTE_LAUNCHERS and all(
        child.is_fork or program_of(child.command) == "ssh" for child in task.children
    )


def _is_at_work(snapshot: Snapshot) -> bool:
    files = [frame.file for frame in snapshot.stack]
    loading = any("<frozen importlib" in file or _DOWNLOADING.search(file) for file in files)
    return snapshot.busy or snapshot.io_bytes > _QUIET_IO_BYTES or loading


def _peer(hosts: Hosts, task: Task, snapshot: Snapshot) -> str:
    if _is_client(task):
        # Once its tasks run, srun has a helper process, and their output comes in on its sockets.
        own = {port_of(socket.local) for socket in snapshot.sockets_that("listens")}
        running = any(port_of(s.local) in own for s in snapshot.sockets_that("connected"))
        return "" if running or (task.parent and _is_client(task.parent)) else "the scheduler"
    others = (other.snapshot_with(snapshot) for other in hosts.tasks if other.host == task.host)
    ours = {socket.local for still in others if still for socket in still.sockets}
    served = {port_of(socket.local) for socket in snapshot.sockets_that("listens")}
    for socket in (*snapshot.sockets_that("dials"), *snapshot.sockets_that("connected")):
        if socket.remote not in ours and port_of(socket.local) not in served:
            return socket.remote + (", which does not answer" if socket.state == "dials" else "")
    is_own = any(port_of(address) == port_of(snapshot.polls) for address in ours)
    return f"{snapshot.polls}, which it polls" if snapshot.polls and not is_own else ""


def _waiting_submitter(task: Task, snapshot: Snapshot, peer: str) -> Finding:
    stills = (above.snapshot_with(snapshot) for above in (task, *task.ancestors()))
    caller = next((still for still in stills if still and still.stack), None)
    at = f" at {line_of(caller)}" if caller else ""
    evidence = [f"No progress for {duration(snapshot.quiet_ns)}, and no process is at work."]
    evidence += [f"  at {path_of(caller)}"] if caller else []
    evidence += [task.command_evidence]
    if (ending := task.process.ending) and ending.how != "vanished":
        evidence.append(f"It then {describe_ending(ending)}.")
    if _is_client(task):
        queue = _QUEUE_COMMANDS.get(program_of(task.command), _SLURM_QUEUE)
        advice = f"Ask the scheduler why the job is pending: {queue}"
    else:
        advice = (
            f"Look in the log of the service at {peer.partition(',')[0]}. A scheduler may be "
            "waiting for more devices or nodes than are free, or than exist."
        )
    return Finding(
        Kind.NEVER_LAUNCHED,
        "likely",
        f"No rank has started. The submitter, {task.name}, waits{at} on {peer}.",
        evidence=tuple(evidence),
        next_steps=(advice, "If the ranks run on other nodes, add their traces."),
    )


def _ended_at_once(hosts: Hosts) -> Iterator[Finding]:
    commands = [t for t in hosts.tasks if t.process.header.origin == "trace" and t.command]
    if len(commands) < max(len(hosts.tasks), 1) or not (ending := commands[0].process.ending):
        return
    refused = _is_client(commands[0]) and ending.how == "exit" and not ending.clean
    yield Finding(
        Kind.NEVER_LAUNCHED if refused else Kind.INCONCLUSIVE,
        "possible",
        f"No rank has started. The command, {commands[0].name}, {describe_ending(ending)}.",
        evidence=(commands[0].command_evidence,),
        next_steps=("Read what it printed, or pass that log to pytracer analyze.",),
    )


def _not_yet(hosts: Hosts, task: Task, snapshot: Snapshot) -> Finding:
    if remote := next((t for t in hosts.tasks if t.snapshot and _starts_remotely(t)), None):
        return Finding(
            Kind.INCONCLUSIVE,
            "possible",
            f"No rank is on record, but {remote.name} may have started some on other nodes.",
            evidence=(remote.command_evidence,),
            next_steps=("Trace into a shared directory, or add the traces from those nodes.",),
        )
    holdup = explain(hosts, task, snapshot)
    unread = task.process.header.origin == "snapshot" and snapshot.problem
    lead = "No rank could be recognised." if unread else "No rank has started here yet."
    return Finding(
        Kind.INCONCLUSIVE,
        "possible",
        f"{lead} {sentence(f'the command, {task.name},')} {holdup.clause}.",
        evidence=holdup.evidence,
        next_steps=(holdup.advice,),
    )
