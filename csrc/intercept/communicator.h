// What is known of each communicator, by its handle.
#pragma once

#include "intercept/library.h"

namespace pytracer {

struct Span;

// Never freed: another thread may abort a communicator at any moment.
struct Communicator {
    const Library* library;
    uint64_t key;  // equal on all members
    int32_t group;
    int32_t size = 0;    // 0 until it is known
    int32_t index = -1;  // -1 until it is known
    int32_t device = -1;
    int32_t torchGroup = kNoGroup;  // of the torch-level call that made it
    uint32_t splits = 0;
    bool aligned = true;   // false if it was made before tracing began
    bool partial = false;  // some of its members have another key
    bool sibling = false;  // not the first of its members in this process
    bool ready = false;
    bool brokenDown = false;
    int32_t replays = kNoGroup;        // the group of the graph launches that hold its collectives
    DeviceContext* context = nullptr;  // null without device marks
    int64_t abortNs = 0;               // when the job began to abort it
    bool marksEnded = false;           // its streams have run on since
    Span* awaitingLaunch = nullptr;    // a non-blocking call that still lacks its end mark
    int32_t launchingThread = 0;
};

// Null when tracing is off or memory is short.
Communicator* newCommunicator(const Library& library, uint64_t key);

// Writes its "group" event, and the process's rank if need be.
void describe(const Communicator& communicator, const char* librarysName = "");

// Makes the group of its replays, the first time.
void describeReplays(Communicator& communicator);

// Asks the library what the set-up's arguments did not say, and describes it. False if its size and
// place stay unknown.
bool identify(Communicator& communicator, Real sibling, void* handle);

void remember(void* handle, Communicator* communicator);
void forget(void* handle, Communicator* communicator);

// Takes no lock.
Communicator* knownCommunicator(void* handle);

// How often this process has come here with this value, counting from 1.
uint32_t occurrenceOf(uint64_t value);

}  // namespace pytracer
