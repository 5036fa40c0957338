#include "recorder/sites.h"

#include <cstdlib>

#include "recorder/key_table.h"
#include "recorder/python_frames.h"
#include "recorder/recorder.h"
#include "recorder/session.h"

namespace pytracer {
namespace {

constexpr int kDeepestStack = 256;
constexpr size_t kJsonBytesPerFrame = 2 * 12 * PythonFrames::kLongestName + 64;

struct alignas(64) {
    bool isReadable;
    int hookFrames;  // what the Python hook adds to the stack of a torch call
    PythonLayout layout;
} g_python;

KeyTable<1 << 14> g_sites;
KeyTable<1 << 14> g_frames;

int32_t g_backwardDepth;
int32_t g_backwardSite;
thread_local int32_t t_backwardDepth;

// Out of line, so that a known site pays for none of its stack space.
[[gnu::noinline, gnu::cold]] void describeSite(int32_t site, int32_t within,
                                               const PythonFrames& python, int depth, int skipped) {
    KeepErrno keep;
    const size_t capacity = 128 + depth * kJsonBytesPerFrame;
    char* buffer = static_cast<char*>(malloc(capacity));
    if (!buffer) return;
    Text json(buffer, capacity);
    json.add("{\"id\":").number(site).add(",\"within\":").number(within).add(",\"new_frames\":[");
    int32_t ids[kDeepestStack];
    const char* separator = "";
    depth = python.walk(depth, skipped, [&](int i, const PythonFrame& frame) {
        const auto entry = g_frames.find(mix(0, python.identity(frame)));
        ids[i] = entry.index + 1;
        if (!entry.isNew) return;
        json.add(separator).put('[').number(ids[i]).put(',');
        python.describe(frame, json);
        json.put(']');
        separator = ",";
    });
    json.add("],\"frames\":[");
    for (int i = depth - 1; i >= 0; --i) json.number(ids[i]).add(i ? "," : "");
    pytracer_event("site", json.add("]}").str());
    free(buffer);
}

}  // namespace

int32_t currentSite(bool inBackward, bool fromHook) {
    if (!__atomic_load_n(&g_python.isReadable, __ATOMIC_ACQUIRE)) return 0;
    const PythonFrames python(g_python.layout);
    const int skipped = fromHook ? g_python.hookFrames : 0;
    uint64_t hash = 0;
    const int depth = python.walk(kDeepestStack, skipped, [&](int, const PythonFrame& frame) {
        hash = (hash << 23 | hash >> 41) * 0x9e3779b97f4a7c15 + python.identity(frame);
    });

    int32_t within = 0;
    if ((inBackward || (fromHook && depth == 0)) && t_backwardDepth == 0 &&
        __atomic_load_n(&g_backwardDepth, __ATOMIC_RELAXED) > 0) {
        within = __atomic_load_n(&g_backwardSite, __ATOMIC_RELAXED);
    }
    if (depth == 0) return within;

    const auto entry = g_sites.find(mix(hash, within));
    if (entry.isNew) describeSite(entry.index + 1, within, python, depth, skipped);
    return entry.index + 1;
}

void resetSites() {
    g_sites.clear();
    g_frames.clear();
    g_backwardDepth = t_backwardDepth;
}

}  // namespace pytracer

using namespace pytracer;

// Describes the calling thread's innermost frames under a layout, so that Python can check it.
PYTRACER_API void pytracer_probe_layout(const PythonLayout* layout, char* buffer, size_t capacity) {
    const PythonFrames python(*layout);
    Text json(buffer, capacity);
    json.put('[');
    python.walk(2, 0, [&](int i, const PythonFrame& frame) {
        python.describe(frame, json.add(i ? "," : ""));
    });
    json.put(']');
}

// Null stops all reading of frames, as an interpreter that is shutting down needs.
PYTRACER_API void pytracer_set_layout(const PythonLayout* layout) {
    if (layout) g_python.layout = *layout;
    __atomic_store_n(&g_python.isReadable, layout != nullptr, __ATOMIC_RELEASE);
}

PYTRACER_API void pytracer_set_hook_frames(int count) {
    g_python.hookFrames = count;
}

PYTRACER_API int32_t pytracer_site() {
    return session() ? currentSite(false, false) : 0;
}

PYTRACER_API void pytracer_enter_backward() {
    const bool outermost = __atomic_fetch_add(&g_backwardDepth, 1, __ATOMIC_RELAXED) == 0;
    ++t_backwardDepth;
    if (!outermost) return;
    const int32_t site = currentSession() ? currentSite(false, false) : 0;
    __atomic_store_n(&g_backwardSite, site, __ATOMIC_RELAXED);
    recordLandmark(Landmark::Backward, site);
}

PYTRACER_API void pytracer_leave_backward() {
    --t_backwardDepth;
    __atomic_fetch_sub(&g_backwardDepth, 1, __ATOMIC_RELAXED);
}
