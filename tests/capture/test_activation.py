"""The three ways to switch tracing on, each in a fresh interpreter."""

import sys

import pytest

import pytracer
from pytracer.common.installation import library_path
from support.processes import JOBS, PYTRACER, run

JOB = """
import torch, torch.distributed as dist
{after_import}
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
{after_init}
dist.all_reduce(torch.ones(5))
dist.barrier()
assert not {{"pyarrow", "plotly", "psutil"}} & set(__import__("sys").modules)
"""
START = "import pytracer; pytracer.start('traces')"


def job(before="", after_import="", after_init=""):
    return [
        sys.executable,
        "-c",
        before + JOB.format(after_import=after_import, after_init=after_init),
    ]


@pytest.mark.parametrize(
    ("command", "env"),
    [
        pytest.param([*PYTRACER, "run", "--", *job()], {}, id="run"),
        pytest.param(job(), {"LD_PRELOAD": library_path(), "PYTRACER_DIR": "traces"}, id="preload"),
        pytest.param(job("import pytracer.auto"), {}, id="import before torch"),
        pytest.param(job(after_import=START), {}, id="start after torch"),
        pytest.param(job(after_init=START), {}, id="start after init"),
    ],
)
def test_each_activation_records_the_same_calls(native_hook, tmp_path, command, env):
    result = run(command, env, cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert "pytracer" not in result.stderr
    table = pytracer.load(tmp_path / "traces").collectives.select(["rank", "seq", "op", "bytes"])
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        (0, 1, "all_reduce", 20),
        (0, 2, "barrier", 0),
    ]


def test_activating_again_gives_one_warning_and_one_trace(native_hook, tmp_path):
    again = job("import pytracer.auto", "import pytracer; pytracer.start('elsewhere')")

    result = run([*PYTRACER, "run", "--", *again], cwd=tmp_path)

    assert result.returncode == 0, result.stderr
    assert result.stderr.count("pytracer:") == 1
    assert f"switched on twice; there is one trace, in {tmp_path / 'traces'}" in result.stderr
    assert pytracer.load(tmp_path / "traces").collectives["seq"].to_pylist() == [1, 2]
    assert not (tmp_path / "elsewhere").exists()


def test_a_plain_import_starts_nothing_and_loads_no_library(tmp_path):
    check = "import pytracer; assert 'libpytracer' not in open('/proc/self/maps').read()"

    assert run([sys.executable, "-c", check], cwd=tmp_path).returncode == 0
    assert list(tmp_path.iterdir()) == []


def test_preloading_leaves_the_path_and_the_real_sitecustomize_alone(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    show = "import os, sys, sitecustomize; print(os.environ['PYTHONPATH'], sys.path, sitecustomize)"
    command = [sys.executable, "-c", show]

    plain = run(command, {"PYTHONPATH": tmp_path}, cwd=tmp_path)
    preloaded = run(command, {"PYTHONPATH": tmp_path, "LD_PRELOAD": library_path()}, cwd=tmp_path)

    assert plain.stdout.startswith("theirs\n")
    assert (preloaded.stdout, preloaded.stderr) == (plain.stdout, "")
    assert not (tmp_path / "traces").exists()


def test_a_preloaded_shell_behaves_as_before(tmp_path):
    script = "sleep 0 & wait $!; (exit 7); echo $?; sh -c 'kill -9 $$'; echo $?; echo a | cat"

    result = run(["bash", "-c", script], {"LD_PRELOAD": library_path()}, cwd=tmp_path)

    assert result.stdout.split() == ["7", "137", "a"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_an_exception_in_a_multiprocessing_rank_is_the_verdict(native_hook, tmp_path, method):
    run([sys.executable, JOBS / "capture/spawned.py", method, tmp_path / "store"], cwd=tmp_path)

    verdict = pytracer.analyze(tmp_path / "traces").verdict
    assert (verdict.kind, verdict.culprits) == ("rank_died", (1,))
    assert "ValueError: planted" in verdict.summary


@pytest.mark.parametrize("replacement", ["copy", "chain"])
def test_groups_are_announced_once_after_torch_npu_replaces_their_helper(run_ranks, replacement):
    outcome = run_ranks("capture/replaced_helper.py", replacement, ranks=2)

    process = pytracer.load(outcome.directory).ranks[1]
    assert [(g.name, g.aligned) for g in process.groups.values()] == [("0", True), ("1", True)]
    assert [e.data["state"] for e in process.named("phase")] == ["began", "ended"] * 3
