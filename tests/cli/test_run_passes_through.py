import signal

import pytracer
from support.processes import JOBS, PYTRACER, TORCHRUN, free_port, run


def test_input_output_and_the_exit_code_pass_through(tmp_path):
    script = "cat; echo oops >&2; exit 7"

    result = run([*PYTRACER, "run", "--", "sh", "-c", script], input="hello", cwd=tmp_path)

    assert (result.stdout, result.stderr, result.returncode) == ("hello", "oops\n", 7)


def test_a_job_that_dies_of_a_signal_takes_run_with_it(tmp_path):
    result = run([*PYTRACER, "run", "--", "sh", "-c", "kill -SEGV $$"], cwd=tmp_path)

    assert result.returncode == -signal.SIGSEGV


def test_a_command_that_does_not_exist_gets_one_line(tmp_path):
    result = run([*PYTRACER, "run", "--", "no-such-program"], cwd=tmp_path)

    assert result.returncode == 127
    assert result.stderr == "pytracer: cannot run no-such-program: No such file or directory\n"


def test_torchrun_with_an_elastic_restart_gives_two_whole_attempts(native_hook, tmp_path):
    options = ["--nproc-per-node", 2, "--max-restarts", 1, "--master-port", free_port()]
    job = [*TORCHRUN, *options, JOBS / "capture/killed_once.py", tmp_path]

    result = run([*PYTRACER, "run", "--dir", tmp_path / "traces", "--", *job])

    assert result.returncode == 0, result.stderr
    verdict = pytracer.analyze(tmp_path / "traces").verdict
    assert (verdict.kind, verdict.culprits) == ("rank_died", (1,))
    assert "SIGKILL" in verdict.summary
    (second,) = pytracer.load(tmp_path / "traces").others
    assert pytracer.analyze(tmp_path / "traces", run=second).verdict.kind == "healthy"
    assert pytracer.load(tmp_path / "traces", run=second).collectives.num_rows == 4
