// Turns the arguments of a c10d op into a Call. Arguments are found by name and type, because
// their order and number change between torch versions.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <string>
#include <torch/csrc/distributed/c10d/Types.hpp>
#include <vector>

#include "recorder/recorder.h"

namespace pytracer {

// pytracer/capture/signature.py has the same rules.
inline Op opNamed(const std::string& name) {
    static const std::pair<const char*, Op> kByFragment[] = {
        {"allreduce", Op::AllReduce}, {"allgather", Op::AllGather},
        {"alltoall", Op::AllToAll},   {"reduce_scatter", Op::ReduceScatter},
        {"broadcast", Op::Broadcast}, {"monitored_barrier", Op::MonitoredBarrier},
        {"barrier", Op::Barrier},     {"reduce", Op::Reduce},
        {"gather", Op::Gather},       {"scatter", Op::Scatter},
        {"send", Op::Send},           {"recv", Op::Recv}};
    for (const auto& [fragment, op] : kByFragment) {
        if (name.find(fragment) != std::string::npos) return op;
    }
    return Op::Unknown;
}

inline Dtype dtypeOf(c10::ScalarType type) {
    static const std::pair<std::string, Dtype> kByName[] = {{"Bool", Dtype::Bool},
                                                            {"Char", Dtype::Int8},
                                                            {"Byte", Dtype::Uint8},
                                                            {"Short", Dtype::Int16},
                                                            {"UInt16", Dtype::Uint16},
                                                            {"Int", Dtype::Int32},
                                                            {"UInt32", Dtype::Uint32},
                                                            {"Long", Dtype::Int64},
                                                            {"UInt64", Dtype::Uint64},
                                                            {"Half", Dtype::Float16},
                                                            {"BFloat16", Dtype::Bfloat16},
                                                            {"Float", Dtype::Float32},
                                                            {"Double", Dtype::Float64},
                                                            {"ComplexHalf", Dtype::Complex32},
                                                            {"ComplexFloat", Dtype::Complex64},
                                                            {"ComplexDouble", Dtype::Complex128},
                                                            {"Float8_e4m3fn", Dtype::Float8E4M3},
                                                            {"Float8_e5m2", Dtype::Float8E5M2}};
    // By name, since older versions of torch lack some of the enumerators.
    const std::string name = c10::toString(type);
    for (const auto& [known, dtype] : kByName) {
        if (name == known) return dtype;
    }
    return name.rfind("Float8", 0) == 0 ? Dtype::Float8Other : Dtype::Unknown;
}

inline ReduceOp reduceOpOf(const c10d::ReduceOp& op) {
    // torch counts SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR and PREMUL_SUM from 0.
    return static_cast<ReduceOp>(std::min<int>(op.op_ + 1, static_cast<int>(ReduceOp::Custom)));
}

class Signature {
  public:
    explicit Signature(const c10::FunctionSchema& schema)
        : d_op(opNamed(schema.name())),
          d_coalesced(schema.name().find("coalesced") != std::string::npos),
          d_argumentCount(schema.arguments().size()) {
        for (int i = 0; i < static_cast<int>(d_argumentCount); ++i) {
            classify(schema.arguments()[i], i);
        }
        for (int type = 0; type < static_cast<int>(c10::ScalarType::Undefined); ++type) {
            d_dtypes.push_back(dtypeOf(static_cast<c10::ScalarType>(type)));
        }
    }

    int groupArgument() const { return d_group; }
    size_t argumentCount() const { return d_argumentCount; }

    // `splits` is storage for the call to point into.
    void read(const c10::IValue* arguments, int groupSize, Call& call,
              std::vector<int64_t>& splits) const {
        call.op = d_op;
        if (d_coalesced) call.flags |= kCoalesced;
        if (d_async >= 0 && arguments[d_async].toBool()) call.flags |= kAsync;
        if (d_peer >= 0) call.peer = static_cast<int32_t>(arguments[d_peer].toInt());
        if (d_tag >= 0) call.tag = static_cast<int32_t>(arguments[d_tag].toInt());
        if (d_reduceOp >= 0)
            call.reduceOp = reduceOpOf(held<c10d::ReduceOp>(arguments[d_reduceOp]));
        if (d_op == Op::Barrier || d_op == Op::MonitoredBarrier || d_output < 0) return;

        const c10::IValue& input = arguments[d_input < 0 ? d_output : d_input];
        call.countOut = count(arguments[d_output], call.dtype);
        call.countIn = d_input < 0 ? call.countOut : count(input, call.dtype);
        if (d_coalesced) return;
        if (d_op == Op::AllToAll) readExchange(arguments, groupSize, splits);
        if (d_op == Op::AllGather) readShares(arguments[d_output], splits);
        if (d_op == Op::ReduceScatter) readShares(input, splits);
        call.splits = splits.data();
        call.splitCount = static_cast<uint32_t>(splits.size());
    }

