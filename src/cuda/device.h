#pragma once

#include <span>
#include <string>
#include <vector>

#include "cuda/api/driver.h"
#include "cuda/gpu.h"
#include "cuda/kernels/contract.h"
#include "ir/number.h"
#include "runtime/device.h"

namespace boxwright::cuda {

/// Where in a model a kernel that can fault comes from.
struct FaultSite {
  std::string op;
  std::string origin;
};

/// One stream of a GPU. The caller's framework derives from it, to provide memory, copies and the libraries.
///
/// Kernels leave counts and faults in a *mailbox* on the device, so that one read brings all that is new.
class GpuDevice : public Device {
 public:
  GpuDevice(Gpu& gpu, Stream stream, int64_t redzone) : Device(gpu.id(), redzone), gpu_(gpu), stream_(stream) {}

  /// What a `library` node computes, in new memory. No operand is empty.
  virtual Tensor call_library(const std::string& function, const Tensor& a, const Tensor& b, const Ints& settings,
                              const Ints& shape) = 0;

  void fill_with_zeros(std::span<std::byte> bytes) override;
  void wait() override;
  std::vector<uint64_t> hash(std::span<const Tensor> tensors) override;
  void expect(const Fingerprints& fingerprints) override;

  /// Starts a program that uses `slots` for numbers, and has these `sites`, which must outlive it. That of a region
  /// starts while the program around it runs, and has a mailbox of its own.
  void begin(int64_t slots, std::span<const FaultSite> sites, bool is_of_region);
  /// Raises any fault that no read has brought yet.
  void end();

  int64_t* mailbox() const { return static_cast<int64_t*>(running_.back().mailbox.data); }
  /// Waits for the device, raises its fault if it has one, and otherwise gives the slots.
  std::span<const Number> read();

  /// With a grid that is too small for `blocks`, the kernel must loop over them. None launches nothing.
  void launch(Function kernel, int64_t blocks, int64_t shared_bytes, std::span<const Number> words, bool may_fault);

 private:
  struct RunningProgram {
    uint64_t expected_total = 0;
    std::span<const FaultSite> sites;
    Tensor mailbox;
    std::vector<Number> mail;
    bool has_news = false;
  };

  void read_mail(RunningProgram& program);
  void download(const Tensor& from, void* to);
  /// Adds the fingerprint of the `i`th tensor to `sums[i * spacing]`.
  void add_fingerprints(std::span<const Tensor> tensors, int64_t* sums, int64_t spacing);
  [[noreturn]] static void raise_fault(const RunningProgram& program);

  Gpu& gpu_;
  Stream stream_;
  std::span<const Tensor> watched_;
  uint64_t watched_total_ = 0;
  std::vector<RunningProgram> running_;  // The innermost is the last.
};

}  // namespace boxwright::cuda
