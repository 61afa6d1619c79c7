#pragma once

#include <map>
#include <set>
#include <vector>

#include "ir/graph.h"

namespace boxwright::autodiff {

/// Inputs and parameters are numbered together, as *sources*: the inputs by their index, and then the parameters.
/// The sources of a region are its arguments.
struct Sources {
  int64_t inputs = 0;  // How many of them are inputs.

  /// Of a node that `is_source`.
  int64_t number_of(const Node& node) const;
};

bool is_source(const Node& node);

/// Tells which values a gradient passes through, on its way back to the sources that want one.
class Activity {
 public:
  /// `graph` may grow meanwhile.
  Activity(const Graph& graph, Sources sources, const Ints& wanted)
      : graph_(graph), sources_(sources), wanted_(wanted.begin(), wanted.end()) {}

  bool is_active(Value value);

 private:
  bool passes_gradient(const Node& node) const;

  const Graph& graph_;
  Sources sources_;
  std::set<int64_t> wanted_;
  std::vector<bool> active_;  // By node id.
};

/// The type of each source that gets a gradient, by its number.
using Connected = std::map<int64_t, Type>;

/// For each output, the wanted sources that its gradient reaches.
std::vector<Connected> connected_sources(const Graph& graph, Sources sources, const Ints& wanted);

}  // namespace boxwright::autodiff
