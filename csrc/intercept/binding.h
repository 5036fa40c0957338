// Points the import slots of loaded objects at the wrappers. The same code serves LD_PRELOAD and
// import activation. It runs at start-up, when a new object is initialised, and at each dlsym on a
// handle, for objects without the usual start-up code. dlopen is left alone: a wrapper would lose
// the caller's RUNPATH.
#pragma once

#include "intercept/library.h"

// For code that can run before a sanitizer's run-time is ready.
#define PYTRACER_EARLY __attribute__((no_sanitize("address", "thread")))

namespace pytracer {

// Null unless the name is hooked.
const EntryPoint* entryPointNamed(const char* name);

void bindNewObjects();

// The function of this name in the object that holds `code`, or in a library that it is linked to.
void* definitionLinkedTo(const void* code, const char* name);

// The function of this name in the same library as `real`, or null.
void* siblingOf(Real real, const char* name);

}  // namespace pytracer
