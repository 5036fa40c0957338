"""Files, directories, pipes and large or strange inputs."""

import gzip
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pytracer.common.errors import PytracerError
from pytracer.ingest import skim, streams
from pytracer.ingest.streams import CHUNK_BYTES
from support.large_job import write_large_job
from support.logs import analyze, analyze_text, gist, timeout, traceback
from support.processes import PATIENCE, PYTRACER, run

AGREEING = "".join(timeout(rank) for rank in range(3))
ODD_ONE = timeout(3, op="BROADCAST")
ECC = "CUDA error: uncorrectable ECC error encountered"
VERDICT = ("mismatch", (3,), (), 42)
FILLER = "step 17 of epoch 3: throughput 1234.5 tokens/s, gradient norm 0.75, all is well\n"


def filler(size):
    return FILLER * (size // len(FILLER))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_standard_input_is_read_with_the_files(tmp_path, pack):
    (tmp_path / "node01.log").write_text(AGREEING)

    command = [*PYTRACER, "analyze", "--json", tmp_path, "-"]
    piped = pack(ODD_ONE.encode())
    done = subprocess.run(command, input=piped, capture_output=True, timeout=PATIENCE)

    verdict = json.loads(done.stdout)["verdict"]
    assert (done.returncode, verdict["culprits"]) == (1, [3])
    assert "<stdin>:1: " in " ".join(verdict["evidence"])


def test_a_directory_can_hold_anything_beside_its_logs(tmp_path):
    (tmp_path / "node02").mkdir()
    (tmp_path / "node02" / "err.gz").write_bytes(gzip.compress(ODD_ONE.encode()))
    (tmp_path / "node01.out").write_text(AGREEING, "utf-16")
    (tmp_path / "weights.bin").write_bytes(random.Random(1).randbytes(5000))
    (tmp_path / "empty.err").touch()
    (tmp_path / "train.py").write_text(f'raise RuntimeError("{ECC}")\n')

    assert gist(analyze(tmp_path)) == VERDICT


def test_a_gzip_file_that_is_cut_off_gives_what_it_holds(tmp_path):
    noise = random.Random(1).randbytes(20_000).hex()

    report = analyze_text(tmp_path, gzip.compress((AGREEING + ODD_ONE + noise).encode())[:-5000])

    assert gist(report) == VERDICT
    assert "damaged gzip file" in " ".join(str(report).split())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (random.Random(1).randbytes(5000), "is a binary file"),
        (b"Take three eggs and a cup of flour.\n", "holds no message of a distributed job"),
        (b'{"lr": 0.1}', "holds no message of a distributed job"),
        (b"\x80\x04]\x94.", "is a pickle, but not a Flight Recorder dump"),
    ],
    ids=["empty", "binary", "prose", "json", "pickle"],
)
def test_another_kind_of_file_gets_a_clear_message(tmp_path, content, message):
    with pytest.raises(PytracerError, match=f"job.log .*{message}"):
        analyze_text(tmp_path, content)


def test_control_characters_do_not_reach_the_terminal(tmp_path):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b1m\x08\u202e"
    (tmp_path / "job\x1b[2J.log").write_text(traceback(2, f"ValueError: a{hostile}b"))

    done = run([*PYTRACER, "analyze", tmp_path])

    assert "Rank 2 died first" in done.stdout
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()


@pytest.mark.parametrize("separator", ["\n", " "], ids=["lines", "one line"])
def test_an_error_in_the_middle_of_a_large_log_is_found_on_its_line(tmp_path, separator):
    # The traceback straddles two chunks.
    before = filler(4 * CHUNK_BYTES - 20)
    text = before + traceback(2, "KeyError: 'labels'") + filler(3 * CHUNK_BYTES) + AGREEING
    line = before.count("\n") + 4 if separator == "\n" else 1

    verdict = analyze_text(tmp_path, text.replace("\n", separator)).verdict

    assert (verdict.kind, verdict.culprits) == ("rank_died", (2,))
    assert f"job.log:{line}: [rank2]: KeyError" in verdict.evidence[0]
    assert "train.py:88" in verdict.evidence[1]


