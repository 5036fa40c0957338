// glibc holds a lock while it lists the loaded objects, and a fork does not release it. A child
// forked meanwhile would hang at its first dlopen.
#pragma once

namespace pytracer {

// While one exists, a fork on another thread waits. Neither side waits for more than a second.
class ForkDelay {
  public:
    ForkDelay();
    ~ForkDelay();
    ForkDelay(const ForkDelay&) = delete;
};

}  // namespace pytracer
