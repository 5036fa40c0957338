"""Each kind of hang, in a job of any width: eight ranks a host, and three groups a rank."""

from collections.abc import Sequence
from typing import NamedTuple

from pytracer.common.ranges import fold
from pytracer.trace.vocabulary import NO_PEER, Flag, Op
from support.synthetic import EPOCH, MILLISECOND, Rank

PER_HOST, CULPRIT = 8, 21
TIMEOUT = "Timed out waiting 1800000ms for recv operation to complete"
PEER_LOST = "Connection closed by peer [10.0.0.1]:4000"
FIRST_OF_EACH_HOST = range(0, 64, PER_HOST)
HANGS = {}


class Hang(NamedTuple):
    story: object  # plays one rank, given the job's size
    kind: str
    culprits: Sequence[int]  # in a job of 64 ranks

    def ranks(self, size):
        for number in range(size):
            rank = Rank(number, size, host=f"node{number // PER_HOST}")
            settings = {"RANK": str(number), "WORLD_SIZE": str(size), "NCCL_DEBUG": "WARN"}
            rank.event("process", command=["python", "train.py"], environment=settings)
            if self.story(rank, size) != "unseen":
                yield rank


def hang(kind, culprits=(CULPRIT,)):
    return lambda story: HANGS.setdefault(story.__name__, Hang(story, kind, culprits))


def phase(rank, name, ends=True, **details):
    rank.event("phase", name=name, state="began", **details)
    if ends:
        rank.now += MILLISECOND
        rank.event("phase", name=name, state="ended")


def own_groups(rank, size):
    host, local = divmod(rank.rank, PER_HOST)
    first = host * PER_HOST
    return {f"tp{host}": range(first, first + PER_HOST), f"dp{local}": range(local, size, PER_HOST)}


def trains(rank, size, steps=3, backend="gloo"):
    phase(rank, "init_process_group", endpoint="node0:29500")
    groups = own_groups(rank, size)
    for name, members in groups.items():
        rank.join(name, members, backend=backend)
    for _ in range(steps):
        for group in (*groups, "0"):
            rank.call(group=group)
        rank.step()
    return tuple(groups)


def is_held_up(rank):
    """The culprit holds up its host, and each rank there holds up its data-parallel group."""
    return "tp" if rank.rank // PER_HOST == CULPRIT // PER_HOST else "dp"


def waits_for_culprit(rank, size):
    tp, dp = trains(rank, size)
    if rank.rank == CULPRIT:
        return None
    if is_held_up(rank) == "tp":
        return rank.block(group=tp)
    rank.call(group=tp)
    return rank.block(group=dp)


def is_seen(rank, function="all_reduce", file="/torch/distributed/distributed_c10d.py", **more):
    for _ in range(2):
        rank.pass_time(300)
        threads = [{"stack": [["/job/train.py", 10, "main"], [file, 20, function]]}]
        rank.event(
            "snapshot", round=rank.now, state="sleeping", quiet_ns=10**11, threads=threads, **more
        )


@hang("healthy", ())
def nothing_wrong(rank, size):
    trains(rank, size)
    rank.exit()


@hang("mismatch")
def wrong_size(rank, size):
    trains(rank, size)
    rank.block(count=16 if rank.rank == CULPRIT else 8)
    is_seen(rank)


@hang("mismatch", ())
def every_size_differs(rank, size):
    trains(rank, size)
    rank.block(Op.ALL_GATHER, count=8 + rank.rank)
    is_seen(rank)


@hang("mismatch", ())
def every_host_mismatches(rank, size):
    tp, _ = trains(rank, size)
    rank.block(group=tp, count=8 + rank.rank % 2)
    is_seen(rank)


@hang("missing_rank")
def one_rank_exits(rank, size):
    waits_for_culprit(rank, size)
    rank.exit() if rank.rank == CULPRIT else is_seen(rank)


@hang("host_stall")
def one_rank_stalls(rank, size):
    waits_for_culprit(rank, size)
    is_seen(rank, *(("load", "/job/data.py") if rank.rank == CULPRIT else ()))


@hang("host_stall", FIRST_OF_EACH_HOST)
def each_host_has_a_stalled_rank(rank, size):
    tp, _ = trains(rank, size)
    if rank.rank % PER_HOST:
        rank.block(group=tp)
    is_seen(rank, *(() if rank.rank % PER_HOST else ("load", "/job/data.py")))


@hang("inconclusive", ())
def every_rank_stalls(rank, size):
    trains(rank, size)
    is_seen(rank, "load", "/job/data.py")


@hang("missing_rank", range(0, 64, 2))
def half_the_ranks_go_on(rank, size):
    trains(rank, size)
    if rank.rank % 2:
        rank.block()
    rank.pass_time(600)


@hang("missing_rank")
def all_others_time_out(rank, size):
    call = waits_for_culprit(rank, size)
    rank.pass_time(1800)
    if call is not None:
        rank.fail(call, TIMEOUT)
        rank.raises(f"RuntimeError: {TIMEOUT}")


@hang("rank_died")
def one_rank_is_killed(rank, size):
    if (call := waits_for_culprit(rank, size)) is None:
        return rank.exit(9, "signal")
    rank.pass_time(2)
    rank.fail(call, PEER_LOST)
    return rank.raises(f"RuntimeError: {PEER_LOST}")


@hang("host_stall", (5,))
def half_the_ranks_are_killed_in_a_hang(rank, size):
    trains(rank, size)
    if rank.rank != 5:
        rank.block()
    is_seen(rank, *(("load", "/job/data.py") if rank.rank == 5 else ()))
    rank.exit(9, "signal") if rank.rank >= size // 2 else rank.pass_time(60)


