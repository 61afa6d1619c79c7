#pragma once

#include <memory>

#include "passes/pipeline.h"
#include "runtime/program.h"

namespace boxwright {

/// Makes programs for one kind of device.
class Backend {
 public:
  virtual ~Backend() = default;

  /// The passes, as `passes::pipeline_for` chooses them for what this back end can do.
  virtual passes::Pipeline pipeline(passes::Purpose purpose) const = 0;

  /// Takes a graph that has been through them.
  /// If `fold_constants`, what depends only on parameters becomes a recipe; otherwise only parameters and literals do.
  /// The last `kept` outputs of the graph are not returned, but left on a tape.
  virtual Program lower(const Graph& graph, bool fold_constants, int64_t kept = 0) const = 0;
};

using SharedBackend = std::shared_ptr<const Backend>;

}  // namespace boxwright
