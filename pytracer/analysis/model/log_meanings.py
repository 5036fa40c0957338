"""What each message that states a fault means. The names are those of ingest/messages.py."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from pytracer.analysis.finding import Confidence, Kind
from pytracer.common.message import N_


@dataclass(frozen=True, slots=True)
class Meaning:
    kind: Kind
    confidence: Confidence
    summary: str  # may hold `{field}` of the message, and `{ranks}`: those that it is about
    advice: str
    # Whom it is about: the rank that printed it, or those that it names, or these as suspects.
    about: Literal["nobody", "speaker", "named", "suspects"] = "nobody"
    symptom: bool = False  # a peer's trouble causes it too, so traces and dumps know better
    also: tuple[str, ...] = ()  # messages that add detail
    source: str = field(kw_only=True)  # where the message is printed or listed


_SAME_ARGUMENTS = N_("Give this call the same operation, size and dtype on every rank.")
_SAME_MODEL = N_(
    "Build the same model on every rank: look for a branch on the rank, another checkpoint or "
    "configuration on one node, or frozen layers that differ."
)
_RESET_DEVICE = N_(
    "Take that device out of the job and have it checked (nvidia-smi -q -d ECC,ROW_REMAPPER; "
    "dmesg | grep Xid). Then resume from the last checkpoint."
)
_CHECK_NPU = N_("Check the cards: npu-smi info, and hccn_tool -i ID -link_stat -g for their ports.")
_CHECK_FABRIC = N_("Check the ports and cables at both ends (ibstat), and that the peer was alive.")
SAME_RENDEZVOUS = N_(
    "Check that every node was started, with the same address, port, node count and rendezvous "
    "id and with a node rank of its own (--node_rank, or NODE_RANK), and that it can reach that "
    "port."
)
_INTERFACE = N_(
    "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to an interface that joins the nodes, and "
    "open the firewall between them."
)
_LATE_RANK = N_(
    "If ranks start at very different times, set HCCL_CONNECT_TIMEOUT=1800. Otherwise read the "
    "missing ranks' logs, and check HCCL_IF_IP or HCCL_SOCKET_IFNAME, and the NPUs' links with "
    "hccn_tool."
)
NCCL_DEBUG = N_("Run again with NCCL_DEBUG=INFO and read the first WARN line.")
_NPU_NETWORK = N_(
    "Check each NPU's network on both hosts: hccn_tool -i ID with -ip -g, -"
    "link -g, -ping -g address PEER and -tls -g."
)
_RAS_AGAIN = N_("Run ncclras again. If the counts stand still, run pytracer snapshot on that node.")
ASK_SCHEDULER = N_(
    "Compare what the job asks for with what is free, and look for an earlier job that still "
    "holds the resources."
)

_MISMATCH, _DEVICE, _INIT = Kind.MISMATCH, Kind.DEVICE_FAULT, Kind.COMM_INIT

# Within a kind and a confidence, the earlier entry is the better explanation.
MEANINGS = {
    "hccl_arguments": Meaning(
        _MISMATCH,
        "proven",
        N_(
            "HCCL found that two ranks passed different arguments to one call. Either may be wrong."
        ),
        _SAME_ARGUMENTS,
        source="HCCL error codes",
    ),
    "zero_order": Meaning(
        _MISMATCH,
        "proven",
        N_("DeepSpeed found that ranks ran different modules, or ran them in another order."),
        N_(
            "Under ZeRO-3 every rank must run the same modules in the same order. Make a MoE block "
            "a leaf module (deepspeed.utils.set_z3_leaf_modules), or run every expert on every "
            "rank."
        ),
        "suspects",
        source="DeepSpeed ZeRO-3",
    ),
    "ddp_models": Meaning(
        _MISMATCH,
        "proven",
        N_("The ranks built different models: one has {own} parameters and another {theirs}."),
        _SAME_MODEL,
        "suspects",
        source="torch c10d",
    ),
    "ddp_shapes": Meaning(
        _MISMATCH,
        "likely",
        N_("The ranks built models whose parameters differ in shape."),
        _SAME_MODEL,
        source="torch c10d",
    ),
    "gloo_size": Meaning(
        _MISMATCH,
        "likely",
        N_(
            "gloo got a larger message than it expected, so ranks passed different sizes or issued "
            "different calls. The rank that aborted is not necessarily the one that is wrong."
        ),
        _SAME_ARGUMENTS,
        source="gloo",
    ),
    "truncated": Meaning(
        _MISMATCH,
        "likely",
        N_(
            "NCCL got a message that it did not expect, so ranks disagree on a call or on their "
            "NCCL settings."
        ),
        _SAME_ARGUMENTS,
        source="NCCL transports",
    ),
    "ecc": Meaning(
        _DEVICE,
        "proven",
        N_("The GPU of {ranks} had an uncorrectable ECC error."),
        _RESET_DEVICE,
        "speaker",
        source="CUDA runtime",
    ),
    "device_lost": Meaning(
        _DEVICE,
        "proven",
        N_("A GPU has dropped off the bus."),
        _RESET_DEVICE,
        also=("xid_hardware",),
        source="NVIDIA driver",
    ),
    "npu_memory": Meaning(
        _DEVICE,
        "proven",
        N_("The NPU of {ranks} had a memory fault."),
        _CHECK_NPU,
        "speaker",
        source="CANN runtime",
    ),
    "npu_lost": Meaning(
        _DEVICE,
        "proven",
        N_("The NPU of {ranks} lost its heartbeat: the card has gone."),
        _CHECK_NPU,
        "speaker",
        source="CANN runtime",
    ),
    "npu_port_down": Meaning(
        _DEVICE,
        "proven",
        N_("An NPU's network port is down."),
        _CHECK_NPU,
        "speaker",
        source="HCCL error codes",
    ),
    "nvlink": Meaning(
        _DEVICE,
        "likely",
        N_("The GPU of {ranks} met an NVLink error."),
        _RESET_DEVICE,
        "speaker",
        source="CUDA runtime",
    ),
    "xid_hardware": Meaning(
        _DEVICE,
        "likely",
        N_("The driver reported Xid {xid}, a hardware fault, on {bus}."),
        _RESET_DEVICE,
        source="NVIDIA driver",
    ),
    "xid_reset": Meaning(
        _DEVICE,
        "likely",
        N_("The driver asks for a recovery action on {bus} (Xid 154), after an earlier fault."),
        _RESET_DEVICE,
        source="NVIDIA driver",
    ),
    "gpu_hang": Meaning(
        _DEVICE,
        "likely",
        N_(
            "ROCm reported a hardware exception, such as a GPU hang. Every process may print it, "
            "and its node number is not a rank."
        ),
        N_(
            "Read dmesg for amdgpu resets, and check that GPU with amd-smi. If any GPU does it, "
            "suspect a kernel."
        ),
        source="ROCm runtime",
    ),
    "link_down": Meaning(
        _DEVICE,
        "likely",
        N_("An InfiniBand port or adapter failed."),
        _CHECK_FABRIC,
        source="NCCL transports",
    ),
    "heartbeat_error": Meaning(
        _DEVICE,
        "likely",
        N_("HCCL's heartbeat reports link errors on device {device} of {host}."),
        _CHECK_NPU,
        "named",
        source="HCCL log",
    ),
    "npu_link": Meaning(
        _DEVICE,
        "possible",
        N_("A transfer between NPUs failed: a bad link, or a peer that had gone."),
        _CHECK_NPU,
        source="CANN runtime",
    ),
    "npu_timeout": Meaning(
        _DEVICE,
        "possible",
        N_(
            "An NPU kernel timed out ({code}). A kernel that waits for a peer does so too, so the"
            " devices that report it are not shown to be at fault."
        ),
        N_(
            "See in ~/ascend/log which device and kernel stopped first, and check the cards with "
            "npu-smi info."
        ),
        "speaker",
        source="CANN runtime",
    ),
    "npu_absent": Meaning(
        _DEVICE,
        "possible",
        N_("An NPU is absent or abnormal (EL0001)."),
        _CHECK_NPU,
        "speaker",
        source="CANN runtime",
    ),
    "fabric_error": Meaning(
        _DEVICE,
        "possible",
        N_(
            "A transfer over libfabric (NET/OFI) failed: a bad link, or a peer that had gone. The"
            " process that reports it is not shown to be at fault."
        ),
        N_(
            "On EFA, check that the security group allows all traffic within itself, in and out, "
            "and that the peer was alive."
        ),
        source="aws-ofi-nccl",
    ),
    "link_retries": Meaning(
        _DEVICE,
        "possible",
        N_(
            "InfiniBand transfers failed with status {status}: a bad link, or a peer that had "
            "gone. The process that reports it is not shown to be at fault."
        ),
        _CHECK_FABRIC,
        source="NCCL transports",
    ),
    "no_script": Meaning(
        Kind.RANK_DIED,
        "proven",
        N_("Python could not open {script}."),
        N_("Check that path and the working directory, on every node."),
        source="CPython",
    ),
    "gpu_memory_fault": Meaning(
        Kind.RANK_DIED,
        "likely",
        N_(
            "A kernel touched memory that it does not own, and ROCm aborted its process. The "
            "message's node number is not a rank."
        ),
        N_(
            "AMD_SERIALIZE_KERNEL=3 shows which line launched it. If it is always the same GPU, "
            "have that checked."
        ),
        source="ROCm runtime",
    ),
    "ras_dead": Meaning(
        Kind.RANK_DIED,
        "likely",
        N_("NCCL's RAS report counts a process as dead: it ended, or its node cannot be reached."),
        N_("Read the end of that process's log, and dmesg on that host."),
        symptom=True,
        source="NCCL RAS",
    ),
    "heartbeat_lost": Meaning(
        Kind.RANK_DIED,
        "likely",
        N_(
            "HCCL lost the heartbeat of device {device} of {host}: its process ended, or its "
            "network failed. The rank that reports it only waited."
        ),
        N_("Read the end of that process's log, and dmesg on that host."),
        "named",
        symptom=True,
        source="HCCL log",
    ),
    "heartbeat_stuck": Meaning(
        Kind.HOST_STALL,
        "likely",
        N_(
            "HCCL's heartbeat marks device {device} of {host} as stuck, in host code or on the "
            "device. The rank that reports it only waited."
        ),
        N_("While it hangs, run pytracer snapshot on that host."),
        "named",
        symptom=True,
        source="HCCL log",
    ),
    "ras_behind": Meaning(
        Kind.MISSING_RANK,
        "likely",
        N_("In NCCL's RAS report, the {op} count of {ranks} is behind that of the others."),
        _RAS_AGAIN,
        "named",
        symptom=True,
        source="NCCL RAS",
    ),
    "ras_ahead": Meaning(
        Kind.MISSING_RANK,
        "possible",
        N_(
            "In NCCL's RAS report, {behind} of {total} ranks have launched fewer {op} calls than "
            "the rest. The few that it lists are ahead, perhaps by an extra call."
        ),
        _RAS_AGAIN,
        "suspects",
        symptom=True,
        source="NCCL RAS",
    ),
    "ras_silent": Meaning(
        Kind.MISSING_RANK,
        "possible",
        N_(
            "Some processes did not answer NCCL's RAS query: they are stopped, dead or unreachable."
        ),
        _RAS_AGAIN,
        symptom=True,
        source="NCCL RAS",
    ),
    "monitored_barrier": Meaning(
        Kind.MISSING_RANK,
        "likely",
        N_("A monitored barrier was never reached by {ranks}."),
        N_("See where that rank is while it hangs: pytracer snapshot, on its host."),
        "named",
        symptom=True,
        source="torch c10d",
    ),
    "port_in_use": Meaning(
        Kind.RENDEZVOUS,
        "proven",
        N_(
            "The store could not listen on its port: another job has it, or two nodes claim rank 0."
        ),
        N_("Choose a free --master_port, or end the process that holds this one."),
        source="torch c10d",
    ),
    "clients_missing": Meaning(
        Kind.RENDEZVOUS,
        "proven",
        N_("Only {joined} of {size} joined the store. The log does not say which stayed away."),
        SAME_RENDEZVOUS,
        symptom=True,
        source="torch c10d",
    ),
    "join_timeout": Meaning(
        Kind.RENDEZVOUS,
        "proven",
        N_(
            "The launcher gave up waiting for the other nodes. The log does not say which stayed "
            "away."
        ),
        SAME_RENDEZVOUS,
        symptom=True,
        source="torch elastic",
    ),
    "store_unreachable": Meaning(
        Kind.RENDEZVOUS,
        "likely",
        N_("A process could not reach the store at {host}:{port}."),
        SAME_RENDEZVOUS,
        symptom=True,
        source="torch c10d",
    ),
    "store_retry": Meaning(
        Kind.RENDEZVOUS,
        "possible",
        N_("The log ends while a process tries in vain to reach the store at {to}."),
        SAME_RENDEZVOUS,
        symptom=True,
        source="torch c10d",
    ),
    "store_lost": Meaning(
        Kind.RENDEZVOUS,
        "possible",
        N_(
            "The launcher lost the rendezvous: the node that hosts it has gone, or cannot be "
            "reached."
        ),
        N_(
            "Read the log of the node that hosts the rendezvous, and check that this one can reach "
            "it."
        ),
        symptom=True,
        source="torch elastic",
    ),
    "duplicate_device": Meaning(
        _INIT,
        "proven",
        N_("NCCL refused to create a communicator because several ranks use one GPU."),
        N_(
            "Call torch.cuda.set_device(LOCAL_RANK) before the first collective, and start no more "
            "ranks on a node than it has GPUs."
        ),
        source="NCCL init.cc",
    ),
    "nccl_versions": Meaning(
        _INIT,
        "proven",
        N_("The ranks run different versions of NCCL."),
        N_("Install one on every node."),
        source="NCCL init.cc",
    ),
    "nccl_world": Meaning(
        _INIT,
        "proven",
        N_("The ranks disagree on a communicator's size, or two of them claim one rank."),
        N_("Check that every node has the same world size, and a node rank of its own."),
        source="NCCL bootstrap.cc",
    ),
    "hccp": Meaning(
        _INIT,
        "proven",
        N_(
            "HCCL could not start its process on the device (EJ0001), usually because processes of "
            "an earlier run still hold the card."
        ),
        N_("End the leftover processes that npu-smi info lists, wait 10 seconds and start again."),
        source="HCCL error codes",
    ),
    "hccl_absent_ranks": Meaning(
        _INIT,
        "proven",
        N_("HCCL's set-up was never joined by {ranks}."),
        _LATE_RANK,
        "named",
        symptom=True,
        also=("hccl_present_ranks", "hccl_absent"),
        source="HCCL log",
    ),
    "npu_port": Meaning(
        _INIT,
        "proven",
        N_(
            "HCCL could not listen on the NPU's own port (16666), so another process uses the "
            "same card."
        ),
        N_(
            "End that process, or let them share the card with HCCL_NPU_SOCKET_PORT_RANGE=auto. "
            "HCCL_IF_BASE_PORT moves only the host's ports."
        ),
        source="HCCL error codes",
    ),
    "tls_differs": Meaning(
        _INIT,
        "proven",
        N_("TLS is on for some NPUs and off for others, so they cannot connect."),
        N_(
            "Compare hccn_tool -i ID -tls -g on every host, and give all the cards one setting. A"
            " longer timeout will not help."
        ),
        source="HCCL error codes",
    ),
    "hccl_port": Meaning(
        _INIT,
        "proven",
        N_("HCCL could not listen on its port."),
        N_("End the process that holds it, or choose other ports with HCCL_IF_BASE_PORT."),
        source="HCCL error codes",
    ),
    "hccl_settings": Meaning(
        _INIT,
        "proven",
        N_("HCCL rejected a variable, the rank table or a version."),
        N_("Correct what the message names, alike on every node."),
        source="HCCL error codes",
    ),
    "nvls": Meaning(
        _INIT,
        "likely",
        N_("NCCL could not set up NVLink SHARP (NVLS) multicast."),
        N_("Set NCCL_NVLS_ENABLE=0, and have Fabric Manager and the NVSwitches checked."),
        source="NCCL transports",
    ),
    "no_network": Meaning(
        _INIT,
        "likely",
        N_("NCCL did not find the network that it was told to use."),
        N_(
            "Unset NCCL_NET, or make that network available on every node: its plug-in, its "
            "libraries and its devices."
        ),
        source="NCCL plugin/net.cc",
    ),
    "nic_counts": Meaning(
        _INIT,
        "likely",
        N_("The ranks see different numbers of network adapters."),
        N_("Look for a port that is down (ibstat), or name the adapters with NCCL_IB_HCA."),
        source="NCCL init.cc",
    ),
    "nccl_memory": Meaning(
        _INIT,
        "likely",
        N_("NCCL could not allocate device memory."),
        N_(
            "Leave it room: torch's cache may hold all of the card. Lower the batch size, or make"
            " the groups before the model."
        ),
        source="NCCL alloc.h",
    ),
    "link_mutual": Meaning(
        _INIT,
        "likely",
        N_(
            "Both ends of a link timed out waiting for each other, so neither is late: their NPUs"
            " cannot reach each other."
        ),
        _NPU_NETWORK,
        also=("link_timeout",),
        source="HCCL log",
    ),
    "shared_memory": Meaning(
        _INIT,
        "likely",
        N_("NCCL could not get shared memory."),
        N_("Enlarge /dev/shm: --shm-size=16g or --ipc=host for a container."),
        source="NCCL transports",
    ),
    "no_interface": Meaning(
        _INIT,
        "likely",
        N_("No usable network interface was found."),
        _INTERFACE,
        source="NCCL bootstrap.cc",
    ),
    "peer_access": Meaning(
        _INIT,
        "likely",
        N_("NCCL tried direct access between GPUs that do not allow it."),
        N_("Set NCCL_P2P_DISABLE=1."),
        source="NCCL transports",
    ),
    "hccl_absent": Meaning(
        _INIT,
        "likely",
        N_("Some ranks never reached the root of HCCL's set-up (EI0015)."),
        _LATE_RANK,
        symptom=True,
        also=("hccl_present_ranks",),
        source="HCCL error codes",
    ),
    "id_wait": Meaning(
        _INIT,
        "likely",
        N_(
            "Ranks waited in vain for a communicator's id: {ranks}, which makes it, never reached "
            "the group's first collective."
        ),
        N_(
            "See what that rank does before this call. If it is only slow (preparing data, "
            "downloading), do that beforehand or raise the group's timeout."
        ),
        "named",
        symptom=True,
        source="torch c10d",
    ),
    "hccl_transport": Meaning(
        _INIT,
        "likely",
        N_("HCCL could not set up its links."),
        _CHECK_NPU,
        source="HCCL error codes",
    ),
    "link_timeout": Meaning(
        _INIT,
        "possible",
        N_(
            "HCCL timed out while setting up a link (EI0006): a peer is late, dead, in another "
            "call or unreachable. The rank that reports it only waited."
        ),
        _LATE_RANK,
        also=("link_peer",),
        source="HCCL error codes",
    ),
    "hccl_init_failed": Meaning(
        _INIT,
        "possible",
        N_("HCCL failed to create a communicator."),
        N_(
            "Read the first ERROR in ~/ascend/log on each node. If ranks start at very different "
            "times, set HCCL_CONNECT_TIMEOUT=1800."
        ),
        source="torch_npu",
    ),
    "npu_list": Meaning(
        _INIT,
        "possible",
        N_("CANN rejected the list of visible devices."),
        N_(
            "Check ASCEND_RT_VISIBLE_DEVICES: it must ascend and name cards that exist, and the "
            "program must number those from 0."
        ),
        source="CANN runtime",
    ),
    "native_init": Meaning(
        _INIT,
        "possible",
        N_(
            "A native stack stands inside NCCL's set-up of a communicator, which a peer has not "
            "joined or cannot reach."
        ),
        _INTERFACE,
        source="NCCL init.cc",
    ),
    "old_driver": Meaning(
        _INIT,
        "possible",
        N_("The CUDA driver is too old for this build of NCCL."),
        N_("Update the driver, or install a torch built for its CUDA version."),
        source="CUDA runtime",
    ),
    "pinned_memory": Meaning(
        _INIT,
        "possible",
        N_("NCCL could not register memory or queues with the InfiniBand adapter."),
        N_("Lift the limit on locked memory: ulimit -l unlimited, or --ulimit memlock=-1."),
        source="NCCL transports",
    ),
    "nccl_connect": Meaning(
        _INIT,
        "possible",
        N_("NCCL could not connect to a peer."),
        _INTERFACE,
        source="NCCL socket.cc",
    ),
    "gloo_connect": Meaning(
        _INIT, "possible", N_("gloo could not connect to every peer."), _INTERFACE, source="gloo"
    ),
    "init_failed": Meaning(
        _INIT,
        "possible",
        N_("NCCL failed to create a communicator."),
        NCCL_DEBUG,
        source="torch c10d",
    ),
    "init_unfinished": Meaning(
        _INIT,
        "possible",
        N_("The set-up of an NCCL communicator started, and the log does not show it complete."),
        _INTERFACE,
        source="NCCL init.cc",
    ),
    "launch_refused": Meaning(
        Kind.NEVER_LAUNCHED,
        "proven",
        N_("The job was refused before any rank started."),
        N_(
            "Act on the reason in that line. Under Slurm, an invalid credential means that munge "
            "keys, clocks or Slurm versions differ between the nodes."
        ),
        source="Slurm, Open MPI",
    ),
    "no_resources": Meaning(
        Kind.NEVER_LAUNCHED,
        "proven",
        N_("The scheduler never found resources for the job, so no rank started."),
        ASK_SCHEDULER,
        also=("submitted",),
        source="Ray, FATE",
    ),
    "ssh_failed": Meaning(
        Kind.NEVER_LAUNCHED,
        "likely",
        N_("The launcher could not log in to a node, so no rank started there."),
        N_("Check that ssh HOST true works, without a prompt, for every host of the job."),
        source="OpenSSH, pdsh",
    ),
    "queued": Meaning(
        Kind.NEVER_LAUNCHED,
        "likely",
        N_("The job waits for the scheduler, and no rank has started."),
        ASK_SCHEDULER,
        source="Slurm, Kubernetes, Ray",
    ),
}
