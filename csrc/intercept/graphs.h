// Replays of captured graphs, which make no call of a collective library.
//
// Every member of a communicator must replay what it has captured. So the launches of graphs that
// hold its collectives are numbered, and marked, as the collectives of a group of their own.
#pragma once

#include "intercept/communicator.h"

namespace pytracer {

// The runtimes' functions that make and launch graphs. Null for any other name.
const EntryPoint* graphEntryPointNamed(const char* name);

// A collective of this communicator has gone into the capture that is under way.
void noteCaptured(Communicator& communicator);

}  // namespace pytracer
