"""Versions and settings that differ between the ranks, or from those of a good run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, warning
from pytracer.analysis.model import Job, Task
from pytracer.analysis.model.paths.source import digests_of
from pytracer.analysis.model.processes.tree import ProcessTree
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _, _n, name_ranks
from pytracer.common.patterns import lazy_pattern
from pytracer.trace.events import Description, Launch

_MUST_AGREE = lazy_pattern(
    r"NCCL_(ALGO|PROTO|NET|BUFFSIZE|M(IN|AX)_(NCHANNELS|CTAS)|NTHREADS|CROSS_NIC|SOCKET_FAMILY"
    r"|(IB|P2P|SHM)_DISABLE|(NVLS|COLLNET|CUMEM)_ENABLE|IB_QPS_PER_CONNECTION)"
    r"|HCCL_(ALGO|BUFFSIZE|DETERMINISTIC|OP_EXPANSION_MODE|IF_BASE_PORT|INTRA_\w+)"
    r"|TORCH_DISTRIBUTED_DEBUG|TORCH_DIST_INIT_BARRIER|GLOO_DEVICE_TRANSPORT"
)
_NEW_EACH_RUN = lazy_pattern(
    r"(PYTRACER|TORCHELASTIC|OMPI_COMM_WORLD|PMI)_\w+|(\w+_)?RANK|SLURM_\w*ID|TORCH_\w*CACHE\w*"
)
_OWN_NUMBER = ("--node-rank", "--local-rank", "--machine-rank", "--rank")
_OWN_VALUE = lazy_pattern(r"rank|device|gpu|seed|port|node|host|log|out|dir|shard|-id$|-fork$")
_MOST_ROWS = 12


@rule("warnings.config_differences")
def config_differences(job: Job) -> Findings:
    tree = job.tree
    launchers = [task for task in tree.tasks if task.all(Launch)]
    tasks = [task for task in tree.ranks.values() if task.description.affinity] or launchers
    unset = _("(not set)")
    values: dict[str, dict[str, list[Task]]] = defaultdict(lambda: defaultdict(list))
    names = set(filter(_MUST_AGREE.fullmatch, {name for t in tasks for name in t.environment}))
    alike: dict[object, list[Task]] = defaultdict(list)
    for task in tasks:
        code = task.process.texts("source"), task.command, task.rank is None
        alike[
            (*code, *task.description.versions.items(), *map(task.environment.get, names))
        ].append(task)
    for task, *others in alike.values() if len(alike) > 1 else ():
        # A library that one rank has not loaded yet is no difference. An unset variable is one.
        settings = {name: task.environment.get(name, unset) for name in sorted(names)}
        own = {**task.description.versions, **settings, **_source(task)}
        for name, value in (own | _rank_arguments(task)).items():
            values[name][value] += [task, *others]
    if differing := {name: sides for name, sides in values.items() if len(sides) > 1}:
        rows = [
            (name, say.first_line(value, 40), _name_tasks(holders))
            for name, sides in differing.items()
            for value, holders in sides.items()
        ]
        listed = _listed(list(differing))
        summary = (
            N_("The ranks differ in {names}.") if tree.ranks else N_("The nodes differ in {names}.")
        )
        advice = _("Use the same {names} on every node.", names=listed)
        yield warning(_(summary, names=listed), advice, table=rows[:_MOST_ROWS], may_be_cause=True)


@rule("warnings.since_baseline")
def since_baseline(job: Job) -> Findings:
    if job.baseline is not None:
        yield _since_baseline(job.tree, ProcessTree(job.baseline))


def _source(task: Task) -> dict[str, str]:
    """Of the files that call sites pass through. A name that two of them share tells nothing."""
    digests = digests_of(task.process).items()
    return {name: f"sha256 {min(own)[:8]}" for name, own in digests if len(own) == 1}


def _rank_arguments(task: Task) -> dict[str, str]:
    """The options, but for those that each process has its own value of."""
    given = _arguments(task.command) if task.rank is not None else {}
    return {
        name: value
        for name, value in given.items()
        if name.startswith("--") and not _OWN_VALUE.search(name)
    }


def _name_tasks(tasks: list[Task]) -> str:
    if ranks := [task.rank for task in tasks if task.rank is not None]:
        return name_ranks(ranks, 4)
    return _listed(list(dict.fromkeys(task.host for task in tasks)))


def _since_baseline(tree: ProcessTree, good: ProcessTree) -> Finding:
    # Like is compared with like: a launcher adds to the environment of its ranks.
    pairs = [
        (old, new) for old, new in zip(_roles(good), _roles(tree), strict=True) if old and new
    ] or [(_described(good.tasks), _described(tree.tasks))]
    if not all(old and new for old, new in pairs):
        return warning(
            _("There is nothing to compare with the baseline: no process is described in both.")
        )
    unset = _("(not set)")
    changes: dict[str, tuple[str, str]] = {}
    for old, new in pairs:
        before, after = _profile(old), _profile(new)
        has_imported = _shows_packages(old) and _shows_packages(new)
        versions = {name for task in (*old, *new) for name in task.description.versions}
        for name in dict.fromkeys([*after, *before]):
            loads_late = name.startswith("lib") or name.endswith(".py")
            loads_late |= name in versions and not has_imported
            unloaded = loads_late and not (name in before and name in after)
            if before.get(name) != after.get(name) and not unloaded:
                changes.setdefault(name, (before.get(name, unset), after.get(name, unset)))
    if not changes:
        return warning(_("No version, setting, command or source file differs from the baseline."))
    names = _listed(list(changes))
    return warning(
        _n(
            "Since the baseline, {count:,} thing changed: {names}.",
            "Since the baseline, {count:,} things changed: {names}.",
            len(changes),
            names=names,
        ),
        _("Undo what changed since the good run, one at a time: {names}.", names=names),
        table=[(name, *_contrast(*pair)) for name, pair in changes.items()][: 3 * _MOST_ROWS],
        may_be_cause=True,
    )


def _shows_packages(tasks: list[Task]) -> bool:
    """Their versions are known only once a process has loaded a library from one of them."""
    names = (name for task in tasks for name in task.description.versions)
    return any(name != "python" and not name.startswith("lib") for name in names)


def _roles(tree: ProcessTree) -> tuple[list[Task], list[Task]]:
    launchers = [task for task in tree.tasks if task.is_launcher]
    elastic = [task for task in launchers if task.all(Launch)]
    return _described(list(tree.ranks.values())), _described(elastic or launchers)


def _described(tasks: list[Task]) -> list[Task]:
    return [task for task in tasks if task.all(Description)]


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
    return {**task.description.versions, **kept, **_arguments(task.command), **_source(task)}


def _arguments(command: Sequence[str]) -> dict[str, str]:
    """Each option by its name, and the other words together."""
    options: dict[str, str] = {}
    others = []
    awaiting = ""
    for word in command[1:]:
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            name = name.replace("_", "-")
            options[name], awaiting = value if equals else _("(given)"), "" if equals else name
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
    return (
        say.first_line(old, 60) or _("(nothing)"),
        "->",
        say.first_line(new, 60) or _("(nothing)"),
    )


def _listed(names: Sequence[str]) -> str:
    first = ", ".join(names[:4])
    return _("{names} and {count} more", names=first, count=len(names) - 4) if names[4:] else first
