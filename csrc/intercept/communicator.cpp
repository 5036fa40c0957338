#include "intercept/communicator.h"

#include <cstdlib>
#include <new>

#include "intercept/binding.h"
#include "intercept/lock.h"
#include "intercept/rank.h"
#include "recorder/key_table.h"
#include "recorder/recorder.h"
#include "recorder/text.h"

namespace pytracer {
namespace {

constexpr size_t kCapacity = 1 << 13;
constexpr size_t kMostProbes = 64;
constexpr size_t kOccurrences = 1 << 15;
constexpr size_t kLongestName = 128;

struct Entry {
    void* handle;
    Communicator* communicator;  // null once destroyed, and then the entry can be taken
};

pthread_mutex_t g_writing = PTHREAD_MUTEX_INITIALIZER;
Entry g_entries[kCapacity];
KeyTable<kOccurrences> g_seen;
uint32_t g_timesSeen[kOccurrences];

// A child has a trace of its own, in which none of these is described.
void forgetAll() {
    g_writing = PTHREAD_MUTEX_INITIALIZER;
    memset(g_entries, 0, sizeof g_entries);
    memset(g_timesSeen, 0, sizeof g_timesSeen);
}

Entry& probed(void* handle, size_t probe) {
    return g_entries[((mix(0, reinterpret_cast<uintptr_t>(handle)) >> 32) + probe) % kCapacity];
}

Entry* entryOf(void* handle) {
    for (size_t probe = 0; handle && probe < kMostProbes; ++probe) {
        Entry& entry = probed(handle, probe);
        void* held = __atomic_load_n(&entry.handle, __ATOMIC_ACQUIRE);
        if (held == handle) return &entry;
        if (!held) break;
    }
    return nullptr;
}

bool ask(Real sibling, const char* query, void* handle, void* answer) {
    void* address = query ? siblingOf(sibling, query) : nullptr;
    return address && Real{address}(handle, answer) == 0;
}

void writeGroupEvent(const Communicator& communicator, int32_t id, const char* description) {
    const char* layer = communicator.library->name;
    StackText<8192> json;
    json.add("{\"id\":").number(id);
    json.add(",\"key\":\"").add(layer).put(':').hex(communicator.key);
    // The analyser allows a process one place in a group.
    if (communicator.sibling) json.put('/').number(communicator.index);
    if (id == communicator.replays) json.add("/replays");
    json.add("\",\"name\":\"").hex(communicator.key >> 32 | 1u << 31);
    json.add("\",\"description\":").quoted(description, kLongestName);
    json.add(",\"layer\":").quoted(layer).add(",\"backend\":").quoted(layer);
    json.add(",\"size\":").number(communicator.size);
    if (communicator.index >= 0) json.add(",\"index\":").number(communicator.index);
    if (communicator.device >= 0) {
        json.add(",\"device\":").number(communicator.device);
        communicator.library->driver->describeCard(communicator.device, json);
    }
    if (!communicator.aligned) json.add(",\"aligned\":false");
    if (communicator.partial) json.add(",\"partial\":true");
    pytracer_event("group", json.put('}').str());
}

}  // namespace

Communicator* newCommunicator(const Library& library, uint64_t key) {
    forgetAtFork<forgetAll>();
    void* memory = malloc(sizeof(Communicator));
    return memory ? new (memory) Communicator{&library, key, pytracer_new_group()} : nullptr;
}

void describe(const Communicator& communicator, const char* librarysName) {
    claimRank(communicator.key, communicator.index, communicator.size);
    writeGroupEvent(communicator, communicator.group, librarysName);
}

void describeReplays(Communicator& communicator) {
    if (communicator.replays != kNoGroup) return;
    communicator.replays = pytracer_new_group();
    writeGroupEvent(communicator, communicator.replays, "graph replays");
}

bool identify(Communicator& communicator, Real sibling, void* handle) {
    const Library& library = *communicator.library;
    // NCCL's queries join its threads and can print warnings, so they are kept for need.
    if (communicator.size > 0 && communicator.index >= 0 && !library.nameQuery) return true;
    int32_t size = 0, index = -1;
    if (ask(sibling, library.sizeQuery, handle, &size) &&
        ask(sibling, library.indexQuery, handle, &index)) {
        communicator.size = size;
        communicator.index = index;
    }
    if (communicator.size <= 0 || communicator.index < 0) return false;
    char name[2 * kLongestName] = "";
    describe(communicator, ask(sibling, library.nameQuery, handle, name) ? name : "");
    return true;
}

void remember(void* handle, Communicator* communicator) {
    Lock lock(g_writing);
    Entry* entry = entryOf(handle);
    for (size_t probe = 0; !entry && probe < kMostProbes; ++probe) {
        if (!probed(handle, probe).communicator) entry = &probed(handle, probe);
    }
    if (!entry) return;
    __atomic_store_n(&entry->communicator, communicator, __ATOMIC_RELEASE);
    __atomic_store_n(&entry->handle, handle, __ATOMIC_RELEASE);
}

void forget(void* handle, Communicator* communicator) {
    Lock lock(g_writing);
    Entry* entry = entryOf(handle);
    // Another thread may have been given the same handle already.
    if (entry && entry->communicator == communicator) {
        __atomic_store_n(&entry->communicator, nullptr, __ATOMIC_RELEASE);
    }
}

Communicator* knownCommunicator(void* handle) {
    Entry* entry = entryOf(handle);
    return entry ? __atomic_load_n(&entry->communicator, __ATOMIC_ACQUIRE) : nullptr;
}

uint32_t occurrenceOf(uint64_t value) {
    const int32_t index = g_seen.find(mix(0, value)).index;
    return index < 0 ? 1 : __atomic_add_fetch(&g_timesSeen[index], 1, __ATOMIC_RELAXED);
}

}  // namespace pytracer
