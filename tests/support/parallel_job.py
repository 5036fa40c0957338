"""A job with tensor, pipeline and data parallelism, written by hand."""

from pytracer.trace.vocabulary import Op
from support.synthetic import MILLISECOND, Rank


def parallel_job(tensor, stages, replicas, stalled=None, steps=4):
    """Each host holds one tensor group. The `stalled` rank stops before the last step's work."""
    size, stride = tensor * stages * replicas, tensor * replicas
    ranks = [Rank(rank, size, host=f"node{rank // tensor:03}") for rank in range(size)]
    start_ns = ranks[0].now
    for own in ranks:
        rank, stage, first = own.rank, own.rank // stride, own.rank - own.rank % tensor
        line = range(rank % stride, size, stride)
        own.join(across := f"tp{first}", range(first, first + tensor))
        own.join(along := f"pp{line[0]}", line)
        for step in range(steps):
            is_hit = stalled is not None and step == steps - 1
            is_hit = is_hit and rank % stride // tensor == stalled % stride // tensor
            own.now = start_ns + step * (stages + 1) * 10 * MILLISECOND
            if stage:
                receive = own.block(Op.RECV, group=along, peer=stage - 1, line=20)
                if is_hit and stage > stalled // stride:
                    break
                own.now += stage * 10 * MILLISECOND
                own.finish(receive)
            own.now += 3 * MILLISECOND
            if is_hit and stage == stalled // stride:
                if rank != stalled:
                    own.block(group=across, line=30)
                break
            own.call(group=across, line=30)
            if stage < stages - 1:
                own.now += 4 * MILLISECOND
                own.call(Op.SEND, group=along, peer=stage + 1, line=40)
            if stalled is not None and step == steps - 1:
                own.block(line=50)
                break
            own.step()
        own.exit() if stalled is None else own.pass_time(600)
    return ranks
