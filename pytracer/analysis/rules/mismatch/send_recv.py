"""A send and its receive that disagree on size or dtype. It is always one against one."""

from pytracer.analysis import wording as say
from pytracer.analysis.finding import Finding, Findings, Kind
from pytracer.analysis.model import Job
from pytracer.analysis.rules.rule import rule
from pytracer.common.message import N_, _

_MOST_PAIRS = 8


@rule("mismatch.send_recv")
def send_recv(job: Job) -> Findings:
    clashes = [(group, clash) for group in job.groups for clash in group.message_clashes]
    for group, clash in sorted(clashes, key=lambda found: found[1].only_roomier)[:_MOST_PAIRS]:
        sender, receiver = job.ranks[clash.sender].process, job.ranks[clash.receiver].process
        send, recv = job.call_by_id(sender, clash.send_id), job.call_by_id(receiver, clash.recv_id)
        # gloo and MPI fill the start of a larger buffer, which a program may intend.
        tolerated = clash.only_roomier and group.group.backend in ("gloo", "mpi")
        template = N_(
            "Rank {sender} sent {sent} to rank {receiver}, which expected {expected}, in message "
            "#{seq} of {group}."
        )
        ends = {"sender": clash.sender, "receiver": clash.receiver}
        sizes = {"sent": say.data(send), "expected": say.data(recv)}
        advice = _(
            "Give the receive buffer the size and dtype of the message, or send those first."
        )
        yield Finding(
            Kind.WARNING if tolerated else Kind.MISMATCH,
            "proven",
            _(template, seq=send.seq, group=say.group(group), **ends, **sizes),
            suspects=() if tolerated else (clash.sender, clash.receiver),
            group=group.ref,
            seq=send.seq,
            evidence=[say.came_from(sender, send), say.came_from(receiver, recv)],
            next_steps=[advice],
            began_ns=send.issued_ns,
        )
