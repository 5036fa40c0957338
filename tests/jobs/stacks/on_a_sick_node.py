"""A rank under srun, on stand-ins for Ascend. On node1 its card is sick, and set-up never ends."""

import ctypes
import os
import socket

SICK_CARD = 4
if os.environ["SLURM_JOB_NODELIST"] == "node[0,2]":
    print("trained on", socket.gethostname())
else:
    card = SICK_CARD if socket.gethostname() == "node1" else 0
    ctypes.CDLL("libascendcl.so").aclrtSetDevice(card)
    root_info, communicator = ctypes.create_string_buffer(b"job", 4108), ctypes.c_void_p()
    rank = int(os.environ["SLURM_PROCID"])
    ctypes.CDLL("libhccl.so").HcclCommInitRootInfo(2, root_info, rank, ctypes.byref(communicator))
