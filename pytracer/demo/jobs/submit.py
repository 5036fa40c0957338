"""Hands a training task to a scheduler, and waits until it has been given its GPUs."""

import socket
import sys


def submit_task(scheduler: socket.socket) -> None:
    scheduler.sendall(b'{"task": "deepspeed train.py", "gpus": 16}\n')
    print("submitted the task", flush=True)
    print(scheduler.recv(1024).decode())


if __name__ == "__main__":
    submit_task(socket.create_connection((sys.argv[1], int(sys.argv[2]))))
