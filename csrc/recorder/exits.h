#pragma once

namespace pytracer {

// Arranges for this process to record its exit status.
void reportOwnExit();

}  // namespace pytracer
