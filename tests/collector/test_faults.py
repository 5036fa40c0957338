"""Whatever happens to tracing, the job finishes, there is one warning, and the report says so."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import pytracer
from pytracer.collector.liveness import process_status
from pytracer.collector.spool import BASES, spool_prefix
from support.processes import JOBS, PYTRACER, descendants, is_collector, run, started, wait_until

ON_DEMAND = [sys.executable, JOBS / "capture/on_demand.py"]


class Job:
    def __init__(self, process, directory):
        self.process, self.directory = process, directory

    def record(self, calls):
        print(calls, file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "done\n"

    def seqs(self):
        with contextlib.suppress(pytracer.PytracerError):
            return pytracer.load(self.directory).collectives["seq"].to_pylist()
        return []

    def wait_for_saved(self, seq):
        wait_until(lambda: self.seqs()[-1:] == [seq], f"call {seq} to be saved")

    def wait_for_a_warning(self):
        """A process prints its collector's warning when it next records."""

        def has_spoken():
            self.record(1)
            return select.select([self.process.stderr], [], [], 0)[0]

        wait_until(has_spoken, "a warning")

    def collector(self):
        return wait_until(lambda: next(filter(is_collector, descendants(self.process)), None))

    def rings(self):
        names = f"{spool_prefix()}*/{self.process.pid}-*.ring"
        return [path for base in BASES for path in Path(base).glob(names)]

    def finish(self):
        """Returns pytracer's warnings."""
        _, errors = self.process.communicate(timeout=120)
        assert self.process.returncode == 0, errors
        wait_until(lambda: not descendants(self.process), "the collector to end")
        assert all(line.startswith("pytracer: ") for line in errors.splitlines()), errors
        return errors.splitlines()


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as stack:

        def start_job(prefix=(), directory=tmp_path / "traces", **env):
            pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
            settings = {"PYTRACER_DIR": directory, **env}
            process = stack.enter_context(
                started([*prefix, *ON_DEMAND], settings, text=True, **pipes)
            )
            return Job(process, directory)

        yield start_job


def after_mounting(*commands):
    """A prefix that runs the job with mounts of its own."""
    if shutil.which("unshare") is None or run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("this machine allows no mount namespace")
    return ["unshare", "-rm", "sh", "-ec", "; ".join([*commands, 'exec "$@"']), "sh"]


def test_rings_are_private_and_nothing_is_left_behind(start):
    job = start()
    job.record(3)
    (ring,) = job.rings()

    assert all(path.stat().st_mode & 0o077 == 0 for path in (ring.parent, *ring.parent.iterdir()))
    assert job.finish() == []
    assert not ring.parent.exists()
    assert job.seqs() == [1, 2, 3]


def test_a_killed_collector_is_replaced_and_nothing_is_lost(start):
    job = start(after_mounting("mount -t tmpfs tmpfs /dev/shm"))  # or another test's may step in
    job.record(5)
    job.wait_for_saved(5)
    (collector := job.collector()).kill()
    wait_until(lambda: not process_status(collector.pid, 0).alive)  # its last thread has the lock
    job.record(5)

    (warning,) = job.finish()

    assert "collector" in warning
    assert job.seqs() == list(range(1, 11))
    assert pytracer.load(job.directory).collectives["done_ns"].null_count == 0
    assert len(list(job.directory.glob("*.arrow"))) == 1


def test_a_later_run_saves_and_clears_what_a_killed_one_left(start, tmp_path):
    job = start()
    job.record(5)
    job.wait_for_saved(5)
    collector = job.collector()
    collector.suspend()
    job.record(2)
    (ring,) = job.rings()
    job.process.kill()
    job.process.wait()
    collector.kill()
    wait_until(lambda: not descendants(job.process))

    run([*PYTRACER, "run", "--dir", tmp_path / "later", "--", "sleep", "1"])

    wait_until(lambda: not ring.parent.exists())
    assert job.seqs() == list(range(1, 8))
    assert pytracer.load(job.directory).ranks[0].ending.how == "vanished"


