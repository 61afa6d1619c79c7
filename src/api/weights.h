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
  uint64_t version = 0;  // Differs whenever the caller knows that the contents do.
};

/// Lets the programs of one model share constants, and a change to one weight leave the others alone. It keeps
/// nothing alive. One thread at a time may use it.
using ConstantCache = std::map<std::string, std::weak_ptr<const void>>;

class Weights {
 public:
  /// Takes what `cache` already has. Drop the weights that these replace before `prepare`, to keep the peak low.
  Weights(const Executable& executable, std::vector<Parameter> parameters, ConstantCache& cache);

  /// Computes the rest.
  void prepare(const Executable& executable, ConstantCache& cache, const RunOptions& options);

  /// Whether every parameter still has the fingerprint that it had.
  bool unchanged() const;

  const ConstantData& constants() const { return constants_; }

 private:
  std::string key_of(const Recipe& recipe) const;
  Tensor evaluate(const Graph& graph, const Backend& backend, Workspace& workspace) const;
  std::shared_ptr<const void> cook(const Recipe& recipe, const Backend& backend, Workspace& workspace) const;

  std::vector<Parameter> parameters_;
  std::vector<uint64_t> fingerprints_;
  std::vector<std::string> keys_;
  ConstantData constants_;
};

}  // namespace boxwright
