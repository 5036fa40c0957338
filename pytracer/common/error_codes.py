"""The numbered errors of CANN's runtime and of NVIDIA's driver, by the message that they are."""

# acl/error_codes/rt_error_codes.h, and torch_npu/csrc/core/npu/NPUErrorCodes.h
CANN = {
    "timeout": (107019, 107020, 507046, 507047, 507048),  # a stream waited, mostly for a peer
    "npu_timeout": (507014, 507017, 507034),  # AI Core, AI CPU, vector core
    "npu_kernel": (507015, 507016, 507018, 507035, 507036, 507042, 507043, 507044, 507045),
    "npu_lost": (507010,),
    "npu_memory": (507053, 507054),
    "npu_link": (507056,),
    "npu_start": (507008, 507033, 507899),
    "npu_list": (107001, 207004),
    "npu_full": (207001, 207018),
}

# open-gpu-kernel-modules, src/common/sdk/nvidia/inc/nverror.h
XID = {
    "xid_hardware": (48, 62, 64, 74, 79, 94, 95, 119, 120, 121, 140, 143, 145, 149),
    "xid_reset": (154,),
    "xid_software": (13, 31, 43),
}


def any_of(codes: tuple[int, ...]) -> str:
    """As a regular expression."""
    return rf"(?:{'|'.join(map(str, codes))})\b"
