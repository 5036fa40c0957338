"""Settings that cause hangs, differences between ranks, and `--baseline`."""

import json

import pytest

from support.processes import PYTRACER, run
from support.synthetic import report_of, world, write


def described(facts_of):
    ranks = world(4)
    for rank in ranks:
        usual = {"command": ["python", "train.py"], "affinity": "0-7", "cpus": 8}
        rank.event("process", **{**usual, **facts_of(rank.rank)})
        rank.exit()
    return ranks


def setting(**environment):
    return lambda rank: {"environment": environment}


@pytest.mark.parametrize(
    ("facts_of", "summary", "fix"),
    [
        (lambda rank: {"affinity": "0"}, "All 4 ranks and workers on node0 share CPU 0", "taskset"),
        (
            lambda rank: {"affinity": "0, 4", "environment": {"OMP_PLACES": "cores"}},
            "share CPU 0, 4",
            "Unset OMP_PROC_BIND and OMP_PLACES",
        ),
        (setting(NPU_VISIBLE_DEVICES="3,1"), "has no effect", "ASCEND_RT_VISIBLE_DEVICES=1,3"),
        (setting(CUDA_VISIBLE_DEVICE="3,1"), "has no effect", "CUDA_VISIBLE_DEVICES=3,1"),
        (setting(ASCEND_RT_VISIBLE_DEVICES="3,1"), "must ascend", "DEVICES=1,3"),
        (lambda rank: {"device": f"gpu:{rank % 3}"}, "Ranks 0, 3 share GPU 0", "set_device"),
        (lambda rank: {"versions": {"torch": f"2.{rank // 3}"}}, "differ in torch", "same torch"),
        (
            lambda rank: {"environment": {"NCCL_ALGO": "Tree"} if rank else {}},
            "differ in NCCL_ALGO",
            "same NCCL_ALGO",
        ),
    ],
)
def test_each_warning_comes_with_its_fix(facts_of, summary, fix):
    report = report_of(described(facts_of))

    (warning,) = report.findings
    assert report.verdict.kind == "healthy"
    assert summary in warning.summary and fix in warning.next_steps[0]


@pytest.mark.parametrize(
    "facts_of",
    [
        lambda rank: {"affinity": str(rank)},  # as under mpirun
        lambda rank: {"affinity": "0", "cpus": 1},
        lambda rank: {"device": f"gpu:{rank}"},
        lambda rank: {"environment": {"CUDA_VISIBLE_DEVICES": str(rank), "LOCAL_RANK": str(rank)}},
        lambda rank: {"versions": {"libnccl": "2"} if rank else {}},  # not loaded yet
        setting(NPU_VISIBLE_DEVICES="0,1", ASCEND_RT_VISIBLE_DEVICES="0,1"),
    ],
)
def test_ordinary_set_ups_get_no_warning(facts_of):
    assert not report_of(described(facts_of)).findings


def test_the_baseline_shows_what_changed_and_nothing_that_always_does(tmp_path):
    def job(torch, workers, port, **environment):
        return lambda rank: {
            "versions": {"torch": torch, "numpy": "2"},
            "command": ["python", "train.py", "--workers", workers, "--bf16", f"--rank={rank}"],
            "environment": {"MASTER_PORT": port, "SLURM_JOB_ID": port, **environment},
        }

    write(tmp_path / "good", described(job("2.2", "1", "100", NCCL_IB_DISABLE="1")))
    write(tmp_path / "bad", described(job("2.6", "16", "200")))

    result = run([*PYTRACER, "analyze", "bad", "--baseline", "good", "--json"], cwd=tmp_path)

    (finding,) = json.loads(result.stdout)["findings"]
    assert finding["evidence"] == [
        "torch  2.2  ->  2.6",
        "--workers  1  ->  16",
        "NCCL_IB_DISABLE  1  ->  (not set)",
    ]


@pytest.mark.parametrize(
    ("versions", "summary"),
    [
        ({"python": "3.11", "libcuda": "1"}, "No version"),  # it hangs before its first import
        ({"python": "3.11", "torch": "2.6"}, "changed: numpy"),
    ],
)
def test_a_package_is_missed_only_once_packages_are_loaded(tmp_path, versions, summary):
    good = {"python": "3.11", "torch": "2.6", "numpy": "2"}
    write(tmp_path / "good", described(lambda _: {"versions": good}))
    write(tmp_path / "bad", described(lambda _: {"versions": versions}))

    result = run([*PYTRACER, "analyze", "bad", "--baseline", "good", "--json"], cwd=tmp_path)

    (finding,) = json.loads(result.stdout)["findings"]
    assert summary in finding["summary"]
