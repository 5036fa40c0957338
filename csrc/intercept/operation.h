// Records collectives, sends and receives, alone and in groups.
#pragma once

#include "intercept/communicator.h"
#include "recorder/recorder.h"

namespace pytracer {

struct SetUp;

// Both libraries count the elements of one rank's share.
struct Shape {
    Op op;
    Dtype dtype;
    uint64_t count;
    ReduceOp reduceOp = ReduceOp::None;
    int32_t peer = kNoPeer;
};

// Call `begin`, then pass the result of the real call through `end`.
class Operation {
  public:
    Operation(const Library& library, Real real, void* handle, void* stream);

    // 0 and -1 when unknown.
    int32_t size() const { return d_communicator ? d_communicator->size : 0; }
    int32_t index() const { return d_communicator ? d_communicator->index : -1; }

    // No torch-level call stands behind it, so it must not take the place of a later one.
    void standAlone() { d_standsAlone = true; }

    void begin(const Shape& shape);
    void begin(const Call& call, bool holdsPosition = true);
    int end(int result);

  private:
    const Library& d_library;
    Communicator* d_communicator;
    void* d_stream;
    Call d_call;
    uint64_t d_id = 0;
    bool d_holdsPosition = true;
    bool d_standsAlone = false;
    bool d_markable = false;
    Span* d_span = nullptr;
};

// A library launches nothing until the outermost group ends, so that is where its calls return
// and get their device marks.
void openGroup();

// False outside a group.
bool deferToGroupEnd(SetUp* setUp);

struct Deferred;

class GroupEnd {
  public:
    explicit GroupEnd(const Library& library, bool launches = true);
    int end(int result);

  private:
    void markStreams();

    const Library& d_library;
    bool d_launches;
    Deferred* d_calls = nullptr;
    uint32_t d_count = 0;
};

}  // namespace pytracer
