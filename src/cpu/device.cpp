#include "cpu/device.h"

#include <algorithm>
#include <utility>

#include "ir/error.h"
#include "runtime/poison.h"

namespace boxwright::cpu {

CpuDevice::CpuDevice(int threads, std::function<void()> interrupt_check, std::shared_ptr<ResourcePool> pool)
    : Device({}, kPoisons ? kCacheLine : 0),
      threads_(threads),
      interrupt_check_(std::move(interrupt_check)),
      pool_(std::move(pool)) {}

Block::Use CpuDevice::use_for(AllocationOptions options) {
  if (!options.is_result && !options.is_of_region) return Block::Use::dense;
  return options.zeroed ? Block::Use::sparse : Block::Use::result;
}

Tensor CpuDevice::allocate(DType dtype, const Ints& shape, AllocationOptions options) {
  return Tensor::allocate(dtype, shape, use_for(options));
}

void CpuDevice::copy(const Tensor& from, const Tensor& to) {
  ensure(from.device == id, "a program for the CPU was given a tensor on ", from.device);
  boxwright::copy(from, to);
}

void CpuDevice::fill_with_zeros(std::span<std::byte> bytes) { std::ranges::fill(bytes, std::byte{0}); }

std::vector<uint64_t> CpuDevice::hash(std::span<const Tensor> tensors) {
  ensure(tensors.empty(), "a program for the CPU was given a parameter that the host cannot read");
  return {};
}

Workers& CpuDevice::workers() {
  if (!workers_) {
    workers_ = pool_->borrow_workers(threads_);
    workers_->set_interrupt_check(std::move(interrupt_check_));
  }
  return *workers_;
}

}  // namespace boxwright::cpu
