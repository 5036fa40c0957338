"""Writes the traces of a large job straight from columns."""

import pickle

import numpy as np

from pytracer.common.ranges import fold
from pytracer.trace.calls import Calls
from pytracer.trace.process import Event, Header
from pytracer.trace.schema import ROW
from pytracer.trace.vocabulary import Dtype, Flag, Op, ReduceOp
from pytracer.trace.write import encode_batch, encode_prelude
from support.gpu_job import stall_events, start_up_events, with_nccl_calls
from support.synthetic import EPOCH, MILLISECOND

RANKS_PER_HOST = 8
SITES = 20
FRAMES_PER_SITE = 30


def groups_of(rank, size, several):
    """The default group and, if `several`, a tensor-parallel and a data-parallel one."""
    host, local = divmod(rank, RANKS_PER_HOST)
    groups = [("0", "default_pg", range(size))]
    if several:
        first = host * RANKS_PER_HOST
        groups.append((f"tp{host}", "tp", range(first, min(first + RANKS_PER_HOST, size))))
        groups.append((f"dp{local}", "dp", range(local, size, RANKS_PER_HOST)))
    return groups


def write_large_job(
    directory,
    size,
    length,
    culprit=None,
    several_groups=False,
    batches=20,
    ring=False,
    on_gpus=False,
):
    """With a culprit, that rank's last call is too large and every rank hangs in it.

    With `ring`, each rank's last call is a receive from the rank before it instead.
    """
    directory.mkdir(parents=True, exist_ok=True)
    rows = call_rows(length, 3 if several_groups else 1, hangs=ring or culprit is not None)
    sites = site_events()
    folded, random = {}, np.random.default_rng(0)
    for rank in range(size):
        own = jittered(rows, random)
        if rank == culprit:
            own["count_in"][-1] = own["count_out"][-1] = 2 * rows["count_in"][-1]
        if ring:
            own["op"][-1], own["seq"][-1], own["peer"][-1] = Op.RECV, 1, (rank - 1) % size
        events = [Event("rank", EPOCH, {"rank": rank, "world_size": size, "store": "29500"})]
        groups, backend = groups_of(rank, size, several_groups), "nccl" if on_gpus else "gloo"
        for id_, (name, description, members) in enumerate(groups):
            if name not in folded:
                folded[name] = fold(members)
            group = {"id": id_, "key": name, "name": name, "description": description}
            place = {"size": len(members), "index": members.index(rank), "ranks": folded[name]}
            events.append(Event("group", EPOCH, {**group, **place, "backend": backend}))
        ended = int(rows["issued_ns"][-1]) + 60_000 * MILLISECOND
        how = {"how": "exit", "code": 0} if own["done_ns"][-1] else {"how": "signal", "code": 15}
        last = [Event("exit", ended, how)]
        if on_gpus:
            own = with_nccl_calls(own, len(groups))
            events += start_up_events(rank, size, groups, RANKS_PER_HOST)
            last[:0] = stall_events(rank, int(rows["issued_ns"][-1]), ended)
        host = f"node{rank // RANKS_PER_HOST:04}"
        with (directory / f"rank{rank}-{host}.arrow").open("wb") as file:
            file.write(encode_prelude(Header("trace", host, 1000 + rank, EPOCH, "large")))
            for number, part in enumerate(np.array_split(own, batches)):
                file.write(encode_batch(Calls(part), [] if number else [*events, *sites]))
            file.write(encode_batch(Calls(own[:0]), last))


def call_rows(length, group_count, hangs, milliseconds=5):
    index = np.arange(length)
    rows = np.zeros(length, ROW)
    rows["call"] = index + 1
    rows["group"] = (length - 1 - index) % group_count  # the last call is in the default group
    rows["seq"] = index // group_count + 1
    rows["op"], rows["dtype"], rows["reduce_op"] = Op.ALL_REDUCE, Dtype.BFLOAT16, ReduceOp.SUM
    rows["count_in"] = rows["count_out"] = 1024 * (1 + index % SITES)
    rows["peer"], rows["site"], rows["flags"] = -1, 1 + index % SITES, Flag.WATCHED
    rows["issued_ns"] = rows["returned_ns"] = EPOCH + (index + 1) * milliseconds * MILLISECOND
    rows["wait_began_ns"] = rows["issued_ns"]
    rows["done_ns"] = rows["wait_ended_ns"] = rows["issued_ns"] + MILLISECOND
    if hangs:
        rows["done_ns"][-1] = rows["wait_ended_ns"][-1] = 0
    return rows


def jittered(rows, random):
    """Equal times on all ranks would be unfairly easy to compare and to compress."""
    rows = rows.copy()
    early, late = random.integers(0, 2 * MILLISECOND, (2, len(rows)))
    for name in ("issued_ns", "returned_ns", "wait_began_ns"):
        rows[name] -= early
    for name in ("done_ns", "wait_ended_ns"):
        rows[name] += late * (rows[name] > 0)
    return rows


def site_events():
    shared = [[i, "/job/train.py", 10 * i, f"level{i}"] for i in range(1, FRAMES_PER_SITE)]
    events = []
    for site in range(1, SITES + 1):
        own = [100 + site, "/job/model.py", site, "forward"]
        data = {
            "id": site,
            "new_frames": [own, *(shared if site == 1 else [])],
            "frames": [row[0] for row in (*shared, own)],
        }
        events.append(Event("site", EPOCH, Event("site", EPOCH, data).json))
    return events


def write_large_dumps(directory, size, length, culprit):
    """The job of `write_large_job`, in one group, as Flight Recorder would dump it."""
    directory.mkdir(parents=True, exist_ok=True)
    shared = [
        {"name": f"level{i}", "filename": "/job/train.py", "line": 10 * i}
        for i in range(FRAMES_PER_SITE - 1, 0, -1)
    ]
    own = [{"name": "forward", "filename": "/job/model.py", "line": n} for n in range(SITES + 1)]
    entries = [_entry(row, [own[row["site"]], *shared]) for row in call_rows(length, 1, hangs=True)]
    status = {"last_enqueued_collective": length, "last_completed_collective": length - 1}
    dump = {
        "version": "2.10",
        "pg_config": {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(size)))}},
        "pg_status": {"0": {**status, "last_started_collective": -1}},
        "entries": entries,
    }
    usual = pickle.dumps(dump, 2)
    entries[-1]["input_sizes"] = entries[-1]["output_sizes"] = [
        [2 * entries[-1]["input_sizes"][0][0]]
    ]
    for rank in range(size):
        (directory / f"dump_{rank}").write_bytes(
            pickle.dumps(dump, 2) if rank == culprit else usual
        )


def _entry(row, frames):
    seq, done = int(row["seq"]), bool(row["done_ns"])
    return {
        "frames": frames,
        "record_id": seq - 1,
        "pg_id": 0,
        "process_group": ("0", "default_pg"),
        "thread_name": "python",
        "thread_id": "1",
        "collective_seq_id": seq,
        "p2p_seq_id": 0,
        "op_id": seq,
        "profiling_name": "nccl:all_reduce",
        "time_created_ns": int(row["issued_ns"]),
        "input_sizes": [[int(row["count_in"])]],
        "input_dtypes": ["BFloat16"],
        "output_sizes": [[int(row["count_out"])]],
        "output_dtypes": ["BFloat16"],
        "state": "completed" if done else "scheduled",
        "time_discovered_started_ns": None,
        "time_discovered_completed_ns": int(row["done_ns"]) or None,
        "retired": done,
        "timeout_ms": 600_000,
        "is_p2p": False,
    }
