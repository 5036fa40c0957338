// The unfinished spans that one thread has put on one stream. They end in order.
#pragma once

#include "device/span.h"

namespace pytracer {

class Lane {
  public:
    explicit Lane(Span* first) : d_oldest(first), d_newest(first) { first->next = nullptr; }

    // False if the span belongs elsewhere.
    bool append(Span* span);

    // Asks the driver how far the stream has come, and records that. Frees the finished spans.
    void read();

    // Fails the unfinished calls of communicators whose abort had begun by then.
    void failAborted(int64_t readNs);

    uint32_t size() const { return d_size; }
    const DeviceContext& context() const { return *d_oldest->context; }

    Lane* next = nullptr;

  private:
    bool readEach();
    bool bisect();
    void dropOldest();

    Span* d_oldest;
    Span* d_newest;
    uint32_t d_size = 1;
};

}  // namespace pytracer