def test_an_overrun_is_counted_and_reported_and_the_newest_calls_stay(start):
    job = start()
    job.record(1)
    job.wait_for_saved(1)
    collector = job.collector()
    collector.suspend()
    job.record(100_000)
    collector.resume()
    job.wait_for_saved(100_001)

    (warning,) = job.finish()

    assert "lost" in warning
    lost = sum(e.data["records"] for e in pytracer.load(job.directory).ranks[0].named("lost"))
    assert lost // 2 == 100_001 - len(job.seqs())  # each call is two records
    report = pytracer.analyze(job.directory)
    assert report.verdict.kind == "healthy" and f"lost {lost:,} records" in str(report)


def test_a_trace_directory_that_blocks_holds_up_neither_the_job_nor_the_ring(start):
    job = start()
    job.record(1)
    job.wait_for_saved(1)
    (path,) = job.directory.glob("*.arrow")
    path.unlink()
    os.mkfifo(path)  # opening it blocks, like a file server that is away
    job.wait_for_a_warning()

    for _ in range(10):
        job.record(10_000)  # more than a ring in all
    _, errors = job.process.communicate(timeout=120)

    assert job.process.returncode == 0 and errors.count("\n") == 1
    assert "has taken over" in errors
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    path.unlink()


def test_a_directory_that_vanishes_is_made_again(start):
    job = start()
    job.record(2)
    job.wait_for_saved(2)
    job.directory.rename(job.directory.with_name("gone"))
    job.record(2)
    job.wait_for_saved(4)
    job.wait_for_a_warning()

    (warning,) = job.finish()

    assert "removed" in warning
    assert "removed while the job ran" in " ".join(str(pytracer.analyze(job.directory)).split())


@pytest.mark.parametrize("through_run", [False, True])
@pytest.mark.parametrize("options", ["ro", "size=16k"])
def test_a_read_only_or_full_directory_gives_one_warning(
    native_hook, start, tmp_path, options, through_run
):
    prefix = after_mounting(f"mount -t tmpfs -o {options} none {tmp_path}")
    job = start([*prefix, *([*PYTRACER, "run", "--"] if through_run else [])])
    job.record(5000)
    job.wait_for_a_warning()

    (warning,) = job.finish()

    assert "cannot write traces" in warning


@pytest.mark.parametrize("options", ["ro", "size=64k"])
def test_without_usable_shared_memory_the_ring_goes_elsewhere(start, options):
    job = start(after_mounting(f"mount -t tmpfs -o {options} none /dev/shm"))
    job.record(3)

    (warning,) = job.finish()

    assert "/dev/shm is full or missing" in warning
    assert job.seqs() == [1, 2, 3]


def test_with_nowhere_to_put_a_ring_the_job_runs_untraced(start):
    job = start(["sh", "-c", 'ulimit -f 8; exec "$@"', "sh"])
    job.record(3)

    (warning,) = job.finish()

    assert "not traced" in warning


def test_sigterm_makes_the_collector_save_and_stay(start):
    job = start()
    job.record(1)
    job.wait_for_saved(1)
    job.collector().send_signal(signal.SIGTERM)
    job.record(1)

    assert job.finish() == []
    assert job.seqs() == [1, 2]


def test_a_later_run_clears_the_files_of_a_killed_run_that_recorded_nothing(tmp_path):
    idle = [sys.executable, "-c", "import os; print(os.environ['PYTRACER_SPOOL']); input()"]
    command = [*PYTRACER, "run", "--dir", tmp_path, "--", *idle]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with started(command, {"PYTHONUNBUFFERED": 1}, **pipes) as killed:
        spool = Path(BASES[0], spool_prefix() + killed.stdout.readline().strip())
        assert list(spool.iterdir())

    run([*PYTRACER, "run", "--dir", tmp_path, "--", "true"])

    wait_until(lambda: not spool.exists(), timeout=20)
