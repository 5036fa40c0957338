"""Settings that often get a hung collective through, in the order in which they are tried."""

from __future__ import annotations

from dataclasses import dataclass

from pytracer.cluster.network import variable_of

INTERFACE = "interface"  # the one by which each node reaches the master


@dataclass(frozen=True)
class Cure:
    backend: str
    across_nodes: bool
    meaning: str


CURES = {
    "NCCL_P2P_DISABLE=1": Cure(
        "nccl",
        False,
        "Transfers between cards are broken: on bare metal, turn off PCIe ACS or the IOMMU; on "
        "RTX 40 cards, use driver 550 or later.",
    ),
    "NCCL_NVLS_ENABLE=0": Cure("nccl", False, "Check NVSwitch and nvidia-fabricmanager."),
    "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1": Cure("nccl", False, "Give /dev/shm more room."),
    "NCCL_NET_GDR_LEVEL=LOC": Cure("nccl", True, "GPUDirect RDMA is broken: check nvidia-peermem."),
    "NCCL_IB_DISABLE=1": Cure(
        "nccl",
        True,
        "InfiniBand or RoCE is broken: check ibstat, NCCL_IB_HCA and NCCL_IB_GID_INDEX.",
    ),
    "HCCL_HOST_SOCKET_PORT_RANGE=auto HCCL_NPU_SOCKET_PORT_RANGE=auto": Cure(
        "hccl", False, "Another program holds HCCL's ports."
    ),
}


def settings_of(cure: str, backend: str, interface: str) -> dict[str, str]:
    """An empty value unsets the variable."""
    if cure == INTERFACE:
        return {variable_of(backend): interface, "HCCL_IF_IP": ""}
    return dict(word.split("=") for word in cure.split()) if cure in CURES else {}
