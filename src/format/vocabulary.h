#pragma once

#include "ir/graph.h"

namespace boxwright::format {

/// `graph` with its formula in the place of each op that no file holds.
Graph in_file_vocabulary(const Graph& graph);

/// Refuses, as an input error, a graph that says more than a file may. What the passes add to a node, such as an
/// epilogue or a mask, is not a part of the format, and so stays free to change.
void check_vocabulary(const Graph& graph);

/// Whether `node` is part of an int8 model.
bool rounds_to_grid(const Node& node);

/// The version to mark a file with: 2, which earlier releases can read, unless it holds something newer.
int version_for(const Graph& graph);

}  // namespace boxwright::format
