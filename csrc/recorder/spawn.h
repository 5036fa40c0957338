#pragma once

namespace pytracer {

// Starts a program that the job cannot notice: it is not the job's child, sends it no SIGCHLD,
// and holds none of its pipes or sockets. `inherited` becomes the program's standard input.
bool spawnDetached(const char* const* command, int inherited);

}  // namespace pytracer
