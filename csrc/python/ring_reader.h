// Reads a ring while its owner writes to it, or after its owner has died.
#pragma once

#include "recorder/record.h"

namespace pytracer {

class RingReader {
  public:
    explicit RingReader(void* memory)
        : d_header(*static_cast<RingHeader*>(memory)),
          d_slots(reinterpret_cast<const Slot*>(static_cast<char*>(memory) + kRingHeaderBytes)),
          d_capacity(d_header.capacity),
          d_next(d_header.savedTicket) {}

    // Calls `consume(ticket, payload)` for each new record, in order. An unfinished record ends
    // the pass, unless its writer is gone or has left it far behind.
    template <typename Consume>
    void drain(bool writerIsGone, Consume consume) {
        const uint64_t end = written();
        for (; d_next < end; ++d_next) {
            Payload payload;
            if (read(d_next, payload)) {
                consume(d_next, payload);
                continue;
            }
            const uint64_t newest = written();
            if (newest - d_next > d_capacity) {
                d_lost += newest - d_capacity - d_next;
                d_next = newest - d_capacity - 1;
            } else if (newest - d_next > d_capacity / 2) {
                ++d_lost;
            } else if (!writerIsGone) {
                return;
            }
        }
    }

    uint64_t next() const { return d_next; }

    // Records destroyed by overruns since the last call.
    uint64_t takeLost() {
        const uint64_t lost = d_lost;
        d_lost = 0;
        return lost;
    }

    RingHeader& header() const { return d_header; }

  private:
    uint64_t written() const { return __atomic_load_n(&d_header.nextTicket, __ATOMIC_RELAXED); }

    bool read(uint64_t ticket, Payload& payload) const {
        const Slot& slot = d_slots[ticket & (d_capacity - 1)];
        const uint64_t seal = __atomic_load_n(&slot.seal, __ATOMIC_ACQUIRE);
        for (size_t i = 0; i < kPayloadWords; ++i) {
            payload.words[i] = __atomic_load_n(&slot.payload.words[i], __ATOMIC_RELAXED);
        }
        return seal == sealOf(ticket, payload);
    }

    RingHeader& d_header;
    const Slot* d_slots;
    uint64_t d_capacity;
    uint64_t d_next;
    uint64_t d_lost = 0;
};

}  // namespace pytracer
