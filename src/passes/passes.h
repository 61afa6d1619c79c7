// The graph rewrites, one to a file. pipeline.cpp puts them in order.
#pragma once

#include "ir/graph.h"

namespace boxwright::passes {

/// Drops what neither an output nor an effect needs.
Graph remove_dead_code(const Graph& graph);

/// Keeps one of each set of identical nodes.
Graph merge_common_nodes(const Graph& graph);

/// Merges and cancels views, and reads through joins where a slice takes back what was put in.
Graph simplify_views(const Graph& graph);

/// The layout pass: moves permutes down past whatever does not care about axis order, until they meet their
/// inverses. Activations then stay channels-last from one convolution to the next.
Graph sink_permutes(const Graph& graph);

/// Lets a linear layer read a flattened, channels-last map as it lies, by permuting its weight instead.
Graph permute_linear_weights(const Graph& graph);

/// Folds per-channel scales and shifts, such as a frozen norm's, into the weight and bias before them.
Graph fold_norms(const Graph& graph);

/// Moves residuals, clamps and activations into the kernel that produces their input.
Graph fuse_epilogues(const Graph& graph);

}  // namespace boxwright::passes
