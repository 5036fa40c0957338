// Makes the same few calls of both libraries, through the binding that a macro chooses.
// It is a program and a plug-in.
#define _GNU_SOURCE
#include <dlfcn.h>

#include "libraries.h"

#if defined(ON_HANDLE)
#define BOUND(file, name) ((__typeof__(&name))dlsym(dlopen(file, RTLD_LAZY), #name))
#elif defined(BY_DEFAULT)
#define BOUND(file, name) ((__typeof__(&name))dlsym(RTLD_DEFAULT, #name))
#elif defined(IN_TABLE)
#define BOUND(file, name)                               \
    ({                                                  \
        static __typeof__(&name) volatile held = &name; \
        held;                                           \
    })
#else
#define BOUND(file, name) name
#endif
#define NCCL(name) BOUND("libnccl.so.2", name)
#define HCCL(name) BOUND("libhccl.so", name)

#ifdef IN_CONSTRUCTOR
__attribute__((constructor))
#endif
void communicate(void) {
    void* comm = NULL;
    CHECK(NCCL(ncclCommInitRank)(&comm, 1, (ncclUniqueId){"nccl"}, 0) == 0);
    CHECK(NCCL(ncclAllReduce)(NULL, NULL, 5, kNcclFloat, 0, comm, NULL) == 0);
    CHECK(NCCL(ncclBcast)(NULL, 6, kNcclFloat, 0, comm, NULL) == 0);

    char root[kRootInfoBytes] = {[kIdentifierAt] = 'h'};
    CHECK(HCCL(HcclCommInitRootInfo)(1, root, 0, &comm) == 0);
    CHECK(HCCL(HcclAllReduce)(NULL, NULL, 7, kHcclFloat, 0, comm, NULL) == 0);
    CHECK(HCCL(HcclBarrier)(comm, NULL) == 0);
}

int main(void) {
    communicate();
}
