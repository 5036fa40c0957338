// Lets the shims hear of torch-level calls whose library calls come later, from another thread.
#pragma once

#include "recorder/recorder.h"

namespace pytracer {

using TorchCallListener = void (*)(uint64_t id, const Call& call);
inline TorchCallListener g_torchCallListener;

}  // namespace pytracer
