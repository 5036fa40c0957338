// pytracer._boxes: the Python hook's quick way to describe a call. It needs no header of torch,
// so it is built with the package, for any Python. pytracer/capture/quick_reader.py finds out where
// this torch keeps things, and says what each function does.
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <cstring>

#include "recorder/recorder.h"

namespace pytracer {
namespace {

// From the C interface that torch keeps stable for compiled models. It returns 0 on success.
template <typename T>
using TensorQuery = int32_t (*)(const void* tensor, T* answer);

struct Layout {
    PyObject *boxType, *tensorType, *parameterType;
    PyObject* groups;  // by address: for the CPU and for devices, an id, whether on gloo, the size
    TensorQuery<int64_t> numel, dimensions;
    TensorQuery<int32_t> dtype, deviceType;
    int32_t (*size)(const void* tensor, int64_t dimension, int64_t* answer);
    int32_t value;     // in a pybind11 instance: the pointer to its C++ object
    int32_t slots;     // in a TorchScript object: the vector of its attributes
    int32_t reduceOp;  // in a c10d::ReduceOp: its code
    int32_t tensor;    // in a Python tensor: the at::Tensor
    int32_t cpu, meta;
};

// Indices of an op's arguments, or -1.
struct Plan {
    int8_t op, flags, count;
    int8_t group, output, input, reduceOp, peer, tag, sendSizes, receiveSizes, async;
    int8_t isAsyncByDefault;
};

constexpr int32_t kMostDtypes = 128;
constexpr uint32_t kMostSplits = 8192;

Layout g_layout;
uint8_t g_dtypes[kMostDtypes];  // by torch's code: ours plus 1, once it has been learnt
// Of the call that is being described, under the GIL.
int64_t g_splits[kMostSplits];

const char* pointerAt(const void* object, int32_t offset) {
    const char* pointer = nullptr;
    if (object) memcpy(&pointer, static_cast<const char*>(object) + offset, sizeof pointer);
    return pointer;
}

bool is(PyObject* object, PyObject* type) {
    return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type;
}

// The C++ object that a boxed custom class holds in its first attribute, or null.
const char* heldBy(PyObject* boxed) {
    if (!is(boxed, g_layout.boxType)) return nullptr;
    const char* object = pointerAt(pointerAt(boxed, g_layout.value), 0);
    const char* first = pointerAt(object, g_layout.slots);
    return first == pointerAt(object, g_layout.slots + sizeof first) ? nullptr
                                                                     : pointerAt(first, 0);
}

// Null for a subclass, which may be fake or have ideas of its own.
const void* tensorIn(PyObject* object) {
    const bool isPlain = is(object, g_layout.tensorType) || is(object, g_layout.parameterType);
    return isPlain ? reinterpret_cast<char*>(object) + g_layout.tensor : nullptr;
}

struct Tensors {
    int64_t elements = 0;
    int32_t dtype = -1, device = -1;  // the last one's, and the first one's

    // A tensor, or lists of them. False for anything else.
    bool add(PyObject* value) {
        if (!PyList_CheckExact(value)) return addOne(tensorIn(value));
        for (Py_ssize_t i = 0; i < PyList_Size(value); ++i) {
            if (!add(PyList_GetItem(value, i))) return false;
        }
        return true;
    }

