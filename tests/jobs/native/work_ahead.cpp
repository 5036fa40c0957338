// Exits with 0 if results and failures come in order, and large tasks never run far ahead.
#include "python/work_ahead.h"

#include <atomic>

int main() {
    for (size_t round = 0; round < 60; ++round) {
        const bool areLarge = round % 3 == 1, turnOutLarge = round % 3 == 2;
        std::atomic<size_t> started = 0;
        const auto task = [&](size_t number, uint64_t& bytes) {
            ++started;
            if (turnOutLarge) bytes = 1 << 30;
            return number % 7 == 3 ? throw number : number;
        };
        pytracer::WorkAhead<size_t> work(std::vector<uint64_t>(200, areLarge ? 1 << 30 : 1),
                                         {100, 1 << 20}, task);
        for (size_t number = 0; number < 200 - round; ++number) {  // the rest are abandoned
            try {
                if (work.next() != number || number % 7 == 3) return 1;
            } catch (...) {  // ThreadSanitizer cannot see what keeps an exception's value alive
                if (number % 7 != 3) return 2;
            }
            if (areLarge && started > number + 2) return 3;
            if (turnOutLarge && started > number + 20) return 4;  // two for each thread
        }
    }
}