@pytest.mark.parametrize("varies", [False, True], ids=["repeated", "all different"])
def test_a_flood_of_logged_errors_does_not_hide_the_one_that_counts(tmp_path, monkeypatch, varies):
    for name in ("_HEAD_BYTES", "_TAIL_BYTES", "_FREE_BYTES"):
        monkeypatch.setattr(skim, name, 1)
    monkeypatch.setattr(skim, "_BYTES_FOR_ANY_ERROR", 100_000)
    monkeypatch.setattr(skim, "_MOST_BYTES", 2 * CHUNK_BYTES)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1 << 14)
    chance = random.Random(1)
    names = ("".join(chance.choices("ghijklmnop", k=20)) if varies else n for n in range(40_000))
    flood = [f"skipped {name}: ValueError: the image is damaged\n" for name in names]
    flood.insert(39_000, traceback(2, "KeyError: 'labels'"))

    report = analyze_text(tmp_path, "".join(flood))

    assert gist(report) == ("rank_died", (2,), (), None)
    assert "some in its middle were skipped" in " ".join(str(report).split())


def test_every_rank_counts_among_more_timeouts_than_can_be_read_in_full(tmp_path, monkeypatch):
    for name in ("_HEAD_BYTES", "_TAIL_BYTES", "_FREE_BYTES"):
        monkeypatch.setattr(skim, name, 1)
    monkeypatch.setattr(streams, "CHUNK_BYTES", 1 << 14)
    lines = [timeout(r, numel=(64, 64) if r == 150 else (8, 8)) + FILLER * 9 for r in range(200)]

    verdict = analyze_text(tmp_path, "".join(lines)).verdict

    assert (verdict.culprits, len(verdict.group.ranks)) == ((150,), 200)
    assert "job.log:1501: [rank150]" in " ".join(verdict.evidence)


def test_an_absurd_world_size_is_not_believed(tmp_path):
    report = analyze_text(tmp_path, "world_size=4194303\n" + AGREEING)

    assert report.verdict.group.ranks == (0, 1, 2)


def test_logs_with_random_damage_never_raise(tmp_path):
    chance = random.Random(1)
    texts = [path.read_text() for path in sorted(Path(__file__).parent.glob("cases/*/job.log"))]
    numbers = ["", "0", "-1", "2147483648", "18446744073709551615", "9" * 5000, "\u0663", "{}"]

    for _ in range(150):
        pieces = re.split(r"(\d+)", "".join(chance.sample(texts, 2)))
        for at in chance.sample(range(len(pieces)), len(pieces) // 10):
            pieces[at] = chance.choice(numbers)
        report = analyze_text(tmp_path, "NCCL INFO\n" + "".join(pieces))

        assert json.dumps(report.to_dict()) and str(report)


def test_a_log_explains_a_trace_that_only_stops(tmp_path):
    write_large_job(tmp_path, 4, 20, culprit=99)
    assert analyze(tmp_path).verdict.kind == "stuck_collective"

    (tmp_path / "job.log").write_text(traceback(1, f"RuntimeError: {ECC}"))

    assert gist(analyze(tmp_path)) == ("device_fault", (1,), (), 20)


def test_a_verdict_on_traces_and_small_logs_does_not_load_pyarrow(tmp_path):
    write_large_job(tmp_path / "traces", 4, 20)
    (tmp_path / "job.log").write_text(AGREEING)
    program = (
        "import sys, pytracer; pytracer.analyze('traces'); "
        "print('pytracer.ingest.log' in sys.modules);"
        "pytracer.analyze('.'); print('pyarrow' in sys.modules)"
    )

    done = run([sys.executable, "-c", program], cwd=tmp_path)

    assert done.stdout.split() == ["False", "False"], done.stderr