    bool addOne(const void* tensor) {
        int64_t own;
        if (!tensor || g_layout.numel(tensor, &own) || g_layout.dtype(tensor, &dtype)) return false;
        elements += own;
        return dtype >= 0 && dtype < kMostDtypes &&
               (device >= 0 || !g_layout.deviceType(tensor, &device));
    }
};

// These follow csrc/torch/signature.h, and return false for what they cannot read.

bool append(int64_t count, Call& call) {
    if (call.splitCount == kMostSplits) return false;
    g_splits[call.splitCount++] = count;
    return true;
}

bool appendCounts(PyObject* tensors, Call& call) {
    if (!PyList_CheckExact(tensors)) return false;
    for (Py_ssize_t i = 0; i < PyList_Size(tensors); ++i) {
        Tensors own;
        if (!own.add(PyList_GetItem(tensors, i)) || !append(own.elements, call)) return false;
    }
    return true;
}

bool readShares(PyObject* value, Call& call) {
    if (!PyList_CheckExact(value) || PyList_Size(value) != 1) return true;
    if (!appendCounts(PyList_GetItem(value, 0), call)) return false;
    for (uint32_t i = 1; i < call.splitCount; ++i) {
        if (g_splits[i] != g_splits[0]) return true;
    }
    call.splitCount = 0;
    return true;
}

bool appendRows(PyObject* value, int64_t elements, PyObject* sizes, long members, Call& call) {
    const void* tensor = tensorIn(value);
    int64_t dimensions, rows = 1;
    if (!tensor || g_layout.dimensions(tensor, &dimensions)) return false;
    if (dimensions && g_layout.size(tensor, 0, &rows)) return false;
    const Py_ssize_t given = PyList_Size(sizes);
    const uint64_t rowElements = rows ? elements / rows : 0;
    for (Py_ssize_t i = 0; i < (given ? given : members); ++i) {
        const int64_t count =
            given ? PyLong_AsLongLong(PyList_GetItem(sizes, i)) * rowElements : elements / members;
        if (!append(count, call)) return false;
    }
    return true;
}

bool readSplits(const Plan& plan, PyObject* arguments, long members, Call& call) {
    const auto at = [&](int index) { return PyTuple_GetItem(arguments, index); };
    PyObject *output = at(plan.output), *input = at(plan.input);
    call.splits = g_splits;
    if (call.flags & kCoalesced) return true;
    if (call.op == Op::AllGather) return readShares(output, call);
    if (call.op == Op::ReduceScatter) return readShares(input, call);
    if (call.op != Op::AllToAll) return true;
    if (plan.sendSizes < 0) return appendCounts(input, call) && appendCounts(output, call);
    PyObject *sent = at(plan.sendSizes), *received = at(plan.receiveSizes);
    if (!PyList_CheckExact(sent) || !PyList_CheckExact(received)) return false;
    if (!PyList_Size(sent) && !PyList_Size(received)) return true;
    return appendRows(input, call.countIn, sent, members, call) &&
           appendRows(output, call.countOut, received, members, call);
}

// A borrowed tuple, or null.
PyObject* sideOf(PyObject* group, bool onDevice) {
    PyObject* address = PyLong_FromVoidPtr(const_cast<char*>(heldBy(group)));
    PyObject* sides = address ? PyDict_GetItem(g_layout.groups, address) : nullptr;
    Py_XDECREF(address);
    return sides ? PyTuple_GetItem(sides, onDevice) : nullptr;
}

bool describe(const Plan& plan, PyObject* arguments, Call& call, bool& onGloo) {
    const Py_ssize_t given = PyTuple_Size(arguments);
    const auto at = [&](int index) { return PyTuple_GetItem(arguments, index); };
    Tensors output, input;
    if (given < plan.count || !output.add(at(plan.output))) return false;
    if (plan.input == plan.output) {
        input = output;
    } else if (!input.add(at(plan.input))) {
        return false;
    }
    // Gather and scatter have an empty list on all members but the root.
    const int32_t device = output.device >= 0 ? output.device : input.device;
    const int32_t dtype = input.dtype >= 0 ? input.dtype : output.dtype;
    const bool onDevice = device != g_layout.cpu;
    PyObject* side = sideOf(at(plan.group), onDevice);
    if (!side || device == g_layout.meta || dtype < 0 || !g_dtypes[dtype]) return false;
    const bool hasGloo = PyTuple_GetItem(side, 1) == Py_True;
    onGloo = hasGloo && !onDevice;
    call.op = Op(plan.op);
    call.group = PyLong_AsLong(PyTuple_GetItem(side, 0));
    call.flags |= plan.flags;
    if (call.op != Op::Barrier && call.op != Op::MonitoredBarrier) {  // their tensor is a dummy
        call.dtype = Dtype(g_dtypes[dtype] - 1);
        call.countIn = input.elements;
        call.countOut = output.elements;
    }
    if (!readSplits(plan, arguments, PyLong_AsLong(PyTuple_GetItem(side, 2)), call)) return false;
    if (plan.async >= 0 &&
        (plan.async < given ? at(plan.async) == Py_True : plan.isAsyncByDefault)) {
        call.flags |= kAsync;
    }
    if (plan.peer >= 0) call.peer = PyLong_AsLong(at(plan.peer));
    // NCCL and HCCL match messages by order alone.
    if (plan.tag >= 0 && (hasGloo || !onDevice)) call.tag = PyLong_AsLong(at(plan.tag));
    if (plan.reduceOp < 0) return true;
    const char* reduceOp = heldBy(at(plan.reduceOp));
    if (!reduceOp) return false;
    const int code = uint8_t(reduceOp[g_layout.reduceOp]) + 1;
    call.reduceOp = code < int(ReduceOp::Custom) ? ReduceOp(code) : ReduceOp::Custom;
    return true;
}

template <typename T>
bool copyFrom(PyObject* bytes, T& value) {
    if (!PyBytes_Check(bytes) || PyBytes_Size(bytes) != sizeof value) return false;
    memcpy(&value, PyBytes_AsString(bytes), sizeof value);
    return true;
}

PyObject* setLayout(PyObject*, PyObject* layout) {
    return PyBool_FromLong(copyFrom(layout, g_layout));
}

PyObject* learnDtype(PyObject*, PyObject* const* given, Py_ssize_t count) {
    Tensors own;
    if (count == 2 && own.addOne(tensorIn(given[0])))
        g_dtypes[own.dtype] = PyLong_AsLong(given[1]) + 1;
    Py_RETURN_NONE;
}

PyObject* enter(PyObject*, PyObject* const* given, Py_ssize_t count) {
    Plan plan;
    Call call;
    bool onGloo;
    if (count != 3 || !copyFrom(given[0], plan)) Py_RETURN_NONE;
    if (given[2] == Py_True) call.flags = kInBackward;
    if (!describe(plan, given[1], call, onGloo) || PyErr_Occurred()) {
        PyErr_Clear();
        Py_RETURN_NONE;
    }
    return Py_BuildValue("KO", pytracer_enter_op(&call), onGloo ? Py_True : Py_False);
}

PyObject* leave(PyObject*, PyObject*) {
    pytracer_leave_op();
    Py_RETURN_NONE;
}

PyObject* watchWait(PyObject*, PyObject* call) {
    pytracer_watch_wait(PyLong_AsUnsignedLongLongMask(call));
    Py_RETURN_NONE;
}

PyObject* endWait(PyObject*, PyObject* const* given, Py_ssize_t count) {
    if (count == 2) pytracer_end_wait(PyLong_AsUnsignedLongLongMask(given[0]), given[1] == Py_True);
    Py_RETURN_NONE;
}

PyObject* address(PyObject*, PyObject* instance) {
    return PyLong_FromVoidPtr(const_cast<char*>(pointerAt(instance, g_layout.value)));
}

PyObject* bitsOf(PyObject*, PyObject* keys) {
    return PyLong_FromVoidPtr(const_cast<char*>(pointerAt(pointerAt(keys, g_layout.value), 0)));
}

PyObject* addressIn(PyObject*, PyObject* boxed) {
    return PyLong_FromVoidPtr(const_cast<char*>(heldBy(boxed)));
}

template <typename Function>
PyCFunction asMethod(Function function) {
    return reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function));
}

PyMethodDef g_methods[] = {{"set_layout", setLayout, METH_O, nullptr},
                           {"learn_dtype", asMethod(learnDtype), METH_FASTCALL, nullptr},
                           {"enter", asMethod(enter), METH_FASTCALL, nullptr},
                           {"address", address, METH_O, nullptr},
                           {"bits_of", bitsOf, METH_O, nullptr},
                           {"address_in", addressIn, METH_O, nullptr},
                           {"pytracer_leave_op", leave, METH_NOARGS, nullptr},
                           {"pytracer_watch_wait", watchWait, METH_O, nullptr},
                           {"pytracer_end_wait", asMethod(endWait), METH_FASTCALL, nullptr},
                           {}};

PyModuleDef g_module = {PyModuleDef_HEAD_INIT,
                        "pytracer._boxes",
                        nullptr,
                        -1,
                        g_methods,
                        nullptr,
                        nullptr,
                        nullptr,
                        nullptr};

}  // namespace
}  // namespace pytracer

PYTRACER_API PyObject* PyInit__boxes() {
    return PyModule_Create(&pytracer::g_module);
}
