"""The stories of `pytracer demo`, each with real processes."""

import pytest

import pytracer
from support.hangs import flat
from support.processes import PYTRACER, run
from support.synthetic import world, write


@pytest.fixture
def play(native_hook, tmp_path):
    def play(scenario, **options):
        result = run([*PYTRACER, "demo", scenario, "--dir", tmp_path], timeout=220)
        assert result.returncode == 0, result.stdout + result.stderr
        report = pytracer.analyze(tmp_path / "traces", **options)
        assert flat(report.verdict.summary) in flat(result.stdout)
        assert flat(report.verdict.summary)[:20] in flat((tmp_path / "job.log").read_text())
        assert (tmp_path / "report.html").stat().st_size
        return report.verdict, flat(report)

    return play


def test_mismatch(play):
    verdict, text = play("mismatch")

    assert (verdict.kind, verdict.culprits) == ("mismatch", (2,))
    assert "train.py:12 in log_losses" in text


def test_rendezvous(play, tmp_path):
    verdict, text = play("rendezvous", baseline=tmp_path / "good-run")

    assert (verdict.kind, verdict.culprits) == ("rendezvous", (1,))
    assert "Node 0 listens on port" in text and "node 1 dials 127.0.0.1:" in text
    assert "2 things changed: NCCL_SOCKET_IFNAME, --master-port" in text


def test_sick_card_on_stand_ins(play):
    verdict, text = play("sick-card")

    assert (verdict.kind, verdict.culprits) == ("device_fault", (4,))
    assert "communicator set-up on NPU 4" in text and "health is Warning" in text
    assert "NPU_VISIBLE_DEVICES=0,1,2,3,5,7 has no effect" in text
    assert "ASCEND_RT_VISIBLE_DEVICES=0,1,2,3,5,7" in verdict.next_steps[0]


def test_forked_workers(play):
    verdict, text = play("forked-workers")

    assert (verdict.kind, verdict.culprits) == ("host_stall", (0,))
    assert "waits for its worker" in verdict.summary
    assert "stuck in OpenMP after a fork at preprocess.py:10" in verdict.summary
    assert "All 4 ranks and workers" in text and "Unset OMP_PROC_BIND" in text


def test_scheduler_in_the_folder_of_an_earlier_demo(play, tmp_path):
    (tmp_path / ".pytracer-demo").touch()
    write(tmp_path / "traces", world(4))

    verdict, _ = play("scheduler")

    assert not list(tmp_path.glob("traces/rank*"))
    assert (verdict.kind, verdict.culprits) == ("never_launched", ())
    assert "waits at submit.py:10 in submit_task on 127.0.0.1:" in verdict.summary


def test_an_unknown_scenario_gets_the_list():
    result = run([*PYTRACER, "demo", "nope"])

    assert result.returncode == 2
    assert result.stderr.count("\n") == 1 and "sick-card" in result.stderr


def test_a_directory_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "submit.py").write_text("mine")

    result = run([*PYTRACER, "demo", "scheduler", "--dir", tmp_path])

    assert result.returncode == 2 and "is not empty" in result.stderr
    assert (tmp_path / "submit.py").read_text() == "mine"
