// Which layers of a graph could run in int8, and how tensors flow between them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.h"

namespace boxwright::quantization {

/// It points into the graph and its regions, which must outlive it. Everything is numbered in the graph's order.
struct LayerMap {
  explicit LayerMap(const Graph& graph);

  /// The `conv` or `linear` nodes that share a weight and a bias, such as a head's on the levels of a pyramid.
  struct Layer {
    Graph constants;  // Gives the weight and the bias.
    std::vector<const Node*> nodes;
    bool is_last = false;  // What it gives is a prediction, and not features.
  };

  /// A tensor that may be rounded to a grid.
  struct Site {
    Value value;
    Ints sources;                      // The tensors whose elements it is made of, by ops that can move bytes.
    std::vector<const Node*> readers;  // The nodes of layers that have it as their input.
  };

  struct Use {
    int64_t layer = 0;
    int64_t site = 0;  // Of its input.
  };

  /// An operand of an `add`, whose other operand comes from a layer.
  struct Residual {
    const Node* add = nullptr;
    size_t position = 0;
    int64_t layer = 0;
    int64_t site = 0;
  };

  std::vector<Layer> layers;
  std::vector<Site> sites;
  std::vector<std::optional<int64_t>> makers;  // By source: the layer that gives it, after pointwise ops at most.
  std::map<const Node*, Use> uses;
  std::vector<Residual> residuals;
};

}  // namespace boxwright::quantization
