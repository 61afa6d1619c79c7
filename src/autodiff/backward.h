// The backward graph of a forward one, and what passes between the two.
#pragma once

#include <optional>
#include <vector>

#include "autodiff/activity.h"

namespace boxwright::autodiff {

struct Problem {
  const Graph& forward;
  Sources sources;
  Ints wanted;               // The sources that want a gradient.
  std::vector<bool> stored;  // By node id: whether forward holds its results in memory anyway.
  /// Of the graph before any passes, if there were some. They join and part what eager does not, and an optimiser
  /// tells a gradient of zeros from none.
  std::optional<std::vector<Connected>> connected = std::nullopt;
};

/// What backward takes from the forward call. It computes any other forward value that it needs again.
struct Saved {
  Values kept;   // Of the forward graph.
  Ints sources;  // The inputs and parameters that it reads.
};

struct Backward {
  /// Its inputs are the kept values, then the gradient of each output that has one, and then the saved sources that
  /// are inputs. Its parameters are forward's, and its symbols are `given`.
  Graph graph;
  Ints reached;  // The source whose gradient each result is. One that the outputs do not depend on is left out.
};

/// Enough for the gradients of `outputs`, or of any of them.
Saved choose_saved(const Problem& problem, const Ints& outputs);

Backward derive_backward(const Problem& problem, const Saved& saved, const Ints& outputs);

/// Without the `detach` nodes that no gradient reaches, which would only stand in the way of fusion.
Graph without_idle_detaches(const Graph& graph, Sources sources, const Ints& wanted);

}  // namespace boxwright::autodiff
