#pragma once

#include <functional>

#include "ir/ops.h"
#include "ir/regions.h"
#include "ir/term.h"

namespace boxwright::testing {

/// Builds branches and loops as the importer does: their nodes are traced in the graph, and then taken out of it.
class Branching {
 public:
  using Side = std::function<Values()>;
  /// Gives the carried values, and then the pieces to collect.
  using Body = std::function<Values(const Expr& index, const Values& carried)>;

  explicit Branching(Builder& builder) : b(builder) {}

  Expr new_size(const std::optional<Expr>& bound = std::nullopt) { return Expr::size_symbol(next_symbol_++, bound); }

  Values branch(const Expr& condition, const Side& then, const Side& otherwise) {
    const Trace first = traced(then);
    const Trace second = traced(otherwise);
    return add_if(b, condition, first, second, [this] { return new_size(); });
  }

  Values loop(const Expr& count, const Values& initial, const Body& body) {
    const Expr index = new_size(count - 1);
    Values before;
    Trace trace = traced([&] {
      for (const Value value : initial) before.push_back(add_placeholder(b, value.type()));
      return body(index, before);
    });
    std::vector<Carried> carried;
    for (size_t i = 0; i < initial.size(); ++i) carried.push_back({initial[i], before[i], trace.results[i]});
    trace.results = tail(trace.results, std::ssize(initial));
    return add_map(b, count, index, trace, carried, [this] { return new_size(); });
  }

  /// The elements of the vector `x` that are above `least`.
  Value above(Value x, double least) {
    const Value mask = Term(b, b.full_like(x, Expr::real(least))) < x;
    return b.add(Op::gather, {x, b.add(Op::nonzero, {mask}, ops::Nonzero{{new_size(x.shape()[0])}})});
  }

  Graph finish(const Values& outputs) const { return copy_nodes(untraced_from(0), outputs); }

  Builder& b;

 private:
  std::vector<const Node*> untraced_from(size_t first) const {
    std::vector<const Node*> nodes;
    for (size_t id = first; id < b.graph.nodes().size(); ++id) {
      if (id >= is_traced_.size() || !is_traced_[id]) nodes.push_back(b.graph.nodes()[id].get());
    }
    return nodes;
  }

  Trace traced(const Side& side) {
    const size_t first = b.graph.nodes().size();
    const Values results = side();
    Trace trace{untraced_from(first), results};
    is_traced_.resize(first);
    is_traced_.resize(b.graph.nodes().size(), true);
    return trace;
  }

  int64_t next_symbol_ = 1000;
  std::vector<bool> is_traced_;  // By id.
};

}  // namespace boxwright::testing
