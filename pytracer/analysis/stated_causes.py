"""What each message that states a fault means. The names are those of ingest/messages.py."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from pytracer.analysis.finding import Confidence, Kind


@dataclass(frozen=True, slots=True)
class Cause:
    kind: Kind
    confidence: Confidence
    summary: str  # may hold `{field}` of the message, and `{ranks}`: those that it is about
    advice: str
    # Whom it is about: the rank that printed it, or those that it names, or these as suspects.
    about: Literal["nobody", "speaker", "named", "suspects"] = "nobody"
    symptom: bool = False  # a peer's trouble causes it too, so traces and dumps know better
    also: tuple[str, ...] = ()  # messages that add detail


_SAME_ARGUMENTS = "Give this call the same operation, size and dtype on every rank."
_SAME_MODEL = (
    "Build the same model on every rank: look for a branch on the rank, another checkpoint or "
    "configuration on one node, or frozen layers that differ."
)
_RESET_DEVICE = (
    "Take that device out of the job and have it checked (nvidia-smi -q -d ECC,ROW_REMAPPER; "
    "dmesg | grep Xid). Then resume from the last checkpoint."
)
_CHECK_NPU = "Check the cards: npu-smi info, and hccn_tool -i ID -link_stat -g for their ports."
_CHECK_FABRIC = "Check the ports and cables at both ends (ibstat), and that the peer was alive."
_SAME_MEETING_POINT = (
    "Check that every node was started, with the same address, port, node count and rendezvous "
    "id and with a node rank of its own, and that it can reach that port."
)
_INTERFACE = (
    "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that joins the nodes, and "
    "open the firewall between them."
)
_LATE_RANK = (
    "If ranks start at very different times, set HCCL_CONNECT_TIMEOUT=1800. Otherwise read the "
    "missing ranks' logs, and check HCCL_IF_IP or HCCL_SOCKET_IFNAME."
)
_NCCL_DEBUG = "Run again with NCCL_DEBUG=INFO and read the first WARN line."
_ASK_SCHEDULER = (
    "Compare what the job asks for with what is free, and look for an earlier job that still "
    "holds the resources."
)

_MISMATCH, _DEVICE, _INIT = Kind.MISMATCH, Kind.DEVICE_FAULT, Kind.COMM_INIT

# Within a kind and a confidence, the earlier entry is the better explanation.
CAUSES = {
    "hccl_arguments": Cause(
        _MISMATCH,
        "proven",
        "HCCL found that two ranks passed different arguments to one call. Either may be wrong.",
        _SAME_ARGUMENTS,
    ),
    "zero_order": Cause(
        _MISMATCH,
        "proven",
        "DeepSpeed found that ranks ran different modules, or ran them in another order.",
        "Under ZeRO-3 every rank must run the same modules in the same order. Make a MoE block a "
        "leaf module (deepspeed.utils.set_z3_leaf_modules), or run every expert on every rank.",
        "suspects",
    ),
    "ddp_models": Cause(
        _MISMATCH,
        "proven",
        "The ranks built different models: one has {own} parameters and another {theirs}.",
        _SAME_MODEL,
        "suspects",
    ),
    "ddp_shapes": Cause(
        _MISMATCH, "likely", "The ranks built models whose parameters differ in shape.", _SAME_MODEL
    ),
    "gloo_size": Cause(
        _MISMATCH,
        "likely",
        "gloo got a larger message than it expected, so ranks passed different sizes or issued "
        "different calls. The rank that aborted is not necessarily the one that is wrong.",
        _SAME_ARGUMENTS,
    ),
    "truncated": Cause(
        _MISMATCH,
        "likely",
        "NCCL got a message that it did not expect, so ranks disagree on a call or on their "
        "NCCL settings.",
        _SAME_ARGUMENTS,
    ),
    "ecc": Cause(
        _DEVICE,
        "proven",
        "The GPU of {ranks} had an uncorrectable ECC error.",
        _RESET_DEVICE,
        "speaker",
    ),
    "device_lost": Cause(
        _DEVICE, "proven", "A GPU has dropped off the bus.", _RESET_DEVICE, also=("xid_hardware",)
    ),
    "npu_memory": Cause(
        _DEVICE, "proven", "The NPU of {ranks} had a memory fault.", _CHECK_NPU, "speaker"
    ),
    "npu_port_down": Cause(
        _DEVICE, "proven", "An NPU's network port is down.", _CHECK_NPU, "speaker"
    ),
    "nvlink": Cause(
        _DEVICE, "likely", "The GPU of {ranks} met an NVLink error.", _RESET_DEVICE, "speaker"
    ),
    "xid_hardware": Cause(
        _DEVICE,
        "likely",
        "The driver reported Xid {xid}, a hardware fault, on {bus}.",
        _RESET_DEVICE,
    ),
    "link_down": Cause(_DEVICE, "likely", "An InfiniBand port or adapter failed.", _CHECK_FABRIC),
    "heartbeat_error": Cause(
        _DEVICE,
        "likely",
        "HCCL's heartbeat reports link errors on device {device} of {host}.",
        _CHECK_NPU,
        "named",
    ),
    "npu_link": Cause(
        _DEVICE,
        "possible",
        "A transfer between NPUs failed: a bad link, or a peer that had gone.",
        _CHECK_NPU,
    ),
    "link_retries": Cause(
        _DEVICE,
        "possible",
        "InfiniBand transfers failed with status {status}: a bad link, or a peer that had gone. "
        "The process that reports it is not shown to be at fault.",
        _CHECK_FABRIC,
    ),
    "heartbeat_lost": Cause(
        Kind.RANK_DIED,
        "likely",
        "HCCL lost the heartbeat of device {device} of {host}: its process ended, or its network "
        "failed. The rank that reports it only waited.",
        "Read the end of that process's log, and dmesg on that host.",
        "named",
        symptom=True,
    ),
    "heartbeat_stuck": Cause(
        Kind.HOST_STALL,
        "likely",
        "HCCL's heartbeat marks device {device} of {host} as stuck, in host code or on the "
        "device. The rank that reports it only waited.",
        "While it hangs, run pytracer snapshot on that host.",
        "named",
        symptom=True,
    ),
    "monitored_barrier": Cause(
        Kind.MISSING_RANK,
        "likely",
        "A monitored barrier was never reached by {ranks}.",
        "See where that rank is while it hangs: pytracer snapshot, on its host.",
        "named",
        symptom=True,
    ),
    "port_in_use": Cause(
        Kind.RENDEZVOUS,
        "proven",
        "The store could not listen on its port: another job has it, or two nodes claim rank 0.",
        "Choose a free --master_port, or end the process that holds this one.",
    ),
    "clients_missing": Cause(
        Kind.RENDEZVOUS,
        "proven",
        "Only {joined} of {size} joined the store. The log does not say which stayed away.",
        _SAME_MEETING_POINT,
        symptom=True,
    ),
    "join_timeout": Cause(
        Kind.RENDEZVOUS,
        "proven",
        "The launcher gave up waiting for the other nodes. The log does not say which stayed away.",
        _SAME_MEETING_POINT,
        symptom=True,
    ),
    "store_unreachable": Cause(
        Kind.RENDEZVOUS,
        "likely",
        "A process could not reach the store at {host}:{port}.",
        _SAME_MEETING_POINT,
        symptom=True,
    ),
    "store_retry": Cause(
        Kind.RENDEZVOUS,
        "possible",
        "The log ends while a process tries in vain to reach the store at {to}.",
        _SAME_MEETING_POINT,
        symptom=True,
    ),
    "store_lost": Cause(
        Kind.RENDEZVOUS,
        "possible",
        "The launcher lost the rendezvous: the node that hosts it has gone, or cannot be reached.",
        "Read the log of the node that hosts the rendezvous. " + _SAME_MEETING_POINT,
        symptom=True,
    ),
    "duplicate_device": Cause(
        _INIT,
        "proven",
        "NCCL refused to create a communicator because several ranks use one GPU.",
        "Call torch.cuda.set_device(LOCAL_RANK) before the first collective, and start no more "
        "ranks on a node than it has GPUs.",
    ),
    "nccl_versions": Cause(
        _INIT, "proven", "The ranks run different versions of NCCL.", "Install one on every node."
    ),
    "nccl_world": Cause(
        _INIT,
        "proven",
        "The ranks disagree on a communicator's size, or two of them claim one rank.",
        "Check that every node has the same world size, and a node rank of its own.",
    ),
    "hccp": Cause(
        _INIT,
        "proven",
        "HCCL could not start its process on the device (EJ0001), usually because processes of "
        "an earlier run still hold the card.",
        "End the leftover processes that npu-smi info lists, wait 10 seconds and start again.",
    ),
    "hccl_absent_ranks": Cause(
        _INIT,
        "proven",
        "HCCL's set-up was never joined by {ranks}.",
        _LATE_RANK,
        "named",
        symptom=True,
        also=("hccl_present_ranks", "hccl_absent"),
    ),
    "hccl_port": Cause(
        _INIT,
        "proven",
        "HCCL could not listen on its port.",
        "End the process that holds it, or choose other ports with HCCL_IF_BASE_PORT.",
    ),
    "hccl_settings": Cause(
        _INIT,
        "proven",
        "HCCL rejected a variable, the rank table or a version.",
        "Correct what the message names, alike on every node.",
    ),
    "shared_memory": Cause(
        _INIT,
        "likely",
        "NCCL could not get shared memory.",
        "Enlarge /dev/shm: --shm-size=16g or --ipc=host for a container.",
    ),
    "no_interface": Cause(_INIT, "likely", "No usable network interface was found.", _INTERFACE),
    "peer_access": Cause(
        _INIT,
        "likely",
        "NCCL tried direct access between GPUs that do not allow it.",
        "Set NCCL_P2P_DISABLE=1.",
    ),
    "hccl_absent": Cause(
        _INIT,
        "likely",
        "Some ranks never reached the root of HCCL's set-up (EI0015).",
        _LATE_RANK,
        symptom=True,
        also=("hccl_present_ranks",),
    ),
    "id_wait": Cause(
        _INIT,
        "likely",
        "Ranks waited in vain for a communicator's id: {ranks}, which makes it, never reached "
        "the group's first collective.",
        "See what that rank does before this call. If it is only slow (preparing data, "
        "downloading), do that beforehand or raise the group's timeout.",
        "named",
        symptom=True,
    ),
    "hccl_transport": Cause(_INIT, "likely", "HCCL could not set up its links.", _CHECK_NPU),
    "link_timeout": Cause(
        _INIT,
        "possible",
        "HCCL timed out while setting up a link (EI0006): a peer is late, dead, in another call "
        "or unreachable. The rank that reports it only waited.",
        _LATE_RANK,
        also=("link_peer",),
    ),
    "hccl_init_failed": Cause(
        _INIT,
        "possible",
        "HCCL failed to create a communicator.",
        "Read the first ERROR in ~/ascend/log on each node. " + _LATE_RANK,
    ),
    "old_driver": Cause(
        _INIT,
        "possible",
        "The CUDA driver is too old for this build of NCCL.",
        "Update the driver, or install a torch built for its CUDA version.",
    ),
    "pinned_memory": Cause(
        _INIT,
        "possible",
        "NCCL could not register memory or queues with the InfiniBand adapter.",
        "Lift the limit on locked memory: ulimit -l unlimited, or --ulimit memlock=-1.",
    ),
    "nccl_connect": Cause(_INIT, "possible", "NCCL could not connect to a peer.", _INTERFACE),
    "gloo_connect": Cause(_INIT, "possible", "gloo could not connect to every peer.", _INTERFACE),
    "init_failed": Cause(_INIT, "possible", "NCCL failed to create a communicator.", _NCCL_DEBUG),
    "init_unfinished": Cause(
        _INIT,
        "possible",
        "The set-up of an NCCL communicator started, and the log does not show it complete.",
        _INTERFACE,
    ),
    "launch_refused": Cause(
        Kind.NEVER_LAUNCHED,
        "proven",
        "The job was refused before any rank started.",
        "Act on the reason in that line. Under Slurm, an invalid credential means that munge "
        "keys, clocks or Slurm versions differ between the nodes.",
    ),
    "no_resources": Cause(
        Kind.NEVER_LAUNCHED,
        "proven",
        "The scheduler never found resources for the job, so no rank started.",
        _ASK_SCHEDULER,
        also=("submitted",),
    ),
    "ssh_failed": Cause(
        Kind.NEVER_LAUNCHED,
        "likely",
        "The launcher could not log in to a node, so no rank started there.",
        "Check that ssh HOST true works, without a prompt, for every host of the job.",
    ),
    "queued": Cause(
        Kind.NEVER_LAUNCHED,
        "likely",
        "The job waits for the scheduler, and no rank has started.",
        _ASK_SCHEDULER,
    ),
}
