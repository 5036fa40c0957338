// Just enough of two Ascend libraries for the demo. It is no part of tracing.
#include <unistd.h>

extern "C" {

#ifdef ACL
static int g_device = -1;

int aclrtSetDevice(int device) {
    g_device = device;
    return 0;
}

int aclrtGetDevice(int* device) {
    *device = g_device;
    return 0;
}
#endif

#ifdef HCCL
// Set-up ends only when every card has answered, and a sick one never does.
int HcclCommInitRootInfo(unsigned, const void*, unsigned, void**) {
    for (;;) pause();
}
#endif
}
