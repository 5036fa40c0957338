"""A send and its receive that disagree on size or dtype. It is always one against one."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from pytracer.analysis.describe import describe_data, describe_group, describe_origin
from pytracer.analysis.finding import Finding, Kind
from pytracer.analysis.job import Job
from pytracer.analysis.state import GroupState, MessageClash

_MOST_PAIRS = 8


def detect(job: Job) -> Iterator[Finding]:
    clashes = [(group, clash) for group in job.groups for clash in group.message_clashes]
    clashes.sort(key=lambda found: found[1].only_roomier)
    for group, clash in islice(clashes, _MOST_PAIRS):
        yield _finding(job, group, clash)


def _finding(job: Job, group: GroupState, clash: MessageClash) -> Finding:
    sender, receiver = job.ranks[clash.sender].process, job.ranks[clash.receiver].process
    send, recv = job.call_by_id(sender, clash.send_id), job.call_by_id(receiver, clash.recv_id)
    # gloo and MPI fill the start of a larger buffer, which a program may intend.
    tolerated = clash.only_roomier and group.group.backend in ("gloo", "mpi")
    origins = (
        (clash.sender, describe_origin(sender, send)),
        (clash.receiver, describe_origin(receiver, recv)),
    )
    return Finding(
        Kind.WARNING if tolerated else Kind.MISMATCH,
        "proven",
        f"Rank {clash.sender} sent {describe_data(send)} to rank {clash.receiver}, which expected "
        f"{describe_data(recv)}, in message #{send.seq} of {describe_group(group)}.",
        suspects=() if tolerated else tuple(sorted({clash.sender, clash.receiver})),
        group=group.ref,
        seq=send.seq,
        evidence=tuple(f"Rank {rank} came from {origin}" for rank, origin in origins if origin),
        next_steps=(
            "Give the receive buffer the size and dtype of the message, or send those first.",
        ),
        began_ns=send.issued_ns,
    )
