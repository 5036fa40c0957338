"""The scenarios of tests/jobs/accelerator, each with its right verdict on four ranks."""

from dataclasses import dataclass, field

from support.hangs import marked_line

_LOADER = marked_line("accelerator/loops.py")
_ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": 1}
_WATCHDOG = {"JOB_TIMEOUT": 8, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 500}
_LEFT_TO_THE_SIMULATOR = {
    *("healthy", "ddp", "grid", "batched", "coalesced", "two_threads-python_hook"),
    *("hung_kernel_then_copy", "long_kernel_then_copy", "two_threads_host_sleep"),
    *("awaited_receive", "replay_host_sleep", "grid_host_sleep", "coalesced_hung_kernel"),
}


@dataclass(frozen=True)
class Scenario:
    job: str
    kind: str = "healthy"
    culprits: tuple = ()
    seq: int | None = None
    words: tuple = ()
    env: dict = field(default_factory=dict)
    variant: str = ""
    needs: tuple = ()  # "simulator" for an injected fault, "cuda" for what the stand-in CANN lacks

    @property
    def name(self):
        return f"{self.job}-{self.variant}" if self.variant else self.job

    @property
    def is_in_gpu_check(self):
        """Eight minutes do not hold them all, and a real GPU takes no injected faults."""
        return "simulator" not in self.needs and self.name not in _LEFT_TO_THE_SIMULATOR

    @property
    def ends_by_watchdog(self):
        return "JOB_TIMEOUT" in self.env


def _on_rank_2(job, seq=11, words=("never started on rank 2",), **more):
    return Scenario(job, "stuck_collective", (2,), seq, words, **more)


def _everywhere(job, seq=11, words=("started on every device and finished on none",), **more):
    return Scenario(job, "stuck_collective", (), seq, words, **more)


_CUDA, _LINK, _INJECTED = ("cuda",), ("simulator",), ("cuda", "simulator")
_IN_COPY = ("device of rank 2 is stuck in a kernel after all_reduce #",)

SCENARIOS = [
    Scenario("healthy"),
    _on_rank_2("hung_kernel"),
    _on_rank_2("hung_kernel_rank0_logs"),
    _on_rank_2("hung_kernel", env=_WATCHDOG, variant="watchdog", needs=_CUDA),
    _on_rank_2("hung_kernel", env=_ONE_QUEUE, variant="one_queue", needs=_CUDA),
    _on_rank_2("hung_kernel_then_copy", words=_IN_COPY),
    _on_rank_2("ddp_hung_kernel", None, _IN_COPY, needs=_CUDA),
    _everywhere("dead_link", needs=_LINK),
    _everywhere("dead_link_rank0_logs", needs=_LINK),
    _everywhere("dead_link_run_ahead", needs=_LINK),
    _everywhere("dead_link_rank0_logs", env=_WATCHDOG, variant="watchdog", needs=_INJECTED),
    Scenario("long_kernel"),
    Scenario("long_kernel_one_rank"),
    Scenario("long_kernel_rank0_logs"),
    Scenario("long_kernel_then_copy"),
    Scenario("two_threads"),
    Scenario("two_threads", env={"PYTRACER_HOOK": "python"}, variant="python_hook"),
    Scenario("two_threads_host_sleep", "host_stall", (1,), 11, (_LOADER,)),
    Scenario("skip", "mismatch", (1,), 11),
    Scenario("size_mismatch", "mismatch", (2,), 11, ("700 x float32",)),
    Scenario("host_sleep", "host_stall", (1,), 11, (_LOADER,)),
    Scenario("early_receive", "host_stall", (1,), 11, (_LOADER,)),
    Scenario("awaited_receive", "deadlock", None, None, ("recv from rank 0",)),
    Scenario("device_error", "rank_died", (2,), None, needs=_CUDA),
    Scenario("skip_last", "missing_rank", (1,), 21, ("destroy_process_group",)),
    Scenario(
        "destroy_hang", "host_stall", (1,), None, ("destroy_process_group", _LOADER), needs=_CUDA
    ),
    Scenario("destroy_unmatched", "mismatch", (0,), 21, ("an extra call",)),
    Scenario("replays", needs=_CUDA),
    _on_rank_2("replay_hung_kernel", 6, ("graph replay #6",), needs=_CUDA),
    Scenario("replay_host_sleep", "host_stall", (1,), 6, ("graph replay #6", _LOADER), needs=_CUDA),
    _everywhere("replay_dead_link", 6, needs=_INJECTED),
    _everywhere("graph_outlives_group", None, ("Free the graphs first",), needs=_CUDA),
    Scenario("poller_blocks", needs=_INJECTED),
    _on_rank_2("hung_kernel_queries_block", needs=_INJECTED),
    _everywhere("hung_kernel_unanswered", words=(), needs=_INJECTED),
    _everywhere(
        "hung_kernel_rank0_logs",
        words=("none finished it", "linked statically"),
        env={"HIDE_NCCL": 1},
        variant="static_nccl",
        needs=_CUDA,
    ),
    *(Scenario(job, needs=_CUDA) for job in ("ddp", "fsdp", "grid", "batched", "coalesced")),
    _on_rank_2("fsdp_hung_kernel", None, needs=_CUDA),
    _on_rank_2("batched_hung_kernel", 6, needs=_CUDA),
    _on_rank_2("coalesced_hung_kernel", 16, needs=_CUDA),
    Scenario("grid_hung_kernel", "stuck_collective", (1,), 6, ("started on rank 1",), needs=_CUDA),
    Scenario("grid_host_sleep", "host_stall", (1,), None, (_LOADER,), needs=_CUDA),
]
