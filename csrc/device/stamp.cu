// Writes the device's clock, then a ticket that tells the host that the time is there.
// stamp.ptx is made from this file by tools/build-ptx, so that installing needs no toolkit.
extern "C" __global__ void pytracer_stamp(volatile unsigned long long* slot,
                                          unsigned long long ticket) {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    slot[0] = now;
    __threadfence_system();
    slot[1] = ticket;
}
