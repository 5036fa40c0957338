"""Log lines in the libraries' formats, and the verdict on them."""

import pytracer


def analyze(*paths):
    report = pytracer.analyze(*paths)
    assert not any(finding.internal_error for finding in report.findings), report
    return report


def analyze_text(directory, content):
    path = directory / "job.log"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return analyze(path)


def gist(report):
    verdict = report.verdict
    return str(verdict.kind), verdict.culprits, verdict.suspects, verdict.seq


def _head(rank):
    if rank is None:
        return "[E ProcessGroupNCCL.cpp:475]"
    return f"[rank{rank}]:[E412 09:15:02.123456789 ProcessGroupNCCL.cpp:616]"


def timeout(rank, seq=42, op="ALLREDUCE", numel=(512, 512), index=None):
    """With no rank, as torch 2.1 prints it."""
    return (
        f"{_head(rank)} [Rank {rank if index is None else index}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum={seq}, OpType={op}, NumelIn={numel[0]}, "
        f"NumelOut={numel[1]}, Timeout(ms)=600000) ran for 600017 milliseconds before timing out.\n"
    )


def status(rank, seq=42, group="0(default_pg)", index=None, enqueued=None):
    return (
        f"{_head(rank)} [PG ID 0 PG GUID {group} Rank {rank if index is None else index}]  failure "
        f"detected by watchdog at work sequence id: {seq} PG status: last enqueued work: "
        f"{enqueued or seq}, last completed work: {seq - 1}\n"
    )


def dump_signal(rank, enqueued, completed, sender=0):
    return (
        f"{_head(rank)} [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal due to "
        f"a collective timeout from  rank {sender} and we will try our best to dump the debug "
        f"info. Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def traceback(rank, error, function="step"):
    lines = [
        "Traceback (most recent call last):",
        f'  File "/work/train.py", line 88, in {function}',
        "    loss = model(batch)",
        error,
    ]
    return "".join(f"{line}\n" if rank is None else f"[rank{rank}]: {line}\n" for line in lines)


def root_cause(rank, code, local=None):
    local, pid = rank if local is None else local, 7000 + rank
    return (
        "E0412 09:15:09.120000 6999 torch/distributed/elastic/multiprocessing/api.py:869] failed "
        f"(exitcode: {code}) local_rank: {local} (pid: {pid}) of binary: /usr/bin/python\n"
        "Root Cause (first observed failure):\n[0]:\n  time      : 2025-04-12_09:15:09\n"
        f"  host      : node01\n  rank      : {rank} (local_rank: {local})\n"
        f"  exitcode  : {code} (pid: {pid})\n  error_file: <N/A>\n"
    )
