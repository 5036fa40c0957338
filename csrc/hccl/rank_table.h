// HcclCommInitClusterInfo takes no size, so only its JSON file says who should have come.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <cstdio>

#include "recorder/text.h"

namespace pytracer::hccl {

// 0 if the file cannot be read.
inline int32_t ranksInTable(const char* path) {
    constexpr char kKey[] = "\"rank_id\"";
    KeepErrno keep;
    struct stat status;
    const bool isPlain = path && stat(path, &status) == 0 && S_ISREG(status.st_mode);
    FILE* file = isPlain ? fopen(path, "re") : nullptr;  // reading a pipe would empty it
    if (!file) return 0;
    int32_t count = 0;
    for (int matched = 0, character; (character = getc(file)) != EOF;) {
        matched = character == kKey[matched] ? matched + 1 : character == kKey[0];
        count += kKey[matched] == '\0';
        if (kKey[matched] == '\0') matched = 0;
    }
    fclose(file);
    return count;
}

}  // namespace pytracer::hccl
