#pragma once

namespace pytracer {

constexpr int kInheritedDescriptor = 3;

// Starts a program that the job cannot notice: it is not the job's child, sends it no SIGCHLD,
// and holds none of its pipes or sockets. It gets `inherited` as kInheritedDescriptor.
bool spawnDetached(const char* const* command, int inherited);

}  // namespace pytracer
