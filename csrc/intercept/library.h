// All that the shared mechanism knows about one collective library.
#pragma once

#include "device/driver.h"
#include "intercept/entry_point.h"
#include "recorder/record.h"

namespace pytracer {

struct Library {
    Layer layer;
    const char* name;
    const char* prefix;  // of every entry point
    const EntryPoint* entryPoints;
    size_t entryPointCount;
    // Each takes a communicator and a place for the answer. They are called, not hooked.
    const char* sizeQuery;
    const char* indexQuery;
    const char* nameQuery;  // may be null
    int inProgress;         // the result that means "poll for the outcome", or 0
    const char* (*errorText)(int result);
    bool (*isRejection)(int result);  // whether no peer can have seen a call that gave this
    const Driver* driver;

    bool isFailure(int result) const { return result != 0 && result != inProgress; }
};

// What one of the library's codes stands for. Newer releases have more codes than the table.
template <typename Code, typename Meaning, size_t Size>
Meaning meaningOf(Code code, const Meaning (&table)[Size], Meaning otherwise) {
    const auto index = static_cast<size_t>(code);
    return index < Size ? table[index] : otherwise;
}

extern const Library kNccl;
extern const Library kHccl;

}  // namespace pytracer
