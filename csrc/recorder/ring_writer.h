// Many threads append; none waits. When the collector falls a lap behind, old records are
// overwritten, because the newest matter most in a hang.
#pragma once

#include "recorder/record.h"

namespace pytracer {

class RingWriter {
  public:
    // `memory` is zeroed, and holds the header and `capacity` slots.
    void format(void* memory, uint32_t capacity) {
        d_header = static_cast<RingHeader*>(memory);
        d_slots = reinterpret_cast<Slot*>(static_cast<char*>(memory) + kRingHeaderBytes);
        d_mask = capacity - 1;
        d_header->version = kRingVersion;
        d_header->capacity = capacity;
        d_header->nextTicket = d_header->savedTicket = 1;
        __atomic_store_n(&d_header->magic, kRingMagic, __ATOMIC_RELEASE);
    }

    // The first of `count` consecutive tickets.
    uint64_t reserve(uint32_t count) {
        return __atomic_fetch_add(&d_header->nextTicket, count, __ATOMIC_RELAXED);
    }

    [[gnu::always_inline]] void write(uint64_t ticket, const Payload& payload) {
        Slot& slot = d_slots[ticket & d_mask];
#pragma GCC unroll 8
        for (size_t i = 0; i < kPayloadWords; ++i) {
            __atomic_store_n(&slot.payload.words[i], payload.words[i], __ATOMIC_RELAXED);
        }
        __atomic_store_n(&slot.seal, sealOf(ticket, payload), __ATOMIC_RELEASE);
        __builtin_prefetch(&d_slots[(ticket + 4) & d_mask], 1);
    }

    RingHeader& header() const { return *d_header; }

  private:
    RingHeader* d_header;
    Slot* d_slots;
    uint64_t d_mask;
};

}  // namespace pytracer