@hang("missing_rank", FIRST_OF_EACH_HOST)
def each_host_loses_a_rank(rank, size):
    tp, _ = trains(rank, size)
    if rank.rank % PER_HOST:
        rank.block(group=tp)
    is_seen(rank) if rank.rank % PER_HOST else rank.exit()


@hang("rank_died", range(64))
def every_rank_raises(rank, size):
    trains(rank, size)
    rank.raises(f"ValueError: no shard {rank.rank}")


@hang("stuck_collective", ())
def all_have_entered(rank, size):
    trains(rank, size)
    rank.block()
    is_seen(rank)


@hang("stuck_collective", ())
def all_have_entered_on_each_host(rank, size):
    rank.block(group=trains(rank, size)[0])
    is_seen(rank)


@hang("stuck_collective")
def one_device_is_behind(rank, size):
    for group in (*trains(rank, size, backend="nccl"), "0"):
        call = rank.issue(group=group, flags=Flag.DEVICE_MARKED)
        if rank.rank != CULPRIT and group.startswith(("tp", is_held_up(rank))):
            rank.update(call, device_began_ns=rank.now)
            if not group.startswith(is_held_up(rank)):
                rank.update(call, device_ended_ns=rank.now)
    is_seen(rank, native=[["cuStreamSynchronize", "libcuda.so.1"]])
    rank.event("alive", polled_ns=rank.now)


@hang("deadlock", ())
def ring_of_receives(rank, size):
    trains(rank, size)
    rank.block(Op.RECV, peer=(rank.rank - 1) % size)
    is_seen(rank, "recv")


@hang("deadlock", ())
def pairs_of_receives(rank, size):
    trains(rank, size)
    rank.block(Op.RECV, peer=rank.rank ^ 1)
    is_seen(rank, "recv")


@hang("host_stall")
def chain_of_receives(rank, size):
    trains(rank, size)
    if rank.rank != CULPRIT:
        rank.block(Op.RECV, peer=(rank.rank - 1) % size)
    is_seen(rank, *(("load", "/job/data.py") if rank.rank == CULPRIT else ("recv",)))


@hang("host_stall")
def one_rank_serves_all(rank, size):
    trains(rank, size)
    if rank.rank != CULPRIT:
        rank.block(Op.SEND, peer=CULPRIT)
    is_seen(rank, *(("load", "/job/data.py") if rank.rank == CULPRIT else ("send",)))


@hang("deadlock", ())
def all_receive_from_any(rank, size):
    trains(rank, size)
    rank.block(Op.RECV, peer=NO_PEER, seq=0)
    is_seen(rank, "recv")


@hang("inconclusive", ())
def half_the_traces_are_missing(rank, size):
    trains(rank, size)
    rank.block()
    is_seen(rank)
    return "unseen" if rank.rank >= size // 2 else None


@hang("host_stall")
def clocks_are_apart(rank, size):
    rank.now = EPOCH + rank.rank // PER_HOST % 4 * 10**9
    one_rank_stalls.story(rank, size)


@hang("rendezvous")
def one_rank_dials_another_port(rank, size):
    port = 29501 if rank.rank == CULPRIT else 29500
    phase(rank, "init_process_group", ends=False, endpoint=f"node0:{port}")
    state = "listens" if rank.rank == 0 else "dials" if rank.rank == CULPRIT else "connected"
    own = f"10.0.0.1:{port if rank.rank == 0 else rank.rank}"
    is_seen(rank, "_create_c10d_store", sockets=[[state, own, f"10.0.0.1:{port}"]])


@hang("comm_init")
def one_rank_skips_new_group(rank, size):
    phase(rank, "init_process_group", endpoint="node0:29500")
    if rank.rank == CULPRIT:
        rank.block()
    else:
        phase(rank, "new_group", ends=False, ordinal=1, ranks=f"0-{size - 1}")
    is_seen(rank, "all_reduce" if rank.rank == CULPRIT else "new_group")


@hang("comm_init", ())
def each_host_waits_in_new_group(rank, size):
    phase(rank, "init_process_group", endpoint="node0:29500")
    members = next(iter(own_groups(rank, size).values()))
    phase(rank, "new_group", ends=False, ordinal=1, ranks=fold(members), local=True)
    is_seen(rank, "new_group")


def makes_communicator(rank, name, members):
    rank.join(f"nccl:{name}", members, layer="nccl", backend="nccl", device=rank.rank % PER_HOST)
    rank.event(
        "comm_init", state="began", call=-1, group=rank.group_id(f"nccl:{name}"), meeting=name
    )


@hang("comm_init")
def one_rank_makes_no_communicator(rank, size):
    trains(rank, size, steps=0, backend="nccl")
    if rank.rank != CULPRIT:
        makes_communicator(rank, "world", range(size))
    is_seen(rank, *(("load", "/job/data.py") if rank.rank == CULPRIT else ()))


@hang("comm_init", ())
def each_host_waits_for_its_communicator(rank, size):
    trains(rank, size, steps=0, backend="nccl")
    makes_communicator(rank, *next(iter(own_groups(rank, size).items())))
    is_seen(rank)


@hang("missing_rank")
def one_rank_leaves_early(rank, size):
    trains(rank, size)
    if rank.rank == CULPRIT:
        phase(rank, "destroy_process_group", ends=False)
    else:
        rank.block()
    is_seen(rank, "destroy_process_group" if rank.rank == CULPRIT else "all_reduce")


@hang("straggler")
def one_rank_is_slow(rank, size):
    trains(rank, size, steps=0)
    for _ in range(30):
        ends = rank.now + 100 * MILLISECOND
        rank.now += (90 if rank.rank == CULPRIT else 20) * MILLISECOND
        call = rank.block()
        rank.now = ends
        rank.finish(call)
        rank.step()
    rank.exit()
