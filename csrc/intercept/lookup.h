// dlsym, for callers that fetch a library's functions by name. Only look-ups of hooked names
// change. Every other one is passed on by a jump, since glibc takes the scope of RTLD_NEXT and
// RTLD_DEFAULT from the return address.
#pragma once

namespace pytracer {

// Must come before dlsymReplacing, and outside forEachObject.
void prepareLookups();

// What to put in an import slot of dlsym that holds `current`, or null to leave it.
void* dlsymReplacing(void* current, bool lazy);

}  // namespace pytracer
