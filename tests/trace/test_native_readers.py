"""The C++ readers of traces and dumps, under sanitizers, on damaged files."""

import pickle
import random
import shutil

import pyarrow as pa
import pytest

from pytracer.trace.vocabulary import Flag, Op
from support.environments import CHECKOUT, check, need_program
from support.processes import JOBS, run
from support.spoiling import VISIBLE_DAMAGE, flip_bits
from support.synthetic import world, write

READERS = ("arrow_stream", "batch_writer", "sketch", "trace_contents", "plain_pickle")
SANITIZED = (
    "-std=c++17",
    "-g",
    "-fwrapv",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
)
WITHOUT_RANDOM_ADDRESSES = ("setarch", "--addr-no-randomize")  # older sanitizers need that
COPIES = 400


def build(compiler, program, *flags):
    sources = [CHECKOUT / f"csrc/python/{name}.cpp" for name in READERS]
    sources += (CHECKOUT / "csrc/analysis").glob("*.cpp")
    driver = JOBS / "native/read_files.cpp"
    check(compiler, *SANITIZED, *flags, "-I", CHECKOUT / "csrc", driver, *sources, "-o", program)
    return [*WITHOUT_RANDOM_ADDRESSES, program]


@pytest.fixture
def samples(tmp_path):
    (rank,) = world(1)
    rank.call(Op.ALL_TO_ALL, splits=(3, 5))
    rank.call(Op.ALL_GATHER, splits=(3, 5), flags=Flag.DEVICE_TIMED, parent=1)
    rank.call(Op.SEND, flags=Flag.DEVICE_MARKED | Flag.CAPTURED, error=1)
    (trace,) = write(tmp_path / "samples", [rank])
    table = pa.ipc.open_stream(trace).read_all()
    with pa.ipc.new_stream(trace.with_name("without-checksums"), table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    shared = {"frames": [{"name": "step", "line": 2**40}], "sizes": [[1, 2], (3,)], "ms": 0.5}
    for protocol in (2, 4):
        dump = {"entries": [shared, shared, None, True], "version": "é" * 300}
        trace.with_name(f"pickle{protocol}").write_bytes(pickle.dumps(dump, protocol))
    return trace.parent


def test_damaged_files_never_make_them_stray(samples, tmp_path):
    rng, paths = random.Random(0), []
    for sample in sorted(samples.iterdir()):
        for number in range(COPIES):
            paths.append(shutil.copy(sample, tmp_path / f"{sample.name}-{number}"))
            rng.choice([*VISIBLE_DAMAGE, flip_bits, flip_bits])(paths[-1], rng)

    result = run([*build("c++", tmp_path / "read"), *paths])

    assert (result.returncode, result.stderr) == (0, "")
    assert all(50 < int(read) < 2 * COPIES for read in result.stdout.split())


@pytest.mark.slow
def test_a_fuzzer_finds_nothing(samples, tmp_path):
    need_program("clang++", "clang", "libclang-rt-dev")
    fuzzer = build("clang++", tmp_path / "fuzz", "-O1", "-fsanitize=fuzzer", "-DFUZZING")

    result = run([*fuzzer, "-max_total_time=90", "-timeout=10", "-seed=1", samples], cwd=tmp_path)

    assert result.returncode == 0, result.stderr[-4000:]
    assert "DONE" in result.stderr


def test_work_ahead_has_no_race_and_keeps_to_its_memory(tmp_path):
    source, program = JOBS / "native/work_ahead.cpp", tmp_path / "work"
    check("c++", "-std=c++17", "-fsanitize=thread", "-I", CHECKOUT / "csrc", source, "-o", program)

    result = run([*WITHOUT_RANDOM_ADDRESSES, program])

    assert (result.returncode, result.stderr) == (0, "")
