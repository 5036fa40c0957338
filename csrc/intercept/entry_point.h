// Turns `int trace(Real real, Arguments...)` into stand-ins for a library's function.
//
// A pointer is only ever replaced by a wrapper that calls that very pointer. So a function that
// the library lacks stays absent, and two copies of a library are never mixed up.
#pragma once

namespace pytracer {

// The library's own function. It must be called with the types that the wrapper received.
struct Real {
    void* address;

    template <typename... Arguments>
    int operator()(Arguments... arguments) const {
        return reinterpret_cast<int (*)(Arguments...)>(address)(arguments...);
    }
};

struct EntryPoint {
    const char* name;
    void* (*wrap)(void* real);  // returns `real` itself when no wrapper is left
};

// Libraries call their own public functions, and those calls are not the job's.
inline thread_local bool t_insideLibrary;

template <auto Trace>
class Wrappers;

template <typename... Arguments, int (*Trace)(Real, Arguments...)>
class Wrappers<Trace> {
  public:
    static void* wrap(void* real) {
        constexpr int (*kWrappers[kCopies])(Arguments...) = {call<0>, call<1>, call<2>, call<3>};
        for (int copy = 0; copy < kCopies; ++copy) {
            void* wrapper = reinterpret_cast<void*>(kWrappers[copy]);
            void* held = nullptr;
            if (wrapper == real) return real;
            if (__atomic_compare_exchange_n(&s_reals[copy], &held, real, false, __ATOMIC_ACQ_REL,
                                            __ATOMIC_ACQUIRE) ||
                held == real) {
                return wrapper;
            }
        }
        return real;
    }

  private:
    static constexpr int kCopies = 4;

    template <int Copy>
    static int call(Arguments... arguments) {
        return enter(Real{__atomic_load_n(&s_reals[Copy], __ATOMIC_ACQUIRE)}, arguments...);
    }

    __attribute__((noinline)) static int enter(Real real, Arguments... arguments) {
        bool& inside = t_insideLibrary;
        if (inside) return real(arguments...);
        inside = true;
        const int result = Trace(real, arguments...);
        inside = false;
        return result;
    }

    static inline void* s_reals[kCopies];
};

}  // namespace pytracer
