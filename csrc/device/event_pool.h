// Events that can be recorded again. The job's threads take them and the poller gives them back,
// and neither ever waits for the other.
#pragma once

#include <cstdlib>

#include "device/driver.h"

namespace pytracer {

class EventPool {
  public:
    static void* eventOf(StreamMark mark) { return entryOf(mark)->event; }

    // `create(&event)` runs when there is no spare one, and says whether it worked.
    template <typename Create>
    bool take(StreamMark& mark, Create create) {
        Entry* entry = takeSpare();
        if (!entry) {
            entry = static_cast<Entry*>(malloc(sizeof(Entry)));
            if (!entry || !create(&entry->event)) return free(entry), false;
        }
        mark = reinterpret_cast<StreamMark>(entry);
        return true;
    }

    void giveBack(StreamMark mark) {
        Entry* entry = entryOf(mark);
        entry->next = __atomic_load_n(&d_returned, __ATOMIC_RELAXED);
        while (!__atomic_compare_exchange_n(&d_returned, &entry->next, entry, true,
                                            __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
            continue;
        }
    }

    static void destroy(StreamMark mark, int (*destroyEvent)(void*)) {
        destroyEvent(eventOf(mark));
        free(entryOf(mark));
    }

    void destroySpare(int (*destroyEvent)(void*)) {
        while (Entry* entry = takeSpare())
            destroy(reinterpret_cast<StreamMark>(entry), destroyEvent);
    }

  private:
    struct Entry {
        void* event;
        Entry* next;
    };

    static Entry* entryOf(StreamMark mark) { return reinterpret_cast<Entry*>(mark); }

    Entry* takeSpare() {
        if (__atomic_exchange_n(&d_taking, true, __ATOMIC_ACQUIRE)) return nullptr;
        if (!d_spare) d_spare = __atomic_exchange_n(&d_returned, nullptr, __ATOMIC_ACQUIRE);
        Entry* entry = d_spare;
        if (entry) d_spare = entry->next;
        __atomic_store_n(&d_taking, false, __ATOMIC_RELEASE);
        return entry;
    }

    Entry* d_returned = nullptr;
    Entry* d_spare = nullptr;  // for the thread that set d_taking
    bool d_taking = false;
};

}  // namespace pytracer
