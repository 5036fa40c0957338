"""Gives torch's "fake" backend the calls that ProcessGroupNCCL makes, on the stand-in NCCL.

They come from below the dispatcher hook, as the real backend's do. No data moves.
"""

import contextlib
import warnings

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from library_binding import RANK, WORLD_SIZE, load

nccl = load("nccl")
_kernels = torch.library.Library("c10d", "IMPL")
_comms = {}


def init():
    dist.init_process_group("fake", store=FakeStore(), rank=RANK, world_size=WORLD_SIZE)


@contextlib.contextmanager
def grouped():
    nccl.group("Start")
    yield
    nccl.group("End")


def _comm(boxed):
    """Made at a group's first call."""
    group = dist.ProcessGroup.unbox(boxed)
    if group not in _comms:
        name = f"{group.group_name}-{dist.get_process_group_ranks(group)[0]}"
        _comms[group] = nccl.init(name, group.size(), group.rank())
    return _comms[group]


def _before(name):
    def register(calls):
        op = getattr(torch.ops.c10d, name).default
        original = torch.library.get_kernel(op, "CPU")

        def kernel(keys, *arguments):
            calls(*arguments)
            return original.call_boxed(keys, *arguments)

        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is being replaced
            _kernels.impl(op, kernel, "CPU", with_keyset=True)

    return register


@_before("allreduce_")
def _all_reduce(tensors, group, *_):
    nccl.all_reduce(_comm(group), tensors[0].numel())


@_before("allreduce_coalesced_")
def _all_reduce_coalesced(tensors, group, *_):
    comm = _comm(group)
    with grouped():
        for tensor in tensors:
            nccl.all_reduce(comm, tensor.numel())


@_before("broadcast_")
def _broadcast(tensors, group, root, *_):
    nccl.call("Bcast", _comm(group), None, tensors[0].numel(), nccl.float32, root)


@_before("allgather_")
def _all_gather(outputs, inputs, group, *_):
    nccl.all_gather(_comm(group), inputs[0].numel())


@_before("alltoall_base_")
def _all_to_all(output, tensor, group, *_):
    comm, size = _comm(group), dist.ProcessGroup.unbox(group).size()
    with grouped():
        for peer in range(size):
            nccl.send(comm, peer, tensor.numel() // size)
            nccl.recv(comm, peer, output.numel() // size)


@_before("send")
def _send(tensors, group, peer, *_):
    nccl.send(_comm(group), peer, tensors[0].numel())


@_before("recv_")
def _recv(tensors, group, peer, *_):
    nccl.recv(_comm(group), peer, tensors[0].numel())
