// Prints the CPU nanoseconds of one all-reduce, for each batch of calls: call_cost nccl|hccl
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "libraries.h"

enum { kBatches = 100, kCalls = 2000 };

static double cpuNs(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int count, char** arguments) {
    const int onNccl = count > 1 && strcmp(arguments[1], "nccl") == 0;
    const char root[kRootInfoBytes] = {[kIdentifierAt] = 'c'};
    void *comm, *stream = stand_in_stream();
    CHECK((onNccl ? ncclCommInitRank(&comm, 1, (ncclUniqueId){"c"}, 0)
                  : HcclCommInitRootInfo(1, root, 0, &comm)) == 0);
    for (int batch = 0; batch < kBatches; ++batch) {
        usleep(20000);  // for the collector, which would otherwise be lapped
        const double began = cpuNs();
        for (int call = 0; call < kCalls; ++call) {
            CHECK((onNccl ? ncclAllReduce(NULL, NULL, 8, kNcclFloat, 0, comm, stream)
                          : HcclAllReduce(NULL, NULL, 8, kHcclFloat, 0, comm, stream)) == 0);
        }
        printf("%.1f\n", (cpuNs() - began) / kCalls);
    }
}
