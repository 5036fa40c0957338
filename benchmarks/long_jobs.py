"""Verdicts on 1,024 ranks that have made 50 calls a second for hours. Needs 5 GB of disk."""

import tempfile
from pathlib import Path

from support.figures import show
from support.large_analysis import CULPRIT, analyze, later_round
from support.long_job import write_in_one_file_each, write_long_job

RANKS, HOUR = 1024, 3600
RANKS_THAT_FIT = 128  # in format 1, an hour takes 37 MB a rank
NOISE, ROUNDS = 1.15, 7


def in_turns(jobs, live):
    """Each job's median run. They take turns, since the host's load drifts by more than NOISE."""
    rounds = [[analyze(job, 3, live=live) for job in jobs] for _ in range(ROUNDS)]
    runs = (sorted(own, key=lambda usage: usage.seconds) for own in zip(*rounds, strict=True))
    return [own[ROUNDS // 2] for own in runs]


def measured(*lengths):
    """For each job, given as its hours and where it goes wrong in silence, what `report` takes."""
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [Path(scratch, str(number), "traces") for number in range(len(lengths))]
        for job, (hours, wrong_at) in zip(jobs, lengths, strict=True):
            write_long_job(job, RANKS, hours * HOUR, CULPRIT, wrong_at)
        whole, live = in_turns(jobs, live=False), in_turns(jobs, live=True)
        return list(zip(whole, live, [later_round(job, 5) for job in jobs], strict=True))


def report(figures, most_seconds=(None, None), most_megabytes=None):
    whole, live, (later, held) = figures
    show("analyze", whole.seconds, "s", at_most=most_seconds[0])
    show("live verdict", live.seconds, "s", at_most=most_seconds[1])
    show("live verdict, later in the stall", later, "s", note=f"{held:.0f} MB between rounds")
    show("memory of analyze", whole.megabytes, "MB", at_most=most_megabytes)


def main():
    hour, day, silent = measured((1, None), (24, None), (1, 28_000))
    print("After an hour, with a mismatch in the last call; like ranks share their volumes")
    report(hour, (5, 5))
    print("After a day")
    report(day, [NOISE * usage.seconds for usage in hour[:2]], NOISE * hour[0].megabytes)
    print("After an hour, with a silent mismatch in the tenth minute")
    report(silent)
    print(f"After an hour in format 1, projected from {RANKS_THAT_FIT} ranks")
    with tempfile.TemporaryDirectory() as traces:
        write_in_one_file_each(Path(traces), RANKS_THAT_FIT, HOUR, CULPRIT)
        show("analyze", analyze(traces, 3).seconds * RANKS / RANKS_THAT_FIT, "s", at_most=20)


if __name__ == "__main__":
    main()
