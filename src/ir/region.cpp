#include "ir/region.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_set>

#include "ir/error.h"
#include "ir/graph.h"

namespace boxwright {
namespace {

/// Values of different graphs compare by their places.
std::strong_ordering compare_nodes(const std::unique_ptr<const Node>& a, const std::unique_ptr<const Node>& b) {
  return std::tie(a->op, a->operands, a->attributes) <=> std::tie(b->op, b->operands, b->attributes);
}

}  // namespace

struct Region::State {
  explicit State(Graph nodes) : graph(std::move(nodes)) {
    std::unordered_set<Expr, ExprHash> seen;
    for (const auto& node : graph.nodes()) {
      for (const Expr& symbol : node->defined_symbols()) own_symbols.insert(symbol->number.i);
    }
    for (const auto& node : graph.nodes()) {
      effects = effects || boxwright::has_effects(*node);
      for (const Region& inner : node->attributes.regions()) depth = std::max(depth, inner.state_->depth + 1);
      for (const Expr& e : node->attributes.all_exprs()) note_outer_parts(e, seen);
      for (const Type& type : node->types) {
        for (const Expr& size : type.shape) note_outer_parts(size, seen);
      }
    }
    if (depth > kDeepestRegion) unsupported("branches and loops are nested more than ", kDeepestRegion, " deep");
  }

  bool is_outer(const Expr& e) const {
    return std::ranges::none_of(e->symbols, [&](int64_t id) { return own_symbols.contains(id); });
  }

  void note_outer_parts(const Expr& e, std::unordered_set<Expr, ExprHash>& seen) {
    if (e.is_constant() || !seen.insert(e).second) return;
    if (is_outer(e)) return outer_exprs.push_back(e);
    for (const Expr& arg : e->args) note_outer_parts(arg, seen);
    if (e->bound) note_outer_parts(*e->bound, seen);
  }

  Graph graph;
  std::set<int64_t> own_symbols;
  Shape outer_exprs;
  bool effects = false;
  int depth = 1;
};

Region::Region() : Region(Graph()) {}
Region::Region(Graph graph) : state_(std::make_shared<State>(std::move(graph))) {}

const Graph& Region::graph() const { return state_->graph; }
bool Region::is_outer(const Expr& e) const { return state_->is_outer(e); }
const Shape& Region::outer_exprs() const { return state_->outer_exprs; }
bool Region::has_effects() const { return state_->effects; }

std::strong_ordering operator<=>(const Region& a, const Region& b) {
  if (a.state_ == b.state_) return std::strong_ordering::equal;
  if (const auto order = a.graph().outputs <=> b.graph().outputs; order != 0) return order;
  const auto& left = a.graph().nodes();
  const auto& right = b.graph().nodes();
  return std::lexicographical_compare_three_way(left.begin(), left.end(), right.begin(), right.end(), compare_nodes);
}

}  // namespace boxwright
