// What the environment asked for, read when the library loads: a job may clear it later.
#pragma once

#include <climits>

#include "recorder/text.h"

namespace pytracer {

struct Settings {
    bool disabled;
    char directory[PATH_MAX];  // absolute
    char run[128];
    char spoolName[128];
    char python[PATH_MAX];  // an interpreter that has pytracer, or empty
};

// Where rings live, in order of preference. pytracer/collector/spool.py has the same list.
constexpr const char* kSpoolBases[] = {"/dev/shm", "/tmp"};

const Settings& settings();
void loadSettings();

// Unlike getenv, which some shells replace. Null when unset or empty.
const char* environmentValue(const char* name);

// The directory that holds this library, or nothing.
void addLibraryDirectory(Text& text);

}  // namespace pytracer