    // The object behind a custom-class argument, without toCustomClass's look-up of its type.
    template <typename T>
    static T& held(const c10::IValue& value) {
        const void* capsule = value.toObjectRef().getSlot(0).internalToPointer();
        return *static_cast<T*>(
            static_cast<c10::intrusive_ptr_target*>(const_cast<void*>(capsule)));
    }

  private:
    void classify(const c10::Argument& argument, int index) {
        const std::string& name = argument.name();
        const std::string type = argument.type()->str();
        if (type.find("c10d.ProcessGroup") != std::string::npos) d_group = index;
        if (type.find("c10d.ReduceOp") != std::string::npos) d_reduceOp = index;
        if (name == "root_rank" || name == "dst" || name == "src") d_peer = index;
        if (name == "tag") d_tag = index;
        if (name == "async_op" || name == "asyncOp") d_async = index;
        if (name == "input_split_sizes") d_sendSizes = index;
        if (name == "output_split_sizes") d_receiveSizes = index;
        // Tensors come before the group: one for an op in place, else the output and the input.
        if (d_group < 0 && type.rfind("Tensor", 0) == 0)
            (d_output < 0 ? d_output : d_input) = index;
    }

    int64_t count(const c10::IValue& value, Dtype& dtype) const {
        if (value.isTensor()) {
            const at::Tensor& tensor = value.toTensor();
            if (!tensor.defined()) return 0;
            dtype = d_dtypes.at(static_cast<size_t>(tensor.scalar_type()));
            return tensor.numel();
        }
        int64_t total = 0;
        for (const c10::IValue& item : value.toListRef()) total += count(item, dtype);
        return total;
    }

    void appendCounts(const c10::IValue& tensors, std::vector<int64_t>& splits) const {
        Dtype ignored;
        for (const c10::IValue& tensor : tensors.toListRef()) {
            splits.push_back(count(tensor, ignored));
        }
    }

    void readShares(const c10::IValue& value, std::vector<int64_t>& splits) const {
        if (!value.isList() || value.toListRef().size() != 1) return;
        appendCounts(value.toListRef()[0], splits);
        if (std::adjacent_find(splits.begin(), splits.end(), std::not_equal_to<>()) ==
            splits.end()) {
            splits.clear();
        }
    }

    // Split sizes count rows; an empty list means equal shares.
    static void appendRows(const at::Tensor& tensor, const c10::IValue& sizes, int groupSize,
                           std::vector<int64_t>& splits) {
        const int64_t rows = tensor.dim() > 0 ? tensor.size(0) : 1;
        const int64_t rowElements = rows > 0 ? tensor.numel() / rows : 0;
        for (const c10::IValue& size : sizes.toListRef())
            splits.push_back(size.toInt() * rowElements);
        if (sizes.toListRef().empty()) {
            splits.insert(splits.end(), groupSize, tensor.numel() / std::max(groupSize, 1));
        }
    }

    void readExchange(const c10::IValue* arguments, int groupSize,
                      std::vector<int64_t>& splits) const {
        if (d_sendSizes < 0) {
            appendCounts(arguments[d_input], splits);
            appendCounts(arguments[d_output], splits);
        } else if (!arguments[d_sendSizes].toListRef().empty() ||
                   !arguments[d_receiveSizes].toListRef().empty()) {
            appendRows(arguments[d_input].toTensor(), arguments[d_sendSizes], groupSize, splits);
            appendRows(arguments[d_output].toTensor(), arguments[d_receiveSizes], groupSize,
                       splits);
        }
    }

    Op d_op;
    bool d_coalesced;
    size_t d_argumentCount;
    std::vector<Dtype> d_dtypes;
    int d_group = -1, d_output = -1, d_input = -1, d_reduceOp = -1, d_peer = -1, d_tag = -1;
    int d_async = -1, d_sendSizes = -1, d_receiveSizes = -1;
};

}  // namespace pytracer
