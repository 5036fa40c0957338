"""Every kind of call, with the differences between ranks that are allowed."""

import torch
import torch.distributed as dist

from rank_setup import RANK, WORLD_SIZE, finish, init

init(healthy_calls=0)
n = WORLD_SIZE
dist.all_reduce(torch.ones(6).reshape((2, 3) if RANK else (3, 2)), op=dist.ReduceOp.MAX)
dist.broadcast(torch.ones(5, dtype=torch.int64), src=1)
dist.reduce(torch.ones(7, dtype=torch.float64), dst=2)
dist.all_gather([torch.empty(3) for _ in range(n)], torch.ones(3))
dist.gather(torch.ones(2), [torch.empty(2) for _ in range(n)] if RANK == 1 else None, dst=1)
dist.scatter(torch.empty(9), [torch.ones(9) for _ in range(n)] if RANK == 3 else None, src=3)
dist.all_to_all_single(torch.empty(2 * n), torch.ones(2 * n))
sent, expected = [RANK + 2 * peer for peer in range(n)], [peer + 2 * RANK for peer in range(n)]
dist.all_to_all_single(torch.empty(sum(expected), 2), torch.ones(sum(sent), 2), expected, sent)
dist.all_reduce_coalesced([torch.ones(2), torch.ones(3)])
dist.monitored_barrier()
if RANK == 0:
    dist.barrier()
else:
    dist.barrier(async_op=True).wait()

if RANK == 0:
    dist.send(torch.ones(11), dst=1, tag=7)
    assert dist.recv(torch.empty(12), tag=8) == 2
elif RANK == 1:
    dist.irecv(torch.empty(11), src=0, tag=7).wait()
elif RANK == 2:
    dist.isend(torch.ones(12), dst=0, tag=8).wait()
finish()
