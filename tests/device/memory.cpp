// Each allocation is one of the heap's, so AddressSanitizer guards its ends and its life.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <unordered_map>

#include "device.h"

test_device::Controls test_device_controls;

namespace test_device {
namespace {

constexpr size_t kAlignment = 256;

std::unordered_map<void*, size_t>& sizes() {
  static auto& all = *new std::unordered_map<void*, size_t>;  // PyTorch frees memory as the process ends.
  return all;
}

}  // namespace

void stop(const char* reason) {
  std::fprintf(stderr, "test device: %s\n", reason);
  std::abort();
}

void* either(const void* address) {
  return __builtin_bit_cast(void*, reinterpret_cast<uintptr_t>(address) & ~kDeviceBit);
}

void* on_host(size_t address) {
  if (address != 0 && (address & kDeviceBit) == 0) stop("the device was given an address of the host's");
  return either(__builtin_bit_cast(void*, address));
}

void* allocate(size_t bytes) {
  const std::lock_guard lock(mutex);
  Controls& controls = test_device_controls;
  void* memory = nullptr;
  if (static_cast<int64_t>(bytes) > controls.most_bytes - controls.bytes) return nullptr;
  if (posix_memalign(&memory, kAlignment, bytes) != 0) return nullptr;
  std::memset(memory, 0xFF, bytes);
  sizes()[memory] = bytes;
  controls.bytes += static_cast<int64_t>(bytes);
  controls.peak_bytes = std::max(controls.peak_bytes, controls.bytes);
  return __builtin_bit_cast(void*, reinterpret_cast<uintptr_t>(memory) | kDeviceBit);
}

void release(void* address) {
  const std::lock_guard lock(mutex);
  void* memory = on_host(reinterpret_cast<uintptr_t>(address));
  if (!memory) return;
  test_device_controls.bytes -= static_cast<int64_t>(sizes().at(memory));
  sizes().erase(memory);
  std::free(memory);
}

}  // namespace test_device
