// Threads that each make, use and end communicators of both libraries, while the main thread
// forks children that do the same.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libraries.h"

enum { kThreads = 8, kRounds = 10, kCalls = 50, kForks = 5 };

// A sanitizer's own locks hang a child that is forked while another thread holds one.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { kForksAmongWriters = 0 };
#else
enum { kForksAmongWriters = 1 };
#endif

static void useNccl(const char* name, void* stream, int aborts) {
    ncclUniqueId id = {""};
    void* comm = NULL;
    snprintf(id.text, sizeof id.text, "nccl-%s", name);
    CHECK(ncclCommInitRank(&comm, 1, id, 0) == 0);
    __typeof__(&ncclBcast) bcast = dlsym(dlopen("libnccl.so.2", RTLD_LAZY), "ncclBcast");
    for (int call = 0; call < kCalls; ++call) {
        if (call % 25 == 0) CHECK(ncclGroupStart() == 0);
        CHECK(bcast(NULL, 4, kNcclFloat, 0, comm, stream) == 0);
        if (call % 25 == 19) CHECK(ncclGroupEnd() == 0);
    }
    CHECK((aborts ? ncclCommAbort(comm) : ncclCommDestroy(comm)) == 0);
}

static void useHccl(const char* name, void* stream) {
    char root[kRootInfoBytes] = "";
    void* comm = NULL;
    snprintf(root + kIdentifierAt, 128, "hccl-%s", name);
    CHECK(aclrtSetDevice(0) == 0 && HcclCommInitRootInfo(1, root, 0, &comm) == 0);
    for (int call = 0; call < kCalls; ++call) CHECK(HcclBarrier(comm, stream) == 0);
    CHECK(HcclCommDestroy(comm) == 0);
}

static void* work(void* number) {
    void* stream = stand_in_stream();
    for (int round = 0; round < kRounds; ++round) {
        char name[64];
        snprintf(name, sizeof name, "%d-%p-%d", getpid(), number, round);
        useNccl(name, stream, round % 2);
        useHccl(name, stream);
    }
    stand_in_synchronize(stream);
    return NULL;
}

static void joinAll(pthread_t* threads) {
    for (int i = 0; i < kThreads; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
}

// ThreadSanitizer refuses a child's thread that gets the stack of one of the parent's.
static void useNewStacks(void) {
    pthread_attr_t larger;
    CHECK(pthread_attr_init(&larger) == 0 && pthread_attr_setstacksize(&larger, 64 << 20) == 0);
    CHECK(pthread_setattr_default_np(&larger) == 0);
}

int main(void) {
    pthread_t threads[kThreads];
    for (intptr_t i = 0; i < kThreads; ++i) {
        CHECK(pthread_create(&threads[i], NULL, work, (void*)i) == 0);
    }
    if (!kForksAmongWriters) {
        joinAll(threads);
        sleep(1);
    }
    for (int forks = 0; forks < kForks; ++forks) {
        usleep(20000);
        if (fork() == 0) {
            alarm(120);
            useNewStacks();
            work(NULL);
            exit(0);
        }
    }
    for (int status = 0; wait(&status) > 0;) CHECK(status == 0);
    if (kForksAmongWriters) joinAll(threads);
}
