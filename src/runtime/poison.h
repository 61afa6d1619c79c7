// Tells AddressSanitizer which parts of a block may be touched. In other builds this does nothing.
#pragma once

#include <cstdint>

#if defined(__SANITIZE_ADDRESS__)
#define BOXWRIGHT_POISONS
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define BOXWRIGHT_POISONS
#endif
#endif

#ifdef BOXWRIGHT_POISONS
#include <sanitizer/asan_interface.h>
#endif

namespace boxwright {

#ifdef BOXWRIGHT_POISONS
constexpr bool kPoisons = true;
inline void poison(const void* start, int64_t bytes) { __asan_poison_memory_region(start, bytes); }
inline void unpoison(const void* start, int64_t bytes) { __asan_unpoison_memory_region(start, bytes); }
#else
constexpr bool kPoisons = false;
inline void poison(const void* /*start*/, int64_t /*bytes*/) {}
inline void unpoison(const void* /*start*/, int64_t /*bytes*/) {}
#endif

}  // namespace boxwright
