// Compiles only if the shim agrees with the hccl.h in torch_npu's wheel.
#include <third_party/hccl/inc/hccl/hccl.h>

#include "hccl/shim.cpp"
#include "passed_alike.h"

// These belong to a header that the wheel does not ship.
extern "C" HcclResult HcclGroupStart();
extern "C" HcclResult HcclGroupEnd();

namespace pytracer::hccl {

PYTRACER_HCCL_ENTRY_POINTS(CHECK_ENTRY_POINT)

static_assert(sizeof(RootInfo) == sizeof(HcclRootInfo));
static_assert(sizeof(Message) == sizeof(HcclSendRecvItem) && HCCL_SEND == 0);
static_assert(offsetof(Message, count) == offsetof(HcclSendRecvItem, count));
static_assert(offsetof(Message, type) == offsetof(HcclSendRecvItem, dataType));
static_assert(offsetof(Message, peer) == offsetof(HcclSendRecvItem, remoteRank));
static_assert(offsetof(ConfigStart, name) == offsetof(HcclCommConfig, hcclCommName));
static_assert(kConfigMagic == HCCL_COMM_CONFIG_MAGIC_WORD);
static_assert(kNullPointer == HCCL_E_PTR && kNotSupported == HCCL_E_NOT_SUPPORT);

static_assert(kDtypes[HCCL_DATA_TYPE_INT8] == Dtype::Int8);
static_assert(kDtypes[HCCL_DATA_TYPE_UINT8] == Dtype::Uint8);
static_assert(kDtypes[HCCL_DATA_TYPE_INT32] == Dtype::Int32);
static_assert(kDtypes[HCCL_DATA_TYPE_INT64] == Dtype::Int64);
static_assert(kDtypes[HCCL_DATA_TYPE_FP16] == Dtype::Float16);
static_assert(kDtypes[HCCL_DATA_TYPE_BFP16] == Dtype::Bfloat16);
static_assert(kDtypes[HCCL_DATA_TYPE_FP32] == Dtype::Float32);
static_assert(kDtypes[HCCL_DATA_TYPE_FP64] == Dtype::Float64);

static_assert(kReduceOps[HCCL_REDUCE_SUM] == ReduceOp::Sum);
static_assert(kReduceOps[HCCL_REDUCE_PROD] == ReduceOp::Product);
static_assert(kReduceOps[HCCL_REDUCE_MAX] == ReduceOp::Max);
static_assert(kReduceOps[HCCL_REDUCE_MIN] == ReduceOp::Min);

}  // namespace pytracer::hccl
