// Sums up the old calls of a long trace file in the pass that reads its events, so that only its
// ends need be read again. The sums are those of pytracer/trace/past.py.
#pragma once

#include "python/arrow_stream.h"

namespace pytracer {

// As JSON: a `past` event, the index of all blocks, and that of the blocks which a verdict needs.
struct SketchTexts {
    std::string past, blocks, recent;
};

class Sketch {
  public:
    explicit Sketch(uint64_t fileBytes);

    // `start` is where the batch's message begins.
    void add(FileWindow& file, const Batch& batch, uint64_t start);
    // Nothing for a short file, and for one with messages or splits, whose sums need more.
    std::optional<SketchTexts> finish() const;

  private:
    struct Entry {
        int64_t id, seq, issuedNs, endedNs;
        uint64_t digest;
        int32_t group;
        uint16_t flags;
        bool holdsPosition, isNotable;
    };
    struct Place {
        uint64_t start, end;
    };

    void put(const Entry& entry, uint64_t start, uint64_t end);

    bool d_isPossible;
    std::vector<Entry> d_entries;  // by id
    std::vector<Place> d_places;   // for each block of entries
};

}  // namespace pytracer
