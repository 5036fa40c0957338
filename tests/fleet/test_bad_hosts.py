"""`analyze --bad-hosts` names hardware, and never the host of a bug."""

import pytest

from pytracer.cli import main
from support.logs import root_cause, traceback
from support.synthetic import Rank, write

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BUG = "RuntimeError: CUDA error: an illegal memory access was encountered"


@pytest.fixture
def bad_hosts(capsys):
    def printed(path):
        assert main(["analyze", str(path), "--bad-hosts"]) == 1
        return capsys.readouterr().out

    return printed


def job():
    ranks = [Rank(rank, 4, host=f"gpu{rank // 2}.example") for rank in range(4)]
    for rank in ranks:
        rank.call()
    for rank in ranks[:3]:
        rank.block()
        rank.pass_time(60)
    return ranks


@pytest.mark.parametrize(("error", "expected"), [(ECC, "gpu1.example\n"), (BUG, "")])
def test_a_rank_that_died(tmp_path, bad_hosts, error, expected):
    ranks = job()
    ranks[3].raises(error)
    write(tmp_path, ranks)

    assert bad_hosts(tmp_path) == expected


@pytest.mark.parametrize(("sick", "expected"), [(1, "gpu1\n"), (5, "")])
def test_a_sick_card_counts_if_the_stuck_rank_is_on_it(tmp_path, bad_hosts, sick, expected):
    ranks = job()
    cards = [{"id": f"gpu:{n}", "health": "Lost" if n == sick else "OK"} for n in range(8)]
    ranks[3].event("process", device="gpu:1", environment={"SLURMD_NODENAME": "gpu1"})
    ranks[3].event("devices", tool="nvidia-smi", devices=cards)
    ranks[3].pass_time(60)
    write(tmp_path, ranks)

    assert bad_hosts(tmp_path) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (traceback(3, ECC) + root_cause(3, 1), "node01\n"),
        (traceback(3, BUG) + root_cause(3, 1), ""),
        (traceback(3, ECC), ""),
        ("".join(f"gpu-7: {line}\n" for line in traceback(3, ECC).splitlines()), "gpu-7\n"),
        ("srun: error: Node failure on gpu12\nsrun: error: Node failure on gpu3\n", "gpu12,gpu3\n"),
        (
            "slurmstepd: error: *** JOB 5 ON gpu1 CANCELLED AT 2026-01-02T03:04:05 "
            "DUE TO NODE FAILURE ***\n",
            "",
        ),
    ],
)
def test_a_log(tmp_path, bad_hosts, text, expected):
    (log := tmp_path / "job.log").write_text(text)

    assert bad_hosts(log) == expected
