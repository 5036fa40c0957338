"""Makes many kinds of call twice, and prints how often the Python hook asked torch in round two."""

import contextlib
import sys

import torch
import torch.distributed as dist

from pytracer.capture import python_kernel, signature
from rank_setup import RANK, init

if sys.argv[1] == "asking":
    python_kernel.load_quick_reader = lambda *_: None
init(healthy_calls=0)
pair = dist.new_group([0, 1])
asked = []
read = signature.Signature.read
signature.Signature.read = lambda self, *given: asked.append(self.op) or read(self, *given)


class Subclass(torch.Tensor):
    pass


def communicate():
    for dtype in (torch.uint8, torch.int32, torch.int64, torch.bfloat16, torch.float64):
        dist.broadcast(torch.ones(3, dtype=dtype), 1)
    for name in ("SUM", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
        dist.all_reduce(torch.ones(2, 5, dtype=torch.int32), getattr(dist.ReduceOp, name), pair)
    dist.reduce(torch.ones(0), 1, async_op=True).wait()
    dist.all_reduce(torch.nn.Parameter(torch.ones(7), requires_grad=False))
    dist.all_gather_into_tensor(torch.ones(8), torch.ones(4))
    dist.reduce_scatter_tensor(torch.ones(4), torch.ones(8))
    pair.allreduce_coalesced([torch.ones(2), torch.ones(9)]).wait()
    (dist.recv if RANK else dist.send)(torch.ones(6), 1 - RANK, tag=11)
    dist.barrier()
    dist.monitored_barrier()
    dist.all_to_all_single(torch.ones(4), torch.ones(4))
    dist.all_to_all_single(torch.ones(2 + 2 * RANK, 3), torch.ones(3, 3), [1 + RANK] * 2, [1, 2])
    dist.all_to_all_single(torch.ones(2 + 2 * RANK, 3), torch.ones(3, 3), None, [1, 2])
    dist.all_to_all_single(torch.ones(0, 3), torch.ones(0, 3), [0, 0], [0, 0])
    dist.all_to_all([torch.ones(2), torch.ones(2)], [torch.ones(2), torch.ones(2)])
    dist.all_gather([torch.ones(3), torch.ones(3)], torch.ones(3))
    dist.reduce_scatter(torch.ones(1 + RANK), [torch.ones(1), torch.ones(2)])
    dist.gather(torch.ones(2), [torch.ones(2), torch.ones(2)] if RANK else None, 1)
    dist.scatter(torch.ones(2), None if RANK else [torch.ones(2), torch.ones(2)], 0)
    with contextlib.suppress(RuntimeError):
        pair.allreduce([torch.ones(2), torch.ones(3)])
    dist.all_reduce(torch.ones(5).as_subclass(Subclass))


communicate()
asked.clear()
communicate()
print("asked:", *asked)
dist.destroy_process_group()
