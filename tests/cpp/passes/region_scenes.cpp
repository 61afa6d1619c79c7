// Scenes with an `if` or a `map`.
#include "passes/passes.h"
#include "passes/scenes.h"
#include "support/branching.h"

namespace boxwright::testing {
namespace {

/// `last`, in a graph without the nodes that were traced.
Value after_tracing(Draft& d, const Branching& regions, Value last) {
  Graph graph = regions.finish(joined(d.graph.outputs, {last}));
  const Value copy = graph.outputs.back();
  graph.outputs.pop_back();
  d.graph = std::move(graph);
  return copy;
}

Expr unknown_condition(Draft& d) { return equal(mod(d.input({d.size(0, 3)}).shape()[0], 2), 0); }

Value turned_operand(Draft& d) { return d.shared(d.any_permute(d.input(d.shape(2, 4)))); }

Value padding_branch(Draft& d) {
  Branching regions(d);
  const Value x = turned_operand(d);
  const int64_t axis = d.axis_of(x);
  Shape margin = x.shape();
  margin[axis] = 1;
  const Value other = d.one_in(3) ? d.input(x.shape()) : x;
  const auto padded = [&] { return Values{d.concat({x, d.full(margin, 0, DType::f32)}, axis)}; };
  const Value y = regions.branch(unknown_condition(d), padded, [&] { return Values{other}; })[0];
  return after_tracing(d, regions, d.any_permute(y));
}

Value turned_loop(Draft& d) {
  Branching regions(d);
  const Value x = turned_operand(d);
  const Value start = d.random.coin() ? x : d.input(x.shape());
  const Expr count = d.input({d.size(0, 3)}).shape()[0];
  const Values results = regions.loop(count, {start}, [&](const Expr& index, const Values& carried) {
    const Value sum = Term(d, carried[0]) + x;
    return Values{sum, d.random.coin() ? sum : d.slice(sum, 0, 0, minimum(index, x.shape()[0]))};
  });
  d.graph.outputs.push_back(results[0]);
  return after_tracing(d, regions, results[1]);
}

/// Some results are not read, and one may be needed only for its size.
Value spare_results(Draft& d) {
  Branching regions(d);
  const Value x = d.input({d.size(0, 6)});
  const auto side = [&](Value from) {
    return [&, from] { return Values{d.add(Op::neg, {from}), regions.above(from, 0), regions.above(x, 1)}; };
  };
  const Value other = d.input({d.size(0, 6)});
  Values first = regions.branch(unknown_condition(d), side(x), side(other));
  const Values second = regions.loop(2, {}, [&](const Expr&, const Values&) { return first; });
  if (d.random.coin()) d.graph.outputs.push_back(d.iota(first[1].shape()[0]));
  return after_tracing(d, regions, second[d.random.integer(0, 2)]);
}

}  // namespace

std::vector<Scene> region_scenes() {
  using namespace passes;
  return {
      {"padding_branch", sink_permutes, padding_branch},
      {"turned_loop", sink_permutes, turned_loop},
      {"spare_results", drop_unused_results, spare_results},
  };
}

}  // namespace boxwright::testing
