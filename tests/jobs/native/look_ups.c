// Prints what dlopen and dlsym answer, which tracing must not change. It is a plug-in, linked to
// libneighbour.so, and libhidden.so is only on its RUNPATH.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>

int own_function(void) {
    return 1;
}

static void show(const char* scope, void* handle, const char* name) {
    dlerror();
    errno = 42;
    void* found = dlsym(handle, name);
    const int after = errno;
    const char* error = dlerror();
    Dl_info where = {.dli_fname = "nowhere"};
    if (found) dladdr(found, &where);
    printf("%s %s: %s, errno %d, %s\n", scope, name, where.dli_fname, after,
           error ? error : "fine");
}

void look_up(void) {
    const char* names[] = {"own_function", "neighbour",     "puts",
                           "nothing",      "ncclAllReduce", "HcclSend"};
    void* nccl = dlopen("libnccl.so.2", RTLD_NOW);
    void* hccl = dlopen("libhccl.so", RTLD_NOW);
    void* hidden = dlopen("libhidden.so", RTLD_NOW);
    printf("opened: %d %d %d\n", !!nccl, !!hccl, !!hidden);
    for (size_t i = 0; i < sizeof names / sizeof *names; ++i) {
        show("default", RTLD_DEFAULT, names[i]);
        show("next", RTLD_NEXT, names[i]);
        show("program", dlopen(NULL, RTLD_NOW), names[i]);
        show("hidden", hidden, names[i]);
    }
    show("nccl", nccl, "ncclGetUniqueId");
    show("nccl", nccl, "ncclAlltoAll");
    show("nccl", nccl, "HcclAllReduce");
    show("hccl", hccl, "HcclAllGatherV");
    show("hccl", hccl, "HcclCommInitRootInfoConfig");
    fflush(stdout);
}
