"""Runs the programs of tests/jobs/causes, whose `# cause` and `# expect` are model-labelled."""

import json
import re
import sys
from dataclasses import dataclass

import pytracer
from support.frameworks import lightning_and_trainer
from support.hangs import hanging
from support.processes import JOBS, free_port
from support.reports import report_when
from support.warm_start import warm_launcher

RANKS = 3
TORCH = "torch._dynamo, torch.distributed.fsdp, torch.distributed.checkpoint"


@dataclass(frozen=True)
class Bug:
    name: str
    culprits: list
    step: int | None
    place: str = ""  # empty if no one statement may be named
    says: str = ""
    needs: str = ""

    def grade(self, verdict):
        named = verdict.cause and f"{verdict.cause.file.rpartition('/')[2]}:{verdict.cause.line}"
        if (named or "") == self.place:
            return "right"
        return "wrong" if named else "no answer"


def _bug(path):
    lines = path.read_text().splitlines()
    marked = [f"{path.name}:{n}" for n, line in enumerate(lines, 1) if line.endswith("# cause")]
    expected = json.loads(re.search(r"# expect (.*)", "\n".join(lines))[1])
    return Bug(path.stem, **{"place": "".join(marked), **expected})


BUGS = {path.stem: _bug(path) for path in sorted((JOBS / "causes").glob("*.py"))}


def torch_launcher():
    return warm_launcher(sys.executable, TORCH)


def framework_launcher():
    modules = "accelerate, lightning, transformers.trainer"
    return warm_launcher(lightning_and_trainer() / "python", modules, env={"HF_HUB_OFFLINE": 1})


def report_on(launcher, bug, traces, env=None):
    """Once the job shows a fault that cannot pass, and has been killed."""
    settings = {"MASTER_PORT": free_port(), "LOCAL_WORLD_SIZE": RANKS, **(env or {})}
    settings["PYTRACER_STALL_AFTER"] = 30
    with hanging(launcher, f"causes/{bug.name}.py", traces, env=settings, ranks=RANKS):
        report_when(traces, lambda report: report.exit_code == 1 and _is_settled(report.verdict))
    return pytracer.analyze(traces)


def _is_settled(verdict):
    return verdict.confidence == "proven" and verdict.culprits
