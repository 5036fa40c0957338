"""Runs each fault job under pytracer and under Flight Recorder, and prints who named the rank."""

import argparse
import contextlib
import re
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytracer
from pytracer.common.message import name_ranks
from support.causes import BUGS, framework_launcher, report_on, torch_launcher
from support.processes import JOBS
from support.warm_start import warm_launcher

RANKS = 4
FAULTS = sorted(path.stem for path in (JOBS / "faults").glob("*.py"))
# No rank is at fault in these, so the right answer is to report a fault and accuse nobody.
SHARED_FAULTS = ("recv_cycle", "send_cycle")
GRADES = ("right", "among others", "wrong", "no answer")
_HANG_SECONDS = 8  # long enough for either tool to have taken its evidence


@dataclass
class Answer:
    accused: set
    sees_fault: bool
    remark: str
    text: str

    def grade(self, culprits):
        if self.accused == culprits and self.sees_fault:
            return "right"
        if not self.accused:
            return "no answer"
        return "among others" if self.accused & culprits else "wrong"

    def describe(self):
        named = [name_ranks(sorted(self.accused))] if self.accused else []
        return ", ".join(filter(None, [*named, self.remark]))


def ask_pytracer(launcher, fault, rank, directory):
    job, env = f"faults/{fault}.py", {"PYTRACER_STALL_AFTER": 2}
    launcher.run(job, directory, rank, ranks=RANKS, env=env, hang_seconds=_HANG_SECONDS)
    report = pytracer.analyze(directory)
    verdict = report.verdict
    return Answer(set(verdict.culprits), report.exit_code == 1, str(verdict.kind), str(report))


def ask_flight_recorder(launcher, fault, rank, directory):
    directory.mkdir()
    job = JOBS / "faults" / f"{fault}.py"
    options = {"ranks": RANKS, "env": {"DUMPS": directory}, "hang_seconds": _HANG_SECONDS}
    outputs = launcher.run("with_flight_recorder.py", directory, job, rank, **options).outputs
    dumps = len(list(directory.iterdir()))
    assert dumps, f"no dump was saved, which is not the peer's fault:\n{outputs[0]}"
    incomplete = ["--allow-incomplete-ranks"] if dumps < RANKS else []
    analyser = "torchfrtrace.py", directory, directory, "--prefix=rank_", *incomplete
    outcome = launcher.run(*analyser, ranks=1)
    return read_torchfrtrace(outcome.outputs[0], outcome.codes[0])


def read_torchfrtrace(text, exit_code=0):
    """It may print several reports, and does not say which is the cause. All of them count."""
    lists = re.findall(r"missing ranks: \{(.*?)\}", text) + re.findall(r"Culprit rank (\d+)", text)
    accused = {int(rank) for ranks in lists for rank in ranks.split(",")}
    remark = ""
    if no_dump := re.search(r"missed FR dumps from ranks \(\{(.*?)\}", text):
        remark = f"no dump of {no_dump[1]}"
    elif "Input/output mismatch" in text:
        remark = "sizes do not add up"
    return Answer(accused, bool(accused or remark), "crashed" if exit_code else remark, text)


def main():
    parser = argparse.ArgumentParser("tools/scorecard", description=__doc__)
    parser.add_argument("faults", nargs="*", help="names from tests/jobs/faults (default: all)")
    parser.add_argument("--rank", type=int, choices=range(RANKS), default=2, help="at fault")
    parser.add_argument("--verbose", action="store_true", help="print each tool's own report")
    args = parser.parse_args()
    if unknown := set(args.faults) - set(FAULTS):
        parser.error(f"no fault {', '.join(sorted(unknown))}; there are: {', '.join(FAULTS)}")
    ours, theirs, silent_ranks = Counter(), Counter(), 0
    print(f"{RANKS} gloo ranks; rank {args.rank} is at fault, except in the cycles.\n")
    print(f"{'fault':26}{'pytracer':38}Flight Recorder with torchfrtrace")
    with (
        tempfile.TemporaryDirectory() as scratch,
        warm_launcher(sys.executable, "torch") as traced,
        # Without this, each rank's first dump would spend seconds importing it.
        warm_launcher(sys.executable, "torch._dynamo", is_traced=False) as untraced,
    ):
        for fault in args.faults or FAULTS:
            culprits = set() if fault in SHARED_FAULTS else {args.rank}
            our = ask_pytracer(traced, fault, args.rank, Path(scratch, f"{fault}-traces"))
            their = ask_flight_recorder(untraced, fault, args.rank, Path(scratch, fault))
            ours[our.grade(culprits)] += 1
            theirs[their.grade(culprits)] += 1
            silent_ranks += not their.accused and their.remark == f"no dump of {args.rank}"
            print(f"{fault:26}{_cell(our, culprits):38}{_cell(their, culprits)}", flush=True)
            if args.verbose:
                print(f"\n{our.text}\n\n{their.text}")
    print()
    for grade in GRADES:
        print(f"{grade:26}{ours[grade]:<38}{theirs[grade]}")
    print(
        f"\nIn {silent_ranks} of torchfrtrace's non-answers, the one missing dump is the culprit's."
    )
    if not args.faults:
        print_causes()


def print_causes():
    """Flight Recorder names no line to change, so this table has no column for it."""
    print(f"\n{'bug':32}{'culprit':10}{'cause line':12}step")
    grades = Counter()
    for in_frameworks, launcher in ((False, torch_launcher), (True, framework_launcher)):
        with tempfile.TemporaryDirectory() as scratch, launcher() as running:
            for bug in (bug for bug in BUGS.values() if bool(bug.needs) == in_frameworks):
                with contextlib.redirect_stdout(None):
                    verdict = report_on(running, bug, Path(scratch, bug.name)).verdict
                culprit = "right" if list(verdict.culprits) == bug.culprits else "wrong"
                step = "" if bug.step is None else "right" if verdict.step == bug.step else "wrong"
                grades[bug.grade(verdict)] += 1
                print(f"{bug.name:32}{culprit:10}{bug.grade(verdict):12}{step}", flush=True)
    print("\ncause line:", ", ".join(f"{grades[g]} {g}" for g in ("right", "wrong", "no answer")))


def _cell(answer, culprits):
    return ": ".join(filter(None, (answer.grade(culprits), answer.describe())))


if __name__ == "__main__":
    main()
