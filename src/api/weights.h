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
  uint64_t version = 0;  // Must differ whenever the contents do, if the tensor is in the host's memory.
};

/// Lets the programs of one model share constants, and a change to one weight leave the others alone. It keeps
/// nothing alive. One thread at a time may use it.
using ConstantCache = std::map<std::string, std::weak_ptr<const void>>;

class Weights {
 public:
  /// Takes what `cache` already has. Drop the weights that these replace before `prepare`, to keep the peak low.
  Weights(const Executable& executable, std::vector<Parameter> parameters, ConstantCache& cache, Device& device);

  /// Computes the rest, and waits for them.
  void prepare(const Executable& executable, ConstantCache& cache, Device& device);

  /// Of the parameters that the host cannot read and that were copied into a constant. Asking the device whether they
  /// have changed would make the host wait, so a call has the device `expect` them.
  const Fingerprints& fingerprints() const { return fingerprints_; }

  const ConstantData& constants() const { return constants_; }

 private:
  void take_fingerprints(const Program& program, Device& device);
  std::string key_of(const ConstantRecipe& recipe) const;
  Tensor evaluate(const Graph& graph, const Backend& backend, Device& device) const;
  std::shared_ptr<const void> make_constant(const ConstantRecipe& recipe, const Backend& backend, Device& device) const;

  std::vector<Parameter> parameters_;
  std::vector<uint64_t> hashes_;  // By parameter: zero unless it has a fingerprint.
  Fingerprints fingerprints_;
  std::vector<std::string> keys_;
  ConstantData constants_;
};

}  // namespace boxwright
