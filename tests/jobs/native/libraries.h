// What the C programs use of NCCL, HCCL and the stand-in device.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char text[128];
} ncclUniqueId;

enum { kNcclFloat = 7, kHcclFloat = 4, kRootInfoBytes = 4108, kIdentifierAt = 72 };

int ncclCommInitRank(void** comm, int size, ncclUniqueId id, int rank);
int ncclAllReduce(const void* in, void* out, size_t count, int type, int op, void* comm, void*);
int ncclBcast(void* buffer, size_t count, int type, int root, void* comm, void* stream);
int ncclGroupStart(void);
int ncclGroupEnd(void);
int ncclCommDestroy(void* comm);
int ncclCommAbort(void* comm);

int HcclCommInitRootInfo(uint32_t size, const char* root, uint32_t rank, void** comm);
int HcclAllReduce(void* in, void* out, uint64_t count, int type, int op, void* comm, void* stream);
int HcclBarrier(void* comm, void* stream);
int HcclCommDestroy(void* comm);
int aclrtSetDevice(int32_t device);

void* stand_in_stream(void);
void stand_in_synchronize(void* stream);

#define CHECK(condition)                                                        \
    do {                                                                        \
        if (condition) break;                                                   \
        fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
        exit(70);                                                               \
    } while (0)
