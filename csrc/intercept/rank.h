// The global rank of a process that torch.distributed has not named.
#pragma once

#include <cstdint>

namespace pytracer {

// The launcher's variables name the rank if their world can hold every communicator. Otherwise
// the rank is the place in the largest communicator. `size` is 0 where none is known.
void claimRank(uint64_t communicatorKey, int32_t index, int32_t size);

// This process holds several members of one communicator, so sizes count devices, not processes.
void noteSeveralDevices();

}  // namespace pytracer
