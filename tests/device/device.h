// The state behind the three APIs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "device_code.h"

namespace test_device {

/// A device address is a host address with this bit set, so the host faults if it touches one.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 54;
constexpr int kSharedBytes = 48 << 10;

/// Tests read and set these.
struct Controls {
  int64_t launches = 0;  // Of kernels and fills.
  int64_t synchronisations = 0;
  int64_t compilations = 0;
  int64_t stream = 0;  // That of the last launch.
  int64_t bytes = 0;   // In use.
  int64_t peak_bytes = 0;
  int64_t most_bytes = int64_t{8} << 30;
  int64_t calls_until_failure = -1;  // Of the driver's. The one that finds 0 fails.
};

/// For everything but compiling.
inline std::recursive_mutex mutex;

[[noreturn]] void stop(const char* reason);

/// Null if there is no room. It is filled with NaNs.
void* allocate(size_t bytes);
void release(void* address);
/// As `on_host`, but the host's own addresses pass too.
void* either(const void* address);

using Kernel = void (*)(void** parameters);
void run_grid(Kernel kernel, void** parameters, unsigned blocks, unsigned threads, unsigned shared_bytes);

}  // namespace test_device

extern "C" test_device::Controls test_device_controls;
