#pragma once

#include <functional>
#include <memory>

#include "cpu/resource_pool.h"
#include "runtime/device.h"

namespace boxwright::cpu {

/// The host's own memory and a team of threads. Its work is done by the time that it has been given.
class CpuDevice : public Device {
 public:
  /// `interrupt_check` runs a few times a second, and may throw to stop the call.
  explicit CpuDevice(int threads = 1, std::function<void()> interrupt_check = {},
                     std::shared_ptr<ResourcePool> pool = ResourcePool::shared());

  Tensor allocate(DType dtype, const Ints& shape, AllocationOptions options) override;
  std::unique_ptr<Arena> open_arena(int64_t bytes) override { return pool_->borrow_arena(bytes); }
  void copy(const Tensor& from, const Tensor& to) override;
  void fill_with_zeros(std::span<std::byte> bytes) override;
  void wait() override {}
  void check_for_interrupt() override { workers().poll(); }
  /// It has nothing to hash: the host can read all of its memory.
  std::vector<uint64_t> hash(std::span<const Tensor> tensors) override;
  void expect(const Fingerprints& /*fingerprints*/) override {}

  int threads() const { return threads_; }
  /// They are borrowed on first use.
  Workers& workers();

 protected:
  static Block::Use use_for(AllocationOptions options);

 private:
  int threads_;
  std::function<void()> interrupt_check_;
  std::shared_ptr<ResourcePool> pool_;
  std::shared_ptr<Workers> workers_;
};

}  // namespace boxwright::cpu
