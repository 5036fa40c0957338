"""A rank reads from a server that never answers."""

import socket

import torch.distributed as dist

from rank_setup import AT_FAULT, init

init()
if AT_FAULT:
    server = socket.create_server(("127.0.0.1", 0))
    socket.create_connection(server.getsockname()).recv(1)  # here
dist.barrier()
