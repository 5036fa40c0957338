// A plain NCCL or HCCL program with no launcher: size_mismatch nccl|hccl [RANK AT FAULT]
#include <string.h>

#include "libraries.h"

int main(int count, char** arguments) {
    const int rank = atoi(getenv("STAND_IN_RANK")), size = atoi(getenv("STAND_IN_RANKS"));
    const int onNccl = strcmp(arguments[1], "nccl") == 0;
    const int atFault = count > 2 && atoi(arguments[2]) == rank;
    const char root[kRootInfoBytes] = {[kIdentifierAt] = 'c'};
    void *comm, *stream = stand_in_stream();
    CHECK((onNccl ? ncclCommInitRank(&comm, size, (ncclUniqueId){"c"}, rank)
                  : HcclCommInitRootInfo(size, root, rank, &comm)) == 0);
    for (int step = 1; step <= 5; ++step) {
        float values[8] = {1};
        const size_t length = atFault && step == 4 ? 8 : 4;
        CHECK((onNccl ? ncclAllReduce(values, values, length, kNcclFloat, 0, comm, stream)
                      : HcclAllReduce(values, values, length, kHcclFloat, 0, comm, stream)) == 0);
        stand_in_synchronize(stream);
        CHECK(values[0] == size);
    }
    return onNccl ? ncclCommDestroy(comm) : HcclCommDestroy(comm);
}
