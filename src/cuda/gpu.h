#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/api/declarations.h"
#include "runtime/tensor.h"

namespace boxwright::cuda {

/// Makes an image from source, for an architecture. It may keep them.
using Compiler = std::function<std::string(const std::string& source, int architecture)>;

/// One GPU, in the context that PyTorch uses too. Threads may share it.
class Gpu {
 public:
  Gpu(int ordinal, Compiler compiler);

  /// The kernels with these `names` in `source`, which comes after the built-in `headers`. Code is never unloaded, as
  /// it may still be running when its program is dropped; equal source is loaded once.
  std::vector<Function> load(const std::vector<std::string>& headers, const std::string& source,
                             const std::vector<std::string>& names);

  DeviceId id() const { return {DeviceId::Kind::cuda, ordinal_}; }
  Context context() const { return context_; }
  int most_blocks() const { return most_blocks_; }

 private:
  int ordinal_;
  Compiler compiler_;
  Context context_ = nullptr;
  int architecture_ = 0;
  int most_blocks_ = 0;
  std::mutex mutex_;
  std::map<std::pair<std::vector<std::string>, std::string>, Module> modules_;
};

}  // namespace boxwright::cuda
