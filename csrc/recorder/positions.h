// Numbers calls: collectives per group, sends and receives per group, peer, direction and tag.
#pragma once

#include "recorder/recorder.h"

namespace pytracer {

// The counter that this call advances, or null if it has none.
uint32_t* positionCounter(Op op, int32_t group, int32_t peer, int32_t tag);

void resetPositions();

}  // namespace pytracer
