// The prepare stage: folding and packing an executable's constants from the parameters as they are now.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "api/executable.h"

namespace boxwright {

struct Parameter {
  Tensor tensor;
  uint64_t version = 0;  // Must differ whenever the contents do, unless the tensor is on a device.
};

/// Lets the programs of one model share constants, and a change to one weight leave the others alone. It keeps
/// nothing alive. One thread at a time may use it.
using ConstantCache = std::map<std::string, std::weak_ptr<const void>>;

class Weights {
 public:
  /// Takes what `cache` already has. Drop the weights that these replace before `prepare`, to keep the peak low.
  Weights(const Executable& executable, std::vector<Parameter> parameters, ConstantCache& cache,
          Device* device = nullptr);

  /// Computes the rest.
  void prepare(const Executable& executable, ConstantCache& cache, const RunOptions& options);

  /// Those on a device that were copied into a constant, and their fingerprints. Asking the device would make the host
  /// wait, so a call compares them there.
  struct Watched {
    std::vector<Tensor> tensors;
    std::vector<uint64_t> fingerprints;
  };
  const Watched& watched() const { return watched_; }

  const ConstantData& constants() const { return constants_; }

 private:
  void watch(const Program& program, Device& device);
  std::string key_of(const Recipe& recipe) const;
  Tensor evaluate(const Graph& graph, const Backend& backend, Workspace& workspace, Device* device) const;
  std::shared_ptr<const void> cook(const Recipe& recipe, const Backend& backend, Workspace& workspace,
                                   Device* device) const;

  std::vector<Parameter> parameters_;
  std::string place_;                   // Of the constants, if that is not the host.
  std::vector<uint64_t> fingerprints_;  // By parameter: zero unless it is watched.
  Watched watched_;
  std::vector<std::string> keys_;
  ConstantData constants_;
};

}  // namespace boxwright
