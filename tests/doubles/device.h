// A stand-in accelerator: each stream is a thread that runs its work in order.
#pragma once

#include <cstdint>
#include <functional>

namespace stand_in {

// A null stream is the default one. During capture, work is dropped.
void enqueue(void* stream, std::function<void()> work);
bool isCapturing(void* stream);
bool anyStreamIsCapturing();

// STAND_IN_FAIL=name:N makes the function of that name fail after N calls.
bool fails(const char* name);

// Ends the process: tracing did what a real driver would not forgive.
[[noreturn]] void violation(const char* what);

// A clock that is nowhere near the host's.
uint64_t deviceClockNs();

}  // namespace stand_in

extern "C" {
void* stand_in_stream();
void stand_in_synchronize(void* stream);
void stand_in_kernel(void* stream, int milliseconds);  // a negative time never ends
void stand_in_capture(void* stream, int on);
}
