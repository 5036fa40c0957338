// A stand-in accelerator: each stream is a thread that runs its work in order.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace stand_in {

using Work = std::function<void()>;

// A null stream is the default one. During capture, work is only collected.
void enqueue(void* stream, Work work);
std::vector<Work> endCapture(void* stream);

// It spins, as a real driver does by default.
void synchronize(void* stream);

bool isCapturing(void* stream);
bool anyStreamIsCapturing();

// STAND_IN_FAIL=name:N makes the function of that name fail after N calls.
bool fails(const char* name);

// STAND_IN_BLOCK=name:N makes that function hang after N calls.
void mayBlock(const char* name);

// Ends the process: tracing did what a real driver would not forgive.
[[noreturn]] void violation(const char* what);

// A clock that is nowhere near the host's.
uint64_t deviceClockNs();

}  // namespace stand_in

extern "C" {
void* stand_in_stream();
void stand_in_synchronize(void* stream);  // each driver has it, so that stacks show the driver
void stand_in_kernel(void* stream, int milliseconds);  // a negative time never ends
void stand_in_capture(void* stream, int on);
}
