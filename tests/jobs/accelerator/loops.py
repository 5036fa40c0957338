"""Plain training loops, healthy and not. A fault strikes in step 6 of 10, at collective #11."""

import threading
import time

import torch
import torch.distributed as dist

from accelerator.devices import DEVICE, RANK, WORLD

STEPS, BAD_STEP, BAD_CALL = 10, 5, 11
FOREVER = 900  # seconds; a real GPU must be free again some time
RANK0_LOGS = {"reads_loss": RANK == 0, "steps": 400}  # the other hosts run ahead


def hang():
    DEVICE.compute(FOREVER)


def compute_long():
    DEVICE.compute(10)


def load_batch():
    time.sleep(FOREVER)  # here


def train(culprit=None, before=None, size=1024, skips=False, reads_loss=True, steps=STEPS):
    for step in range(steps):
        bad = culprit == RANK and step == BAD_STEP
        if bad and before:
            before()
        gradients, loss = DEVICE.ones(size if bad else 1024), DEVICE.ones(1)
        if not (bad and skips):
            dist.all_reduce(gradients)
        dist.all_reduce(loss)
        if reads_loss:
            loss.item()


def healthy():
    train()


def late_start():
    time.sleep(4 if RANK == 2 else 0)
    train()


def skip():
    train(culprit=1, skips=True)


def skip_last():
    train()
    if RANK != 1:
        dist.all_reduce(last := DEVICE.ones(1))
        last.item()


def size_mismatch():
    train(culprit=2, size=700)


def hung_kernel():
    train(culprit=2, before=hang)


def hung_kernel_rank0_logs():
    train(culprit=2, before=hang, **RANK0_LOGS)


def hung_kernel_then_copy():
    train(culprit=2, before=lambda: (hang(), DEVICE.ones(1).cpu()))


def dead_link():
    DEVICE.inject("link", BAD_CALL, 2)
    train()


def dead_link_rank0_logs():
    DEVICE.inject("link", BAD_CALL, 2)
    train(**RANK0_LOGS)


def dead_link_run_ahead():
    """No host reads a result, so each goes on until its launch queue is full."""
    DEVICE.inject("link", BAD_CALL, 2)
    train(reads_loss=False, steps=2000)


def long_kernel():
    train(culprit=RANK, before=compute_long)


def long_kernel_one_rank():
    train(culprit=2, before=compute_long)


def long_kernel_rank0_logs():
    train(culprit=RANK, before=compute_long, **RANK0_LOGS)


def long_kernel_then_copy():
    train(culprit=2, before=lambda: (compute_long(), DEVICE.ones(1).cpu()))


def host_sleep():
    train(culprit=1, before=load_batch)


def device_error():
    train(culprit=2, before=DEVICE.break_context)


def poller_blocks():
    """Healthy, but from step 3 rank 1's poller gets no answer for 8 seconds."""
    DEVICE.inject("driver_query", "5 8", 1)
    for _ in range(180):
        train(steps=1)
        time.sleep(0.05)


def hung_kernel_queries_block():
    DEVICE.inject("query", BAD_CALL, 1)
    hung_kernel()


def hung_kernel_unanswered():
    DEVICE.inject("query", BAD_CALL, 2)
    hung_kernel()


def two_threads():
    """Healthy: one group with two backends, whose calls interleave differently on each rank."""
    dist.all_reduce(DEVICE.ones(1))

    def loop(make, pause):
        for _ in range(20):
            time.sleep(pause)
            dist.all_reduce(tensor := make())
            tensor.cpu()

    thread = threading.Thread(target=loop, args=(lambda: torch.ones(8), 0.02 * (RANK % 2)))
    thread.start()
    loop(lambda: DEVICE.ones(1024), 0.02 * (1 - RANK % 2))
    thread.join()


def two_threads_host_sleep():
    """Rank 1's second thread waits for threads that are slow, and holds nobody up."""
    delay = FOREVER * (RANK != 1)
    dist.all_reduce(torch.ones(1))
    threading.Timer(delay, dist.all_reduce, [torch.ones(8)]).start()
    host_sleep()


def early_receive():
    """Rank 0 would send after the all_reduce, for which rank 1 is late."""
    message = DEVICE.ones(4)
    if RANK < 2:
        (dist.recv if RANK else dist.send)(message, 1 - RANK)
    train(culprit=1, before=lambda: (dist.irecv(message, 0), load_batch()))


def awaited_receive():
    """The same, but rank 1 really waits for the message."""
    message = DEVICE.ones(4)
    if RANK < 2:
        (dist.recv if RANK else dist.send)(message, 1 - RANK)
    train(culprit=1, before=lambda: (dist.recv(message, 0), message.cpu()))


def destroy_hang():
    train()
    if RANK == 1:
        load_batch()


def destroy_unmatched():
    """Rank 0 issues one call more, and never reads its result."""
    train()
    if RANK == 0:
        dist.all_reduce(DEVICE.ones(1))


def replay(culprit=None, before=None, pause=0.0, steps=STEPS):
    tensor = DEVICE.ones(4)
    dist.all_reduce(tensor)
    graph = DEVICE.capture(lambda: dist.all_reduce(tensor))
    for step in range(steps):
        if culprit == RANK and step == BAD_STEP:
            before()
        tensor.fill_(1)
        graph.replay()
        assert tensor[0].item() == WORLD
        time.sleep(pause)
    return graph


def replays():
    """Healthy, and for longer than the stall threshold nothing is issued but replays."""
    replay(pause=0.05, steps=100)


def replay_hung_kernel():
    replay(culprit=2, before=hang)


def replay_host_sleep():
    replay(culprit=1, before=load_batch)


def replay_dead_link():
    def cut():
        DEVICE.inject("link", 0, 2)
        DEVICE.capture(lambda: dist.all_reduce(DEVICE.ones(1)))  # a fault strikes at a launch

    replay(culprit=2, before=cut)


def graph_outlives_group():
    graph = replay()
    dist.destroy_process_group()
    del graph
