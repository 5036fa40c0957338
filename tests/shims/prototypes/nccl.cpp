// Compiles only if the shim agrees with NVIDIA's nccl.h.
#include <nccl.h>

#include "nccl/shim.cpp"
#include "passed_alike.h"

namespace pytracer::nccl {

PYTRACER_NCCL_ENTRY_POINTS(CHECK_ENTRY_POINT)
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 31, 0)
PYTRACER_NCCL_CONFIG_TWINS(CHECK_ENTRY_POINT)
#endif

static_assert(kInvalidArgument == ncclInvalidArgument && kInProgress == ncclInProgress);
static_assert(kNoColor == NCCL_SPLIT_NOCOLOR && kShrinkAborts == NCCL_SHRINK_ABORT);
static_assert(std::size(kResults) == ncclNumResults && std::size(kDtypes) == ncclNumTypes);
static_assert(std::size(kReduceOps) == ncclNumOps);

static_assert(kDtypes[ncclInt8] == Dtype::Int8 && kDtypes[ncclUint8] == Dtype::Uint8);
static_assert(kDtypes[ncclInt32] == Dtype::Int32 && kDtypes[ncclUint32] == Dtype::Uint32);
static_assert(kDtypes[ncclInt64] == Dtype::Int64 && kDtypes[ncclUint64] == Dtype::Uint64);
static_assert(kDtypes[ncclFloat16] == Dtype::Float16 && kDtypes[ncclBfloat16] == Dtype::Bfloat16);
static_assert(kDtypes[ncclFloat32] == Dtype::Float32 && kDtypes[ncclFloat64] == Dtype::Float64);
static_assert(kDtypes[ncclFloat8e4m3] == Dtype::Float8E4M3);
static_assert(kDtypes[ncclFloat8e5m2] == Dtype::Float8E5M2);

static_assert(kReduceOps[ncclSum] == ReduceOp::Sum && kReduceOps[ncclProd] == ReduceOp::Product);
static_assert(kReduceOps[ncclMax] == ReduceOp::Max && kReduceOps[ncclMin] == ReduceOp::Min);
static_assert(kReduceOps[ncclAvg] == ReduceOp::Avg);

}  // namespace pytracer::nccl
