import os
import pty
import subprocess
import sys

from pytracer.trace.vocabulary import Op
from support.hangs import flat, running
from support.processes import JOBS, PYTRACER, run, started
from support.synthetic import world, write


def test_it_follows_a_job_on_a_terminal_and_ends_with_it(tmp_path):
    traces = tmp_path / "traces"
    traces.mkdir()
    screen, terminal = pty.openpty()

    def read_until(phrase):
        seen = ""
        while phrase not in flat(seen):
            seen += os.read(screen, 4096).decode()

    with (
        running([sys.executable, JOBS / "capture/on_demand.py"], traces) as job,
        started([*PYTRACER, "watch", traces], stdout=terminal, stderr=subprocess.STDOUT) as watch,
    ):
        job.tell(3)
        read_until("barrier #3 of")
        job.tell(4)
        read_until("barrier #7 of")
        job.finish()
        read_until("ended cleanly")

        assert watch.wait(120) == 0
    os.close(screen)
    os.close(terminal)


def test_a_large_job_folds_into_a_few_rows_with_the_culprit_first(tmp_path):
    ranks = world(64)
    for rank in ranks:
        if rank.rank != 40:
            rank.block()
        rank.pass_time(60)
    write(tmp_path, ranks)

    rows = run([*PYTRACER, "watch", tmp_path, "--once"]).stdout.splitlines()[3:6]

    assert list(map(flat, rows)) == [
        "rank 40 after all_reduce #3 of the default group in host code 60.0 s",
        "ranks 0-39, 41-63 all_reduce #4 of the default group waits for rank 40 60.0 s",
        "",
    ]


def test_a_mismatched_rank_is_shown_in_its_own_call(tmp_path):
    ranks = world(3)
    for rank in ranks:
        rank.block(Op.BARRIER if rank.rank == 1 else Op.ALL_REDUCE)
        rank.pass_time(60)
    write(tmp_path, ranks)

    shown = flat(run([*PYTRACER, "watch", tmp_path, "--once"]).stdout)

    assert "rank 1 barrier #4 of" in shown and "ranks 0, 2 all_reduce #4 of" in shown


def test_a_directory_that_does_not_exist_gets_one_line():
    result = run([*PYTRACER, "watch", "/no/traces"])

    assert (result.returncode, result.stderr) == (2, "pytracer: /no/traces: no such directory\n")
