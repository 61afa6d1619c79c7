#include "ir/preconditions.h"

#include <set>

#include "ir/op_table.h"
#include "ir/ops/effects.h"
#include "ir/regions.h"

namespace boxwright {
namespace {

constexpr int64_t kMostAxes = 32;

/// Appends the conditions of each node to a graph, each once.
class Requirements : public ops::Preconditions {
 public:
  explicit Requirements(Graph& graph) : graph_(graph) {}

  void add_for(const Node& node) {
    node_ = &node;
    try {
      for (const Type& type : node.types) add_for_shape(type.shape);
      state_preconditions(node, *this);
    } catch (const Error& error) {
      bad_input("node ", node.id, " (", name_of(node.op), "): ", error.what());
    }
  }

  void require(const Expr& condition, const char* otherwise) override {
    if (condition.is_false()) bad_input(otherwise);
    if (condition.is_true() || !conditions_.insert(condition).second) return;
    graph_.add(Op::require, {}, ops::Require{condition, join_text(name_of(node_->op), ": ", otherwise)}, node_->origin);
  }

 private:
  void add_for_shape(const Shape& shape) {
    if (!shapes_.insert(shape).second) return;
    require_known(std::ssize(shape) <= kMostAxes, "a tensor has too many axes");
    Expr extent = 1;
    for (const Expr& size : shape) {
      require_integer(size);
      require(less_equal(0, size), "a size is negative");
      extent = extent * maximum(size, 1);
    }
    require(less_equal(extent, ops::kMostElements), "the size of a tensor overflows");
  }

  Graph& graph_;
  const Node* node_ = nullptr;
  std::set<Shape> shapes_;
  std::set<Expr> conditions_;
};

Graph with_own_preconditions(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const auto& node : graph.nodes()) nodes.push_back(node.get());
  Graph result = copy_nodes(nodes, graph.outputs);
  // They go last, so that the importer's clearer messages come first. Each still runs as soon as its symbols are set.
  Requirements requirements(result);
  for (const Node* node : nodes) requirements.add_for(*node);
  return result;
}

}  // namespace

Graph with_preconditions(const Graph& graph) { return rewrite_all_levels(graph, with_own_preconditions); }

}  // namespace boxwright
