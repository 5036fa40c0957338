// Exits with 0 if results and failures come in order, and large tasks never run far ahead.
#include "python/work_ahead.h"

#include <atomic>

int main() {
    for (size_t round = 0; round < 60; ++round) {
        const bool areLarge = round % 2;
        std::atomic<size_t> started = 0;
        pytracer::WorkAhead<size_t> work(std::vector<uint64_t>(200, areLarge ? 1 << 30 : 1),
                                         [&](size_t number) {
                                             ++started;
                                             return number % 7 == 3 ? throw number : number;
                                         });
        for (size_t number = 0; number < 200 - round; ++number) {  // the rest are abandoned
            try {
                if (work.next() != number || number % 7 == 3) return 1;
            } catch (...) {  // ThreadSanitizer cannot see what keeps an exception's value alive
                if (number % 7 != 3) return 2;
            }
            if (areLarge && started > number + 2) return 3;
        }
    }
}
