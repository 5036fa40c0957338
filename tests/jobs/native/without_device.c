// Prints what the real NCCL answers where there is no GPU. It is a program and a plug-in.
// With -DON_HANDLE it fetches the functions by name. No communicator can exist, so all are null.
#include <dlfcn.h>
#include <nccl.h>
#include <stdio.h>

#ifdef ON_HANDLE
#define BOUND(name) ((__typeof__(&name))dlsym(dlopen("libnccl.so.2", RTLD_LAZY), #name))
#else
#define BOUND(name) name
#endif
#define SHOW(name, ...) printf("%s %d\n", #name, BOUND(name)(__VA_ARGS__))

void communicate(void) {
    SHOW(ncclAllReduce, NULL, NULL, 5, ncclBfloat16, ncclMax, NULL, NULL);
    puts(BOUND(ncclGetLastError)(NULL));
    SHOW(ncclBcast, NULL, 6, ncclInt64, 0, NULL, NULL);
    SHOW(ncclAlltoAll, NULL, NULL, 7, ncclUint8, NULL, NULL);

    SHOW(ncclGroupStart);
    SHOW(ncclGroupStart);
    SHOW(ncclSend, NULL, 8, ncclFloat16, 1, NULL, NULL);
    SHOW(ncclGroupEnd);
    SHOW(ncclGroupEnd);
    SHOW(ncclGroupEnd);
    SHOW(ncclGroupStart);
    SHOW(ncclGroupEnd);

    ncclResult_t state;
    SHOW(ncclCommGetAsyncError, NULL, &state);
    SHOW(ncclCommFinalize, NULL);
    SHOW(ncclCommAbort, NULL);
    SHOW(ncclCommDestroy, NULL);

    ncclUniqueId id;
    ncclComm_t comm = (ncclComm_t)1;  // a failed set-up leaves it, and reading it would crash
    SHOW(ncclGetUniqueId, &id);
    SHOW(ncclCommInitRank, &comm, 1, id, 0);
    SHOW(ncclCommInitAll, &comm, 1, NULL);
    comm = NULL;
    SHOW(ncclCommSplit, NULL, 0, 0, &comm, NULL);
    SHOW(ncclCommInitRankScalable, &comm, 1, 0, 1, &id, NULL);
    SHOW(ncclCommInitRankConfig, &comm, 1, id, 0, NULL);
    fflush(stdout);
}

int main(void) {
    communicate();
}
