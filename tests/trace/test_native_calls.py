"""The native writer and reader of calls, against pyarrow and against plain Python."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from pytracer.trace import events
from pytracer.trace.calls import Call, Calls, merged
from pytracer.trace.files import File, Reading
from pytracer.trace.process import Event, Header
from pytracer.trace.read import NotATrace, read_file, read_files
from pytracer.trace.signatures import signatures
from pytracer.trace.snapshot import Snapshot
from pytracer.trace.trace import call_bytes
from pytracer.trace.vocabulary import Dtype, Layer, Op, ReduceOp
from pytracer.trace.write import encode_batch, encode_prelude
from support.synthetic import world, write

SECRET = "password=hunter2"


def random_calls(rng, count):
    return [
        Call(
            call=number,
            seq=rng.getrandbits(62),
            issued_ns=rng.getrandbits(60),
            peer=rng.randrange(-1, 9),
            flags=rng.getrandbits(9),
            layer=rng.choice(list(Layer)),
            op=rng.choice(list(Op)),
            dtype=rng.choice(list(Dtype)),
            reduce_op=rng.choice(list(ReduceOp)),
            splits=tuple(range(rng.choice([0, 0, 0, 3]))),
        )
        for number in range(1, count + 1)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_a_row_of_merged_and_selected_calls_is_the_call_that_went_in(seed):
    rng = random.Random(seed)
    calls = random_calls(rng, 30)
    first, second = sorted(rng.choices(range(31), k=2))
    repeated = calls[max(second - seed % 3, 0) :]
    whole = merged([Calls.of(part) for part in (calls[:first], [], calls[first:second], repeated)])
    wanted = [rng.random() < 0.5 for _ in calls]
    kept = [call for call, is_wanted in zip(calls, wanted, strict=True) if is_wanted]

    assert [whole.row(index) for index in range(-30, 30)] == calls * 2
    assert list(map(whole.take(np.array(wanted)).row, range(len(kept)))) == kept


@pytest.mark.parametrize("seed", range(30))
def test_pyarrow_and_our_reader_find_what_was_written(seed, tmp_path):
    rng = random.Random(seed)
    calls = random_calls(rng, rng.choice([1, 7, 8, 9, 200]))
    kept = [call for call in calls if call.call == 1 or rng.random() < 0.8]
    said = [
        Event(rng.choice(["site", "naïve"]), rng.getrandbits(60), f'{{"n": "{"é" * number}"}}')
        for number in range(rng.choice([0, 1, 8, 17]))
    ]
    chosen = Calls.of(calls).take(np.array([call in kept for call in calls]))
    (path := tmp_path / "trace").write_bytes(encode_prelude(Header()) + encode_batch(chosen, said))

    table, process = pa.ipc.open_stream(path).read_all(), read_file(path).process

    table.validate(full=True)
    rows = table.select(["event", "issued_ns", "op", "peer", "splits"]).to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        *((event.name, event.time_ns, "unknown", 0, []) for event in said),
        *((None, call.issued_ns, str(call.op), call.peer, list(call.splits)) for call in kept),
    ]
    assert list(map(process.calls().row, range(len(kept)))) == kept
    assert list(map(repr, process.events)) == list(map(repr, said))


def test_signatures_stay_those_that_stored_digests_add_up():
    sizes = {"count_in": 6, "count_out": 24, "dtype": Dtype.BFLOAT16}
    calls = {
        -7595088000571112654: Call(op=Op.ALL_REDUCE, reduce_op=ReduceOp.MAX, label=7, **sizes),
        4078979798185888430: Call(op=Op.BROADCAST, peer=2, **sizes),
        -9133987892427917968: Call(op=Op.ALL_GATHER, layer=Layer.NCCL, **sizes),
        1652843783784807832: Call(op=Op.ALL_GATHER, layer=Layer.HCCL, splits=(6, 18), **sizes),
        4894405552056310784: Call(op=Op.ALL_TO_ALL, splits=(6, 18), **sizes),
    }

    assert signatures(Calls.of(calls.values())).tolist() == list(calls)


def test_every_code_and_every_size_is_known_to_native_code():
    codes = {"layer": Layer, "op": Op, "dtype": Dtype, "reduce_op": ReduceOp}
    last = Call(call=1, **{name: list(members)[-1] for name, members in codes.items()})
    copy = {"op": Op.BROADCAST, "layer": Layer.NCCL}
    typed = Calls.of(Call(dtype=dtype, count_in=1, **copy) for dtype in Dtype)
    as_bytes = Calls.of(Call(dtype=Dtype.UINT8, count_in=n, **copy) for n in call_bytes(typed))

    assert Calls.in_table(Calls.of([last]).table()).row(0) == last
    assert signatures(typed).tolist() == signatures(as_bytes).tolist()


def test_files_read_on_threads_come_in_order_each_with_its_own_trouble(tmp_path):
    paths = write(tmp_path, world(120))
    for path in paths[5::10]:
        path.write_bytes(b"no trace")
    for path in paths[7::10]:
        path.unlink()
    files = [File(str(path)) for path in paths]

    next(read_files(Reading(files)))  # and its threads end, though it is given up
    found = list(read_files(Reading(files)))

    for rank, own in enumerate(found):
        if why := {5: "is not a trace", 7: "cannot be read"}.get(rank % 10):
            assert isinstance(own, NotATrace) and str(own).startswith(f"{paths[rank]} {why}")
        else:
            assert own.process.rank == rank


@pytest.mark.parametrize("padding", [0, 1000], ids=["short", "long"])
@pytest.mark.parametrize(
    ("kind", "data"),
    [
        (events.Description, {"command": ["x", SECRET], "environment": {"NCCL_X": SECRET}}),
        (events.Raised, {"text": SECRET, "detail": SECRET, "quote": f"a.log:1: {SECRET}"}),
        (events.Phase, {"name": "x", "state": "failed", "text": SECRET, "endpoint": SECRET}),
        (events.Phase, {"name": "x", "state": "failed", "text": SECRET, "ranks": None}),
        (events.Stated, {"what": "x", "fields": {"why": SECRET, "title": SECRET}}),
        (events.Devices, {"problem": SECRET + " \udc80"}),
        (Snapshot, {"problem": SECRET, "lock": {"path": "x", "command": SECRET}}),
    ],
)
def test_a_stored_event_loses_its_secrets_as_a_new_one_does(kind, data, padding):
    stored = Event(kind.NAME, 5, json.dumps(data) + " " * padding).decoded(kind)

    assert stored == Event(kind.NAME, 5, data).decoded(kind)
    assert "hunter2" not in repr(stored) and "***" in repr(stored)
