// Gives each distinct Python stack a small id, and describes it in the journal once.
#pragma once

#include <cstdint>

#include "recorder/record.h"

namespace pytracer {

// 0 when unknown. Autograd's own threads are attributed to the running backward() call: always
// if `inBackward`, and when they have no frames if `fromHook`.
int32_t currentSite(bool inBackward, bool fromHook);

void resetSites();

void recordLandmark(Landmark landmark, int32_t site);

}  // namespace pytracer
