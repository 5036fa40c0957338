import json
import sys

import pytest

from pytracer.cli import main
from support.processes import PYTRACER, run
from support.synthetic import world, write


def job(directory, fault):
    ranks = world(4)
    for rank in ranks:
        if fault == "mismatch":
            rank.call(count=16 if rank.rank == 2 else 8, line=42)
        if fault == "inconclusive":
            rank.block()
            rank.pass_time(60)
        else:
            rank.exit()
    write(directory, ranks[: 3 if fault == "inconclusive" else 4])
    return str(directory)


@pytest.mark.parametrize(("kind", "code"), [("healthy", 0), ("mismatch", 1), ("inconclusive", 3)])
def test_the_exit_code_follows_the_verdict(tmp_path, capsys, kind, code):
    assert main(["analyze", job(tmp_path, kind)]) == code

    printed = capsys.readouterr().out
    assert printed.startswith(kind.upper()) and "\x1b" not in printed


def test_json_is_one_object_with_the_keys_of_the_contract(tmp_path, capsys):
    main(["analyze", "--json", job(tmp_path, "mismatch")])

    report = json.loads(capsys.readouterr().out)
    verdict = report.pop("verdict")
    assert report == {"schema": 1, "findings": []}
    assert any("train.py:42" in line for line in verdict.pop("evidence"))
    assert verdict.pop("summary") and verdict.pop("next_steps")
    assert verdict == {
        "kind": "mismatch",
        "confidence": "proven",
        "culprits": [2],
        "suspects": [],
        "group": {"name": "0", "ranks": [0, 1, 2, 3]},
        "seq": 4,
        "rule": "mismatch.collective",
        "hosts": ["node0"],
        "step": None,
        "cause": None,
    }


@pytest.mark.parametrize(("name", "words"), [("nowhere", "no such file"), (".", "no traces")])
def test_a_wrong_path_gets_one_clear_line(tmp_path, capsys, name, words):
    assert main(["analyze", str(tmp_path / name)]) == 2

    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("\n") == 1 and words in printed.err


def test_control_characters_in_a_trace_never_reach_the_terminal(tmp_path, capsys):
    ranks = world(1)
    ranks[0].raises("ValueError: \x1b[2J\x07gone")
    write(tmp_path, ranks)

    main(["analyze", str(tmp_path)])

    assert "ValueError: ?[2J?gone" in capsys.readouterr().out


def test_analysing_does_not_import_torch(tmp_path):
    check = "import sys, pytracer; pytracer.analyze(sys.argv[1]); sys.exit('torch' in sys.modules)"

    assert run([sys.executable, "-c", check, job(tmp_path, "mismatch")]).returncode == 0


def test_full_stacks_shows_the_frames_that_are_otherwise_counted(tmp_path):
    ranks = world(3)
    frames = [[50, "train.py", 7, "main"], [51, "/env/site-packages/deepspeed/comm.py", 9, "sync"]]
    for rank in ranks:
        rank.event("site", id=50, frames=[50, 51], new_frames=frames)
        rank.call(count=16 if rank.rank == 2 else 8, site=50)
    write(tmp_path, ranks)

    short, full = (
        run([*PYTRACER, "analyze", tmp_path, *flag]).stdout for flag in ((), ["--full-stacks"])
    )

    assert "(deepspeed, 1 frame)" in short and "comm.py:9" not in short
    assert "deepspeed/comm.py:9 in sync" in full
