"""Issues a collective in backward() from a thread with no Python frames, as on a GPU."""

import _thread
import inspect
import operator
import queue
import threading

import torch
import torch.distributed as dist

from rank_setup import init

init(healthy_calls=0)


def reduce_on_another_thread(gradient):
    # Built-in callables all the way down, so the thread never has a frame.
    works = map(dist.group.WORLD.allreduce, [[gradient]])
    finished = queue.SimpleQueue()
    _thread.start_new_thread(list, (map(finished.put, map(operator.truth, works)),))
    finished.get(timeout=60)


weight = torch.ones(3, requires_grad=True)
weight.register_hook(reduce_on_another_thread)
weight.sum().backward()
print(inspect.currentframe().f_lineno - 1, threading.get_native_id())
