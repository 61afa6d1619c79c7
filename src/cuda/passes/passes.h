// Rewrites for a GPU. They follow those that every back end gets.
#pragma once

#include "ir/graph.h"

namespace boxwright::cuda {

/// Where one mask filters rows and another filters what is left, applies both at once. The host then waits for one
/// count and not two.
Graph merge_filters(const Graph& graph);

/// Writes softmax, the norms and attention as loops and products.
Graph expand_composites(const Graph& graph);

/// Turns convolutions and products into `library` nodes. Their biases and epilogues become loops.
Graph call_libraries(const Graph& graph);

}  // namespace boxwright::cuda
