// Rare events, one line each: the time, the name and a JSON object.
#pragma once

namespace pytracer {

// Safe in signal handlers. `openFlags` is 0 or O_CREAT.
bool appendEvent(const char* path, int openFlags, const char* name, const char* json);

}  // namespace pytracer
