// Reads the calling thread's own Python frames without the GIL and without Python's headers.
// That is safe: only this thread changes them, each keeps its code object alive, and the parts of
// a code object that are read never change.
#pragma once

#include <cstdint>
#include <cstring>

#include "recorder/text.h"

namespace pytracer {

// Byte offsets for one Python version; -1 where it has no such field.
// pytracer/capture/frame_layout.py has the values.
struct PythonLayout {
    void* (*threadState)();
    int (*lineAt)(const void* code, int byteOffset);
    int32_t threadCFrame;
    int32_t currentFrame;
    int32_t framePrevious;
    int32_t frameCode;
    int32_t frameInstruction;  // a pointer into codeBytecode, or without that an int index
    int32_t frameOwner;
    int32_t codeFile;
    int32_t codeName;
    int32_t codeFirstLine;
    int32_t codeBytecode;
    int32_t asciiData;
    int32_t compactData;
};

struct PythonFrame {
    const char* code;
    int32_t byteOffset;
};

class PythonFrames {
  public:
    explicit PythonFrames(const PythonLayout& layout) : d_layout(layout) {}

    // Innermost first. Returns how many were visited.
    template <typename Visit>
    int walk(int most, int skipped, Visit visit) const {
        const char* holder = static_cast<const char*>(d_layout.threadState());
        if (holder && d_layout.threadCFrame >= 0) holder = pointer(holder, d_layout.threadCFrame);
        const char* frame = holder ? pointer(holder, d_layout.currentFrame) : nullptr;
        int count = 0;
        for (; frame && count < most; frame = pointer(frame, d_layout.framePrevious)) {
            if (d_layout.frameOwner >= 0 && frame[d_layout.frameOwner] >= kFirstShimOwner) continue;
            if (skipped-- > 0) continue;
            const char* code = untagged(pointer(frame, d_layout.frameCode));
            visit(count++, PythonFrame{code, byteOffset(frame, code)});
        }
        return count;
    }

    // A freed code object's address can be reused, so its file and first line count too.
    uint64_t identity(const PythonFrame& frame) const {
        const uint64_t file = field<uint64_t>(frame.code, d_layout.codeFile);
        const uint64_t line = field<uint32_t>(frame.code, d_layout.codeFirstLine);
        const uint64_t place = line << 32 | static_cast<uint32_t>(frame.byteOffset);
        return reinterpret_cast<uint64_t>(frame.code) * 0xc2b2ae3d27d4eb4f +
               file * 0x165667b19e3779f9 + place;
    }

    // As JSON: "file",line,"function"
    void describe(const PythonFrame& frame, Text& json) const {
        addString(pointer(frame.code, d_layout.codeFile), json);
        json.put(',').number(d_layout.lineAt(frame.code, frame.byteOffset)).put(',');
        addString(pointer(frame.code, d_layout.codeName), json);
    }

    static constexpr int64_t kLongestName = 400;

  private:
    static constexpr char kFirstShimOwner = 3;  // frames that the interpreter adds at C calls
    static constexpr int32_t kStringLength = 16;
    static constexpr int32_t kStringState = 32;

    template <typename T>
    static T field(const char* object, int64_t offset) {
        T value;
        memcpy(&value, object + offset, sizeof value);
        return value;
    }

    static const char* pointer(const char* object, int32_t offset) {
        return field<const char*>(object, offset);
    }

    static const char* untagged(const char* reference) {
        return reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(reference) &
                                             ~uintptr_t{3});
    }

    int32_t byteOffset(const char* frame, const char* code) const {
        if (d_layout.codeBytecode < 0) return 2 * field<int32_t>(frame, d_layout.frameInstruction);
        return pointer(frame, d_layout.frameInstruction) - (code + d_layout.codeBytecode);
    }

    static void addCodePoint(uint32_t point, Text& json) {
        if (point < 0x80) {
            json.escaped(static_cast<char>(point));
        } else if (point < 0x10000) {
            json.add(point < 0x100 ? "\\u00" : point < 0x1000 ? "\\u0" : "\\u").hex(point);
        } else {
            addCodePoint(0xd800 + ((point - 0x10000) >> 10), json);
            addCodePoint(0xdc00 + (point & 0x3ff), json);
        }
    }

    void addString(const char* string, Text& json) const {
        const auto state = field<uint8_t>(string, kStringState);
        const int width = state >> 2 & 7;
        const bool compact = state & 0x20;
        const char* data = string + (state & 0x40 ? d_layout.asciiData : d_layout.compactData);
        const int64_t length = compact ? field<int64_t>(string, kStringLength) : 0;
        json.put('"');
        for (int64_t i = length > kLongestName ? length - kLongestName : 0; i < length; ++i) {
            addCodePoint(width == 1   ? field<uint8_t>(data, i)
                         : width == 2 ? field<uint16_t>(data, 2 * i)
                                      : field<uint32_t>(data, 4 * i),
                         json);
        }
        json.put('"');
    }

    const PythonLayout& d_layout;
};

}  // namespace pytracer
