#include "intercept/fork_delay.h"

#include <pthread.h>
#include <unistd.h>

#include "recorder/text.h"

namespace pytracer {
namespace {

constexpr useconds_t kPauseUs = 200;
constexpr int kMostPauses = 4000;

int g_delays;  // threads that hold one
int g_forks;   // threads that are forking
thread_local int t_depth;

int add(int& counter, int amount) {
    return __atomic_add_fetch(&counter, amount, __ATOMIC_SEQ_CST);
}

bool isZero(const int& counter) {
    return __atomic_load_n(&counter, __ATOMIC_SEQ_CST) == 0;
}

// The forking thread itself may look up symbols in other fork handlers.
void beforeFork() {
    KeepErrno keep;
    add(g_forks, 1);
    if (t_depth++ > 0) return;
    for (int pauses = 0; pauses < kMostPauses && !isZero(g_delays); ++pauses) usleep(kPauseUs);
}

void afterForkInParent() {
    --t_depth;
    add(g_forks, -1);
}

void afterForkInChild() {
    g_delays = --t_depth > 0;
    g_forks = 0;
}

__attribute__((constructor)) void watchForks() {
    pthread_atfork(beforeFork, afterForkInParent, afterForkInChild);
}

}  // namespace

ForkDelay::ForkDelay() {
    if (t_depth++ > 0) return;
    add(g_delays, 1);
    for (int pauses = 0; pauses < kMostPauses && !isZero(g_forks); ++pauses) {
        add(g_delays, -1);
        usleep(kPauseUs);
        add(g_delays, 1);
    }
}

ForkDelay::~ForkDelay() {
    if (--t_depth == 0) add(g_delays, -1);
}

}  // namespace pytracer
