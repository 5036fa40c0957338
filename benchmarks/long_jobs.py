"""Verdicts on 1,024 ranks that have made 50 calls a second for hours. Needs 5 GB of disk."""

import tempfile
from pathlib import Path

from support.figures import show
from support.large_analysis import CULPRIT, analyze, later_round
from support.long_job import write_in_one_file_each, write_long_job

RANKS, HOUR = 1024, 3600
RANKS_THAT_FIT = 128  # in format 1, an hour takes 37 MB a rank
NOISE = 1.15


def after(hours, most_seconds, most_megabytes=None, wrong_at=None):
    with tempfile.TemporaryDirectory() as scratch:
        write_long_job(traces := Path(scratch, "traces"), RANKS, hours * HOUR, CULPRIT, wrong_at)
        whole, live = analyze(traces, 5), analyze(traces, 5, live=True)
        later, held = later_round(traces, 5)
    show("analyze", whole.seconds, "s", at_most=most_seconds)
    show("live verdict", live.seconds, "s", at_most=most_seconds)
    show("live verdict, later in the stall", later, "s", note=f"{held:.0f} MB between rounds")
    show("memory of analyze", whole.megabytes, "MB", at_most=most_megabytes)
    return whole


def main():
    print("After an hour, with a mismatch in the last call; like ranks share their volumes")
    hour = after(1, 5)
    print("After a day")
    after(24, NOISE * hour.seconds, NOISE * hour.megabytes)
    print("After an hour, with a silent mismatch in the tenth minute")
    after(1, None, wrong_at=28_000)
    print(f"After an hour in format 1, projected from {RANKS_THAT_FIT} ranks")
    with tempfile.TemporaryDirectory() as traces:
        write_in_one_file_each(Path(traces), RANKS_THAT_FIT, HOUR, CULPRIT)
        show("analyze", analyze(traces, 3).seconds * RANKS / RANKS_THAT_FIT, "s", at_most=20)


if __name__ == "__main__":
    main()
