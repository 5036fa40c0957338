"""No rank ever started, and the submitter waits on a peer. A slow import is no fault."""

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind, inconclusive
from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.processes.stall_causes import explain
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.analysis.rules.rule import rule
from pytracer.common.launchers import REMOTE_LAUNCHERS, SCHEDULER_CLIENTS, program_of
from pytracer.common.message import _, duration, sentences
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.events import Launch
from pytracer.trace.snapshot import Snapshot, port_of

_QUEUE_COMMANDS = {"qsub": "qstat -f", "bsub": "bjobs -l"}
_SLURM_QUEUE = "squeue --me -o '%i %T %r'"
_DOWNLOADING = lazy_pattern(r"/(huggingface_hub|pip|torch/hub\.py|wandb|modelscope)\b")
_QUIET_IO_BYTES = 20_000
_Peer = tuple[str, str]  # its address, and how a sentence names it


@rule("startup.never_launched")
def never_launched(job: Job) -> Findings:
    tree = job.tree
    if tree.ranks or any(task.all(Launch) for task in tree.tasks):
        return
    if not (seen := [(task, snapshot) for task in tree.tasks if (snapshot := task.snapshot)]):
        yield from _ended_at_once(tree)
        return
    if any("/torch/distributed/" in frame.file for pair in seen for frame in pair[1].stack):
        return  # a launcher's rendezvous, which has a verdict of its own
    waiting = [(task, own, peer) for task, own in seen if (peer := _peer(tree, task, own))]
    if waiting and not any(_is_at_work(snapshot) for _task, snapshot in seen):
        yield _waiting_submitter(*max(waiting, key=lambda found: _is_client(found[0])))
    else:
        yield _not_yet(tree, *min(seen, key=lambda pair: len(list(pair[0].ancestors()))))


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


def _peer(tree: ProcessTree, task: Task, snapshot: Snapshot) -> _Peer | None:
    served = {port_of(socket.local) for socket in snapshot.sockets_that("listens")}
    if _is_client(task):
        # Once its tasks run, srun has a helper process, and their output comes in on its sockets.
        running = any(port_of(s.local) in served for s in snapshot.sockets_that("connected"))
        return (
            None
            if running or (task.parent and _is_client(task.parent))
            else ("", _("the scheduler"))
        )
    others = (other.snapshot_with(snapshot) for other in tree.tasks if other.host == task.host)
    ours = {socket.local for other in others if other for socket in other.sockets}
    for socket in (*snapshot.sockets_that("dials"), *snapshot.sockets_that("connected")):
        if socket.remote not in ours and port_of(socket.local) not in served:
            silent = _("{address}, which does not answer", address=socket.remote)
            return socket.remote, silent if socket.state == "dials" else socket.remote
    if snapshot.polls and all(port_of(address) != port_of(snapshot.polls) for address in ours):
        return snapshot.polls, _("{address}, which it polls", address=snapshot.polls)
    return None


def _waiting_submitter(task: Task, snapshot: Snapshot, peer: _Peer) -> Finding:
    above = (own.snapshot_with(snapshot) for own in (task, *task.ancestors()))
    caller = next((own for own in above if own and own.stack), None)
    quiet = _(
        "No progress for {time}, and no process is at work.", time=duration(snapshot.quiet_ns)
    )
    evidence = [quiet, say.at(say.path(caller)), say.command(task)]
    if (ending := task.process.ending) and ending.how != "vanished":
        evidence.append(_("It then {ended}.", ended=say.ending(ending)))
    if _is_client(task):
        queue = _QUEUE_COMMANDS.get(program_of(task.command), _SLURM_QUEUE)
        advice = _("Ask the scheduler why the job is pending: {command}", command=queue)
    else:
        advice = _(
            "Look in the log of the service at {address}. A scheduler may be waiting for more "
            "devices or nodes than are free, or than exist.",
            address=peer[0],
        )
    at = _(" at {place}", place=say.line(caller)) if caller else ""
    summary = _(
        "No rank has started. The submitter, {name}, waits{at} on {peer}.",
        name=say.name(task),
        at=at,
        peer=peer[1],
    )
    steps = [advice, _("If the ranks run on other nodes, add their traces.")]
    return Finding(Kind.NEVER_LAUNCHED, "likely", summary, evidence=evidence, next_steps=steps)


def _ended_at_once(tree: ProcessTree) -> Findings:
    if not tree.tasks or not all(task.process.sees.life and task.command for task in tree.tasks):
        return
    if ending := (task := tree.tasks[0]).process.ending:
        refused = _is_client(task) and ending.how == "exit" and not ending.clean
        yield Finding(
            Kind.NEVER_LAUNCHED if refused else Kind.INCONCLUSIVE,
            "possible",
            sentences(_("No rank has started."), _command_that(task, say.ending(ending))),
            evidence=[say.command(task)],
            next_steps=[_("Read what it printed, or pass that log to pytracer analyze.")],
        )


def _not_yet(tree: ProcessTree, task: Task, snapshot: Snapshot) -> Finding:
    if remote := next((t for t in tree.tasks if t.snapshot and _starts_remotely(t)), None):
        summary = _(
            "No rank is on record, but {name} may have started some on other nodes.",
            name=say.name(remote),
        )
        advice = _("Trace into a shared directory, or add the traces from those nodes.")
        return inconclusive(summary, advice, evidence=[say.command(remote)])
    stall = say.stall(explain(tree, task, snapshot))
    unread = task.process.sees.only_stacks and snapshot.problem
    lead = _("No rank could be recognised.") if unread else _("No rank has started here yet.")
    summary = sentences(lead, _command_that(task, stall.clause))
    return inconclusive(summary, stall.advice, evidence=stall.evidence)


def _command_that(task: Task, clause: str) -> str:
    return _("The command, {name}, {clause}.", name=say.name(task), clause=clause)
