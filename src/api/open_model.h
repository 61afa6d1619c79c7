#pragma once

#include <string>
#include <vector>

#include "api/weights.h"
#include "format/saved_model.h"
#include "runtime/function_ref.h"

namespace boxwright {

/// What a .bxw file holds, in memory and not compiled.
struct OpenModel {
  static OpenModel read(const std::string& path);

  /// The same model with another graph. The two share their weights.
  OpenModel with_graph(Graph graph) const;

  /// Gives the new weight's index. Its tensor must be dense.
  int64_t add_weight(std::string name, Parameter parameter);

  /// Runs `task` with a stack that is deep enough for the passes, some of which recurse along chains of nodes.
  void with_deep_stack(FunctionRef<void()> task) const;

  format::SavedModel saved;
  std::vector<Parameter> parameters;  // They own the memory of `saved.weights`.
};

}  // namespace boxwright
