"""Every message that is recognised in a log. A new wording is one entry here.

An entry has a name, literal cues separated by `|`, and optionally a pattern for what follows the
cue and one for what precedes it. In a pattern a space is any white space or none, `#name` is a
number, `@name` a word and `~` a short stretch of anything. What a name means for the verdict is
in analysis/model/log_meanings.py, unless this package turns it into calls or endings.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pytracer.common.error_codes import CANN, XID, any_of

_BEFORE_CODE = "error code is|error code:|runtime result =|) failed :|) failed:"


def _expand(pattern: str) -> str:
    pattern = re.sub(r"(?<!\\)#(\w+)", r"(?P<\1>-?\\d{1,20})", pattern)
    pattern = re.sub(r"(?<!\\)@(\w+)", r"(?P<\1>[\\w.-]{1,80})", pattern)
    return pattern.replace("~", ".{0,160}?").replace(" ", r"\s{0,80}")


def _literal(cue: str) -> str:
    return r"\s*".join(map(re.escape, cue.split(" ")))


@dataclass(frozen=True)
class Message:
    name: str
    cues: str
    after: str = ""
    before: str = ""
    routine: bool = False  # printed all the time, so read only at the two ends of a large log

    @cached_property
    def searches(self) -> list[tuple[str, re.Pattern[str]]]:
        """For each cue: a word without which it cannot match, and the pattern."""
        return [
            (max(cue.split(), key=len), re.compile(_literal(cue) + _expand(self.after), re.DOTALL))
            for cue in self.cues.split("|")
        ]

    @cached_property
    def lead(self) -> re.Pattern[str] | None:
        return re.compile(_expand(self.before) + r"\Z", re.DOTALL) if self.before else None


def _routine(name: str, cues: str, after: str = "", before: str = "") -> Message:
    return Message(name, cues, after, before, routine=True)


def _cann_codes(name: str, codes: str = "") -> Message:
    return Message(name, _BEFORE_CODE, f" (?P<code>{any_of(CANN[codes or name])})")


def _xid(name: str) -> Message:
    """Xid 45 only reports the clean-up after another."""
    code = rf"(?:45\b~caused by previous Xid )?(?P<xid>{any_of(XID[name])})"
    return Message(name, "Xid (", r"(?P<bus>[\w:.]{1,30})\): " + code)


_GROUP = (
    r"\[(?:PG (?:(?:ID \d+ PG )?GUID (?P<guid>[\w-]{1,64})|(?P<pg>[\w-]{1,64}?)) "
    r"(?:\((?P<description>[^\[\]]{0,80})\))? )?Rank #index\] "
)
_RETHROWN = r"(?:[\w\s]{0,50}terminated with exception: (?:\[Rank \d+\] )?)?"
_WORK = (
    r" Work[NH]CCL\( (?:SeqNum=#seq, )?OpType=@op(?:, NumelIn=#numel_in, NumelOut=#numel_out)?"
    r"(?:(?:, TensorShape=~)?, Timeout\(ms\)=#timeout\))?"
)
_LAST = (
    r"ast enqueued (?:[NH]CCL )?work: #issued,(?: last started (?:[NH]CCL )?work: -?\d+ "
    r"(?:\(\w*\))?,)? last completed (?:[NH]CCL )?work: #finished"
)
_RANKS = r"\[(?P<ranks>[\d,\s]{1,40000})\]"
_FINGERPRINT = r"CollectiveFingerPrint\((?P<%s>(?:[^()]|\((?:[^()]|\([^()]*\)){0,600}\)){0,900})\)?"
_NCCL_CALL = (
    r" (?P<count_at>[0-9a-f]{1,15}) sendbuff \S{1,20} recvbuff \S{1,20} (?:acc \S{1,20} )?"
    r"count #count datatype #dtype op #reduce_op root #root comm (?P<comm>0x[0-9a-f]{1,16}) "
    r"\[nranks=#size\]"
)
_RAISED = (r"(?![(\w,])", r"(?<!type\s)")  # not in code, nor in a warning about a heartbeat
_IN_GROUP = r"(?:.{0,600}?rankId\[#index)?"
_WORDS = r"(?=(?P<text>.{1,50}))"
_REASON = (
    r"(?!Exception raised|Traceback|terminate|[\s\[]|[EWI]\d{4}\s|frame \#)(?=(?P<text>.{8,20}))\S"
)
# NCCL and its plug-ins warn, and go on.
_HARMLESS = (
    "iommu=pt|NUMA auto|being ignored|retrying|non-fatal|ofi-nccl initialization failed|Only EFA "
    "provider|Failed to initialize \\w+ protocol|Failed to open libib|No device found|MSCCL|"
    "No eligible providers|Couldn't find any optimal provider|HSA_FORCE_FINE_GRAIN|Unsetting"
)
_HEARTBEAT = r"\[@host/#device\]"

_WATCHDOG = (
    Message(
        "work_timeout",
        "Watchdog caught collective operation timeout:",
        _WORK + "(?: ran for #elapsed)?",
        f"(?:{_GROUP}{_RETHROWN})?",
    ),
    Message("work_timeout", "Work Work", _WORK[5:] + " timed out", _GROUP),
    Message("work_timeout", "Caught collective operation timeout:", _WORK, _GROUP),
    Message(
        "work_status",
        "Timeout at NCCL work:|Timeout at HCCL work:|detected by watchdog at work",
        r"(?: sequence id)?:? #seq(?:,| PG status:) l" + _LAST,
        _GROUP + r"(?:Exception \(either an error or timeout\)|failure)? ",
    ),
    Message(
        "work_status",
        "Received a dump signal|Received a global dump signal|Received a timeout signal",
        r"(?:[a-z\s]{0,50}?from (?:rank #sender|(?P<own>this)))?.{0,260}?L" + _LAST,
        _GROUP,
    ),
    # The backend that torch 2.15 made the default names the group, but not the call.
    Message(
        "timeout",
        "Operation timed out after",
        " #timeout ms",
        r"\[TC\]\[rank=#index\]\[name=@guid\] ",
    ),
    Message("timeout", "NCCL operation timed out"),
    Message("dump_signal", "Received a dump signal|Observed flight recorder dump signal"),
    Message(
        "watchdog_stuck",
        "Heartbeat monitor timed out|watchdog got stuck for",
        "",
        f"(?:{_GROUP}[^\\[]{{0,40}})?",
    ),
    Message(
        "failed_stack",
        "Stack trace of the failed collective:",
        r"(?P<frames>(?: \#\d+ \S{1,200} from \S{1,400}?:\d+){1,200})",
    ),
    Message("desync", "Timeout at collective:", r" @op, \##seq", r"\[#index\] "),
    Message("desync_finished", "finished collective #", r"#seq, but didn't join", _RANKS + " "),
    Message("desync_started", "joined but didn't finish collective #", "#seq", _RANKS + " "),
    Message("desync_never", "are the lagging ranks", "", "ranks " + _RANKS + " "),
    Message(
        "desync_snapshot",
        "started ranks:|finished ranks:",
        r"(?P<rows>(?:[^#]{0,200}?\[[\d,\s]{1,40000}\] (?:started|finished) [A-Z_]{1,40}){1,32})",
        r"\##seq ",
    ),
    Message(
        "fingerprints",
        "Detected mismatch between collectives on ranks.",
        r" Rank #index is running (?:inconsistent )?collective: "
        + _FINGERPRINT % "call"
        + r"(?:, but Rank #other is running collective: "
        + _FINGERPRINT % "other_call"
        + ")?",
    ),
)

_TORCH = (
    Message(
        "monitored_barrier", "failed to pass monitoredBarrier", "", r"Ranks? (?P<ranks>\d[\d,\s]*)"
    ),
    Message("timeout", "Timed out waiting", r" #timeout ms for (?:recv|send) operation"),
    Message(
        "timeout", "Application timeout caused pair closure|successfully reached monitoredBarrier"
    ),
    Message(
        "peer_lost", "Connection closed by peer|Connection reset by peer|Failed to recv, got 0"
    ),
    Message("peer_lost", "Connection closed by remote peer|remote process exited|ncclRemoteError"),
    Message("peer_lost", "NCCL communicator was aborted|failed to send a keep-alive heartbeat"),
    Message("peer_lost", 'Failed to check the "should dump" flag'),
    Message("aborted", "Some NCCL operations have failed|Some HCCL operations have failed"),
    Message("gloo_size", "op.preamble.length <= op.nbytes", r"(?:\. #sent vs #room)?"),
    Message(
        "ddp_models",
        "DDP expects same model across all ranks",
        ", but Rank #index has #own params, while rank #other has inconsistent #theirs",
    ),
    Message(
        "ddp_shapes", "appears not to match sizes of the same param|appears not to match strides"
    ),
    Message("zero_order", "disagreement on list", r" \w+ between rank#index and rank#other"),
    Message(
        "id_wait",
        "setting up NCCL communicator|setting up HCCL communicator",
        r" and retr[ie]{2}ving \w+ from \[#root\]"
        r"(?:~key '(?P<key>[^']{0,80})'~error: (?=(?P<why>.{0,40})))?",
        r"(?:\[#index\] is )?",
    ),
    Message("gloo_connect", "connectFullMesh failed"),
    Message("no_interface", "Unable to find address for|no socket interface found"),
    Message("no_interface", "NET/Socket : no interface found|No usable listening interface"),
    Message("join_timeout", "RendezvousTimeoutError", *_RAISED),
    Message("store_lost", "RendezvousConnectionError|RendezvousClosedError", *_RAISED),
    Message("store_lost", "RendezvousStateError|RendezvousGracefulExitError", *_RAISED),
    Message("clients_missing", "waiting for clients.", " #joined/#size clients joined"),
    Message(
        "clients_missing",
        "Timed out initializing process group in store based barrier",
        r"(?:~world_size=#size, (?:worker_count|num_workers_joined)=#joined)?",
    ),
    Message("store_barrier_wait", "Waiting in store based barrier"),
    Message("store_barrier_wait", "Initializing distributed: GLOBAL_RANK"),
    Message("store_barrier_done", "Completed store-based barrier"),
    Message("store_barrier_done", "All distributed processes registered|- CUDA_VISIBLE_DEVICES: ["),
    Message("store_retry", "TCP client failed to connect/validate to host", r" (?P<to>\S{1,80})"),
    Message("store_retry", "The server socket on", r" (?P<to>\S{1,80}) has timed out"),
    Message(
        "store_retry",
        "client socket has failed to connect to",
        r" (?P<to>\S{1,80}) \(errno: (?:101|110|113)\b",
    ),
    Message("store_retry", "The IPv4 network addresses of", r" \((?P<to>[^\s,]{1,80})"),
    Message(
        "store_unreachable",
        "client socket has timed out after",
        r" \w+ while trying to connect to \(@host, #port\)",
    ),
    Message(
        "store_unreachable",
        "client socket has failed to connect to any network address of",
        r" \(@host, #port\)",
    ),
    Message("store_unreachable", "connect() timed out"),
    Message("store_wait", "wait timeout after|Socket Timeout|Timeout waiting for key"),
    Message("store_wait", "waitForInput: socket", "~timed out after"),
    Message("port_in_use", "server socket has failed to listen on any|EADDRINUSE"),
    Message("port_in_use", "RuntimeError: Address already in use"),
)

_NCCL = (
    _routine("library_call", ": opCount", _NCCL_CALL, r"INFO (?P<op>[A-Za-z]{4,16})"),
    _routine("broken_call", ": opCount", f"(?!{_NCCL_CALL})"),
    _routine(
        "library_init",
        "comm 0x",
        r"(?P<comm>[0-9a-f]{1,16}) rank #index nranks #size cudaDev \d+ (?:nvmlDev \d+ )?"
        r"busId \w+ (?:commId (?P<id>0x[0-9a-f]+) )?"
        r"(?:parent 0x(?P<parent>[0-9a-f]+) (?:\w+Count #split )?color #color key -?\d+ )?"
        r"(?:commId (?P<split_id>0x[0-9a-f]+) )?- Init (?P<state>START|COMPLETE)",
    ),
    Message(
        "duplicate_device",
        "Duplicate GPU detected|Multiple ranks detected using the same GPU|"
        "Multiple Ranks are using the same GPU",
    ),
    Message("truncated", "message truncated|Message truncated", " : receiv"),
    Message("truncated", "collective mismatch error|Mismatched collective detected"),
    Message("nccl_versions", "Mismatched NCCL version|NCCL version mismatch with remote peer"),
    Message("nccl_world", "Bootstrap Root : mismatch in|ranks has already checked in"),
    Message(
        "nccl_connect",
        "ocketStartConnect|ocketPollConnect",
        r"(?:: [cC]onnect)? (?:to \S{1,80} )?(?:fail|return)(?!.{0,100}?retrying)",
    ),
    Message("nccl_connect", "exceeded error retry count|Attempted to connect incompatible"),
    Message("nccl_connect", "Call to ibv_modify_qp failed", r"(?!.{0,300}?retrying)"),
    Message("nccl_connect", "NCCL WARN Connect to|NCCL WARN Call to connect", "~(?:fail|timeout)"),
    Message(
        "shared_memory", "Error while creating shared memory segment|failed to extend /dev/shm"
    ),
    Message(
        "shared_memory", "Call to posix_fallocate failed|Error while attaching to shared memory"
    ),
    Message("nccl_connect", "retrying (", r"(?P<tries>\d{2,3})/(?P=tries)\)", "ocket\\w+: ~"),
    Message("shared_memory", "failed to create shared memory file"),
    Message("nvls", "Failed to bind NVLink SHARP"),
    Message("nvls", "transport/nvls.cc:", r"\d+ NCCL WARN Cuda failure"),
    Message("no_network", "Failed to initialize any NET plugin"),
    Message("no_network", "Error: network", r" \S{1,40} not found"),
    Message("nic_counts", "Detected mixed local Net device counts"),
    Message("nccl_memory", "Failed to CUDA calloc|Failed to CUDA malloc"),
    Message("pinned_memory", "Failed to CUDA host alloc|NET/OFI Unable to register memory"),
    Message("fabric_error", "NET/OFI Request", r" \w+ completed with error"),
    Message("iommu", 'Missing "iommu=pt"'),
    Message(
        "native_init",
        "bootstrapInit|ncclCommInitRank|initTransportsRank",
        r"\w{0,8} \((?:lib|[\w./]+\.cc|\)|\w+=)",
        r"(?<!failed\s)(?:\sin|\s\s) ",
    ),
    Message("ras_dead", "considered dead (unreachable", r"(?:~Process #pid on node @host)?"),
    Message("ras_silent", "Missing communicator data from"),
    Message("last_error", "Last error:", rf"(?:\s|\[rank\d+\]:){{0,80}}{_REASON}"),
    Message("fatal_line", "NCCL WARN", rf"(?!.{{0,120}}?(?:{_HARMLESS})) {_WORDS}"),
    Message("fatal_line", "HSA_STATUS_ERROR|:efa:cq:|:verbs:cq:|UCX  ERROR|NVRM: Xid", _WORDS),
    Message("fatal_line", "] Check failed:", f" {_WORDS}"),  # glog, which then aborts
    Message("pinned_memory", "Call to ibv_reg_mr|Call to ibv_create_cq|Call to ibv_create_qp"),
    Message("old_driver", "CUDA driver version is insufficient"),
    Message(
        "peer_access",
        "peer access is not supported between these two devices|failed to peer with device",
    ),
    Message("init_failed", "ncclCommInitRank failed|ncclCommInitRankConfig failed"),
    Message("init_failed", "Proxy Call to rank", r" \d+ failed \((?:Connect|Setup|Init)"),
    Message("init_failed", "NCCL error in:", r" \S{0,200}NCCLUtils\.[ch]pp"),
    Message("library_error", "NCCL error|HCCL error in|HCCL function error|NCCL WARN Cuda failure"),
    Message(
        "link_retries",
        "Got completion from peer",
        r" (?P<peer>[\w.:]{1,60})~with (?:status=|error )(?:\w+\()?#status",
    ),
    Message("link_retries", "Got completion with error", " #status"),
    Message(
        "link_down",
        "Got async event|Got async error event|Got non-fatal async event",
        r" : (?:port error|local (?:work queue )?catastrophic)",
    ),
    Message("link_down", "async fatal event"),
)

_DEVICES = (
    Message("ecc", "uncorrectable ECC error", " (?:encountered|detected)"),
    Message("ecc", "cudaErrorECCUncorrectable|CUDA_ERROR_ECC_UNCORRECTABLE"),
    Message("nvlink", "uncorrectable NVLink error|Invalid access of peer GPU memory over nvlink"),
    Message("device_lost", "has fallen off the bus|GPU is lost"),
    Message("device_lost", "Unable to determine the device handle for"),
    *map(_xid, XID),
    Message("gpu_hang", "HW Exception by GPU node-"),
    Message("gpu_memory_fault", "Memory access fault by GPU node-"),
    *map(_cann_codes, ("npu_memory", "npu_link", "npu_lost", "npu_timeout", "timeout")),
    Message("npu_exception", "aicore exception|aivec exception|aicpu exception", ", "),
    Message(
        "npu_exception", "there is an", r" (?:exception of )?(?:fftsplus )?ai(?:core|vec) error"
    ),
    _cann_codes("npu_exception", "npu_kernel"),
    Message("npu_lost", "] lost heartbeat"),
    Message("npu_absent", "EL0001", r"\)?:"),
    Message("npu_list", "must be configured in ascending order|Set visible device failed"),
    Message("npu_link", "EI0012|EI0013", r"\)?:"),
    Message("npu_port_down", "EJ0002", r"\)?:"),
)

_ASCEND = (
    Message("notify_timeout", "EI0002", r"\)?:"),
    Message("notify_timeout", "Notify register times out|Task run failed|FFTS+ run failed"),
    Message(
        "notify_peer",
        "Notify record from remote rank|Waiting peer rank",
        r":? \[?#peer" + _IN_GROUP,
    ),
    Message("notify_timeout", "fftsplus task timeout|stuck notify"),
    Message("timeout", "EE1002", r"\)?:"),
    Message("link_timeout", "EI0006", r"\)?:(?:.{0,40}?(?P<at>\d\d:\d\d:\d\d))?"),
    Message("link_timeout", "Getting socket times out|Transport init error"),
    Message("link_timeout", "wait socket establish timeout|LINK_ERROR_INFO"),
    Message("tls_differs", "EI0016", r"\)?:~tls"),
    Message("tls_state", "TlsStatus", r".{0,800}?\b(?P<state>ENABLE|DISABLE)\b"),
    Message("npu_port", "specific port[16666] fail"),
    Message("npu_port", "EI0020", r"\)?:"),
    Message("hccl_port", "specific port[", r"(?!16666)\d+\] fail"),
    Message(
        "fatal_line",
        "[ERROR] HCCL(|[ERROR] HCCP(|[ERROR] RUNTIME(|[ERROR] DRV(|[ERROR] ASCENDCL(|"
        "[ERROR] GE(|[ERROR] TDT(|[ERROR] OP(|[ERROR] AICPU(|[ERROR] TBE(|[ERROR] FE(",
        r"(?![^\n]{0,160}?call trace)[^\[]{0,80}" + _WORDS,
    ),
    Message(
        "fatal_line",
        "EZ0|EZ1|EZ9|EE0|EE1|EE9|EL0|EL9|EH0|EH9|EI0|EI9|EJ0|EJ9|E39|E10|E19|E29|E40|E89",
        r"\d{3}\)?(?::|\[PID)(?! Inner Error)" + _WORDS,
        r"(?<!\w)",
    ),
    Message(
        "link_peer",
        "remoteUserrank[|dst_rank[",
        r"#peer\]",
        r"(?:localUserrank\[#own\](?:(?!localUserrank).){0,160}?)?",
    ),
    Message("hccl_arguments", "EI0005", r"\)?:"),
    Message("hccl_arguments", "CMD information", r" \w+ check fail"),
    Message("hccl_absent", "EI0015", r"\)?:"),
    Message("hccl_absent_ranks", "Failed to connect agent", " " + _RANKS),
    Message(
        "hccl_present_ranks",
        "connected rankinfo[LINE",
        r" \d+\]: (?P<ranks>(?:\[\d{1,20}\],? ){1,64})",
    ),
    Message(
        "hccl_init_failed",
        "HCCL function error:",
        r" [Hh]ccl(?:CommInit|GetRootInfo|CreateSubComm)",
    ),
    Message("hccp", "EJ0001", r"\)?:"),
    Message("hccp", "Failed to initialize the HCCP process"),
    Message("hccl_port", "EI0019|EJ0003", r"\)?:"),
    Message("hccl_settings", "EI0001|EI0004|EI0008|EI0014|EI0016|EI0017", r"\)?:(?!~tls)"),
    Message("hccl_transport", "EI0007|EI0009|EI0010|EI0011", r"\)?:"),
    Message("library_error", "EI0003|EI9999", r"\)?:"),
    Message("library_error", "working operator name is Hccl|OPS function error: Hccl"),
    Message("out_of_memory", "EL0004", r"\)?:"),
    Message(
        "heartbeat",
        "Cluster Exception Location[IP/ID]:",
        " " + _HEARTBEAT + r".{0,200}?ExceptionType: \[(?P<state>Stuck|Heartbeat|Error)",
    ),
    Message(
        "heartbeat", "serverId[", r"@host\], deviceId\[#device\], (?P<state>Stuck|Heartbeat|Error)"
    ),
    Message("heartbeat", "crimer rank", " " + _HEARTBEAT + r" status\[(?P<state>STUCK|LOST|ERROR)"),
    Message("identity", "(PID:", r" #pid, Device: #device, RankID: #rank\)"),
    Message(
        "hccl_init",
        "Entry-HcclCommInitRootInfo",
        r"\w*: ranks\[#size\], rank\[#index\](?:~identifier\[(?P<id>[^\]]{0,128})\])?"
        r"~deviceLogicId\[#device\]",
    ),
    Message(
        "hccl_task",
        "groupRank information is group:",
        r" \[(?P<id>[^\]]{0,128})\]~rankSize\[#size\], rankId\[#index\]",
    ),
    Message(
        "hccl_task_data",
        "opData information is",
        r"~index\[#seq\], count\[#count\](?:~dataType\[@dtype\])?",
    ),
    Message("hccl_task_op", "base information is", r"~tag\[(?P<op>[A-Za-z]{4,20})_"),
    _routine(
        "hccl_call",
        "Entry-Hccl",
        r"(?P<op>[A-Za-z]{4,20}): tag\[[A-Za-z]{0,20}_?(?P<id>[^\]]{0,160})\]~[cC]ount\[#count\]~"
        r"[dD]ataType\[@dtype\]~localRank\[#index\]",
    ),
)

_ENDINGS = (
    Message("exception", "Error|Exception", r"(?![\w(.'\x22])"),
    Message("exception", "KeyboardInterrupt|StopIteration"),
    _routine(
        "exception",
        "[rank",
        r"\d{1,7}\]:\s?(?:[a-z_]\w*\.)+(?:[A-Z]\w*|timeout)(?<!Error)(?<!Exception)(?=:|\s)",
    ),
    Message(
        "uncaught", "terminate called after throwing", r"~what\(\):(?!~thread terminated with) "
    ),
    Message("uncaught", "watchdog thread terminated with exception:", " "),
    Message("out_of_memory", "CUDA out of memory|NPU out of memory|HIP out of memory", r"\. Tried"),
    Message("out_of_memory", "Cuda failure", r" \d* 'out of memory"),
    Message("crash", "Fatal Python error:", " (?P<how>Segmentation|Bus|Illegal|Floating)"),
    Message("crash", "Segmentation fault (core dumped)|Caught signal 11|Signal: Segmentation"),
    Message(
        "torchrun_exit",
        "failed (exitcode:",
        r" #code\) local_rank: #local \(pid: #pid\)",
        r"(?:\s#agent\s\S{1,200}:\d+\] )?",
    ),
    Message("restart", "attempts left; will restart worker group"),
    Message(
        "torchrun_summary",
        "(local_rank:",
        r" #local\)~exitcode : #code \(pid: #pid\)",
        r"(?:host : (?P<host>[\w.-]{1,80}?)\s(?:(?!host :).){0,140}?)?rank : #rank ",
    ),
    Message("launcher_stop", "Sending process", " #pid closing signal"),
    Message("launcher_stop", "Unable to shutdown process", " #pid"),
    Message("deepspeed_exit", "exits with return code =", " #code"),
    Message("spawn_exit", "terminated with signal", " (?P<how>SIG[A-Z]+)", "process #local "),
    Message("spawn_exit", "terminated with exit code", " #code", "process #local "),
    Message("spawn_exit", "terminated with the following error", "", "Process #local "),
    Message("shell_exit", ": line", r" \d+: \d+ (?P<how>Killed|Segmentation|Bus|Illegal)"),
    _routine("shell_exit", "it/s]|s/it]", "(?P<how>Killed)"),
    Message("spawn_exit", "died with <Signals.", "(?P<how>SIG[A-Z]+)"),
    Message(
        "rank_exit",
        "Child process with PID",
        " #pid terminated with code #code",
        r"\[rank: #rank\] ",
    ),
    Message(
        "rank_exit",
        "noticed that process rank",
        r" #rank with PID \d+ on node (?P<host>\S{1,80}?) exited on signal #signal",
    ),
    Message("rank_exit", "Process name:", r" \[\[\d+,\d+\],#rank\]~Exit code: #code"),
    Message(
        "task_exit",
        "srun: error:",
        r" @host: tasks? (?P<tasks>[\d,-]{1,400}): "
        r"(?:Exited with exit code #code|"
        r"(?P<how>Killed|Segmentation|Out Of Memory|Bus|Aborted|Terminated))",
    ),
    Message("host_memory", "oom-kill event|oom_kill event|OOMKilled"),
    Message("host_memory", "ut of memory: Kill", r"(?:ed)? process #pid"),
    Message(
        "host_memory",
        "killed due to memory pressure",
        "",
        r"(?<!\d)[1-9]\d* Workers \(tasks / actors\) ",
    ),
    Message("host_memory", "killed due to the node running low on memory"),
    Message("worker_died", "The actor died unexpectedly|A worker died or was killed"),
    Message("worker_died", "Worker proc", r" \S{1,40} died unexpectedly"),
    Message("no_script", "can't open file '", r"(?P<script>[^']{1,300})': \[Errno"),
    Message("time_limit", "DUE TO TIME LIMIT|job killed: walltime|TERM_RUNLIMIT"),
    Message("hangup", "Received 1 death signal|SIGHUP death signal|closing signal SIGHUP"),
    Message("hangup", "got signal:", r" 1\b"),
    Message("engine_wait", "No available shared memory broadcast block"),
    Message("engine_watchdog", "Watchdog timeout (self.watchdog_timeout|cheduler watchdog timeout"),
    Message("xla_wait", "This thread has been waiting for", "~may be stuck"),
    Message("xla_wait", "Termination timeout for", "~exceeded"),
    Message("resumed", "Thread is unstuck|Application startup complete"),
    _routine("resumed", "Avg generation throughput:", r" (?:[1-9]|0\.[1-9])"),
    Message("node_failure", "DUE TO NODE FAILURE"),
    Message("node_failure", "srun: error: Node failure on", "(?: @host)?"),
    Message("cancelled", "DUE TO TIME LIMIT|DUE TO PREEMPTION|death signal, shutting down workers"),
    Message("cancelled", "CANCELLED AT", r" [\dT:-]+ (?:\*|DUE to SIGNAL)"),
    Message("first_task_exited", "srun: First task exited"),
)

_SCHEDULERS = (
    Message(
        "launch_refused", "srun: error: Task launch for|srun: error: Application launch failed"
    ),
    Message("launch_refused", "error: Unable to allocate resources|error: Unable to create step"),
    Message(
        "launch_refused", "Batch job submission failed|error: execve():|error: invalid MPI type"
    ),
    Message(
        "launch_refused", "There are not enough slots available|was unable to launch the specified"
    ),
    Message(
        "launch_refused",
        "unable to reliably start one or more daemons|was unable to find the specified exec",
    ),
    Message("ssh_failed", "ssh exited with exit code 255|Host key verification failed"),
    Message(
        "ssh_failed",
        "Permission denied (publickey|ssh: connect to host|ssh: Could not resolve hostname",
    ),
    Message("no_resources", "dispatch resource timeout|Placement group creation timed out"),
    Message("queued", "queued and waiting for resources|step creation temporarily disabled"),
    Message(
        "queued", "step creation still disabled|FailedScheduling|cannot be scheduled right now"
    ),
    Message("queued", "No available node types can fulfill resource request"),
    Message("submitted", "start submit deepspeed task"),
    Message("allocated", "has been allocated resources|srun: Step created|Successfully assigned"),
)

_LOSS_OF = r"(?P<of>(?i:eval|test|val|final|best|train|average)[a-zA-Z]{0,8}[_/\s]?)?"

_SIGNS = (
    Message("start", "nohup: ignoring input|WORLD INFO DICT|Started a local Ray instance"),
    Message("start", "using world size:|run sh: `|Initializing distributed: GLOBAL_RANK: 0,"),
    Message("banner", "Setting OMP_NUM_THREADS environment variable", r"(?:.{0,320}?as needed\.)?"),
    _routine("banner", "Rendezvous'ing worker group"),
    _routine("master", "Initializing distributed tasks at:|distributed tasks at:", " @host"),
    _routine(
        "nodes",
        "--nnodes|--num_nodes|--num_machines|nnodes=|NNODES=|SBATCH --nodes|num_nodes:|num nodes:",
        r"[=\s]*#count\b(?!:\d)",
    ),
    _routine(
        "per_node",
        "--nproc_per_node|--nproc-per-node|--num_gpus",
        r"[=\s]+#count\b",
    ),
    _routine("one_node", "--standalone|WORLD INFO DICT: {'localhost'"),
    _routine(
        "world",
        "world_size|WORLD_SIZE|world size",
        r"['\x22]? [=:]? #size\b",
        r"(?<![\w-])(?:dist_)?",
    ),
    _routine("world", "processes registered. Starting with", " #size"),
    _routine("world", "MEMBER:", r" \d+/#size"),
    _routine("folded", "x across cluster]"),
    _routine(
        "bar",
        "%",
        r"\|[^|]{0,400}\| (?P<done>[\d.]+[kMG]?)/(?P<total>[\d.]+[kMG]?) \[(?P<elapsed>[\d:]{4,9})<"
        r"(?P<rate>[^\]]{0,60})",
        r"(?:(?P<title>[A-Za-z][\w\s()=-]{0,60}): )?\d{1,3}",
    ),
    _routine("training", "'loss':|loss=|loss:|Loss:|loss =|lm loss", r" \d", _LOSS_OF),
    _routine("training", "loss|Loss", r" \d+\.\d", _LOSS_OF),
    _routine(
        "step",
        "iteration|Iteration|step|Step|iter|Iter",
        r"['\x22]?[\s:=\[(]{1,12}(?P<done>\d{1,12})(?![\d.%])"
        r"(?: / (?P<total>\d{1,12})|(?=[^\n]{0,200}?[Ll]oss))",
        r"(?<![a-zA-Z_])(?<!\sat\s)(?<!Evaluating\s)(?:global_)?",
    ),
    _routine("step", "Epoch", r":? \[\d{1,6}(?:/\d{1,6})?\] [\[(] #done / #total[\])]"),
    # These count only where nothing else explains them, as at the edge of an excerpt.
    _routine("bare_error", "Traceback (most", r"(?!.{0,8000}?(?:Error|Exception|Exit|Interrupt))"),
    _routine("bare_error", "Watchdog caught collective|exited unexpectedly"),
    _routine("bare_error", ") ERR", r"\d{5}\b", r"RankID: -?\d+"),
    _routine("saving", "Saving model|saving model|Saving checkpoint|saving checkpoint|aving final"),
    _routine(
        "saved", "uccessfully saved|weights saved in|file saved in|heckpoint saved|odel saved"
    ),
    _routine("saved", "index located at|Saved model|Saved checkpoint|saved to|is ready now"),
    _routine("evaluating", "Running Evaluation|Running Prediction|Evaluating on|Evaluating iter"),
    _routine("evaluated", "validation loss at|'eval_runtime'|eval metrics *|predict metrics *"),
    _routine("loop_over", "[after training is done]"),
    _routine("finished", "'train_runtime'|train metrics *|End time of running main"),
    _routine("finished", "Training completed|Training complete|Training finished"),
    _routine("finished", "Finished training|Finished Training|Final validation metrics"),
    _routine("finished", "Training time|Total training time", r":? \d"),
    _routine("finished", "`Trainer.fit` stopped:|Avg bus bandwidth"),
    Message("spawned", "spawned with command:", r" (?P<command>\[[^\]]{0,4000})", "process #pid "),
    Message("worker_exit", "exits successfully", "", "Process #pid "),
    _routine("job_exit", "worker group successfully finished|State: COMPLETED (exit code 0"),
    _routine(
        "teardown", "destroy_process_group() was not called|process group has NOT been destroyed"
    ),
    _routine(
        "teardown", "Destroy COMPLETE|Abort COMPLETE", "", r"rank 0 nranks \d+ [\w\s]{0,60}- "
    ),
    _routine("teardown", "wandb: Run summary|wandb: Find logs at|Process group destroyed"),
    Message("ray_rank", ") world_rank=", "#rank", r"ip=@host, pid=#pid"),
    _routine(
        "worker", "NCCL INFO|NCCL WARN|NCCL version|[rank|[Rank |[Gloo]|[c10d]|] HCCL(|ProcessGroup"
    ),
    _routine("launcher", "srun:|sbatch:|slurmstepd|(raylet)|mpirun detected"),
    _routine(
        "launcher", "torch.distributed|torch/distributed|ds_accelerator|launch.py:|Ray instance"
    ),
)

MESSAGES = (*_WATCHDOG, *_TORCH, *_NCCL, *_DEVICES, *_ASCEND, *_ENDINGS, *_SCHEDULERS, *_SIGNS)


def _cues(messages: Iterable[Message]) -> str:
    cues = (cue for message in messages for cue in message.cues.split("|"))
    return "|".join(re.escape(cue).replace(r"\ ", " ") for cue in cues)


# For RE2. A bare "Error" would select too many lines.
_RARE = [m for m in MESSAGES if not m.routine and m.cues != "Error|Exception"]
SURE_CUES = r"\]: ?[\w.]+(?:Error|Exception)|" + _cues(m for m in _RARE if m.name != "fatal_line")
POSITION_CUES = r"\] \[[^\]]*Rank \d+\] +(?:Watchdog caught|Received a|failure detected|Timeout at)"
ALARM_CUES = rf"[a-z](?:Error|Exception)(?::|\s*$)|{SURE_CUES}|"
ALARM_CUES += _cues(m for m in _RARE if m.name == "fatal_line")
