#pragma once

#include <pthread.h>

namespace pytracer {

class Lock {
  public:
    explicit Lock(pthread_mutex_t& mutex) : d_mutex(mutex) { pthread_mutex_lock(&d_mutex); }
    ~Lock() { pthread_mutex_unlock(&d_mutex); }
    Lock(const Lock&) = delete;

  private:
    pthread_mutex_t& d_mutex;
};

// Has every later fork run `Forget` in the child. Until first use, a fork costs nothing.
template <void (*Forget)()>
void forgetAtFork() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] { pthread_atfork(nullptr, nullptr, Forget); });
}

}  // namespace pytracer
