// The making and the end of communicators.
#pragma once

#include "intercept/communicator.h"

namespace pytracer {

// What the arguments of a set-up call say of the communicator that it makes.
struct Plan {
    uint64_t identity = 0;  // equal on all members; a repeat of it makes another communicator
    int32_t size = 0;       // 0 and -1: the library is asked once the call has finished
    int32_t index = -1;
    void** out = nullptr;  // where the handle appears; null if this rank gets none
    Communicator* parent = nullptr;
    uint32_t split = 0;                 // which split of the parent; all its members must call
    const uint32_t* members = nullptr;  // `size` places in the parent
    int32_t presumedSize = 0;           // for a report of a set-up that never ends
    bool partial = false;               // other members will derive another identity
    int32_t device = kCurrentDevice;
};

struct SetUp;

// `end` returns `result`. The set-up goes on after that if it is in a group or does not block.
SetUp* beginSetUp(const Library& library, Real real, const Plan& plan);
int endSetUp(SetUp* setUp, int result);

// For a set-up that was inside a group, with the result of the group's end.
void settleSetUp(SetUp* setUp, int result);

// What polling a non-blocking communicator has shown.
void notePolled(const Library& library, void* handle, int state);

// The communicator behind a handle that the job is about to use, or null.
Communicator* communicatorFor(const Library& library, Real real, void* handle);

// The job has told the library to give up the calls in flight.
void noteAborted(Communicator& communicator);

// The tag of a CommDestroy call.
enum class Ending { Destroy, Abort, Finalize, Revoke };

class TearDown {
  public:
    TearDown(const Library& library, void* handle, Ending ending);
    int end(int result);

  private:
    const Library& d_library;
    void* d_handle;
    Communicator* d_communicator;
    Ending d_ending;
    uint64_t d_call = 0;
};

// Equal in no two calls, anywhere.
uint64_t uniqueIdentity();

uint64_t mixBytes(uint64_t hash, const void* bytes, size_t size);

// One communicator for each of `count` devices of this process. Null lists the first `count`.
template <typename Invoke>
int setUpAll(const Library& library, Real real, int64_t count, const int32_t* devices,
             void** handles, Invoke invoke) {
    constexpr int32_t kMostDevices = 256;
    if (!handles || count < 1 || count > kMostDevices) return invoke();
    SetUp* setUps[kMostDevices];
    Plan plan{uniqueIdentity(), static_cast<int32_t>(count)};
    for (plan.index = 0; plan.index < count; ++plan.index) {
        plan.out = handles + plan.index;
        plan.device = devices ? devices[plan.index] : plan.index;
        setUps[plan.index] = beginSetUp(library, real, plan);
    }
    const int result = invoke();
    for (int32_t index = 0; index < count; ++index) endSetUp(setUps[index], result);
    return result;
}

}  // namespace pytracer
