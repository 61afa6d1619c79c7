// A gradient jumps where forward's rounding flips a ReLU, or swaps two proposals and with them the random sample. So it
// is far more sensitive to that rounding than forward's own results are. Backward's rounding does no such harm.
#include <algorithm>
#include <set>

#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

// Relative to that of Winograd's 4x4 tiles. The lesser is about that of a direct convolution.
constexpr double kMostRounding = 1;
constexpr double kMostRoundingBeforeDraws = 0.5;

/// By id: the nodes whose results decide how many numbers are drawn.
std::vector<bool> nodes_before_draws(const Graph& graph) {
  std::vector<bool> decides(graph.nodes().size());
  std::set<int64_t> symbols;
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    const auto is_read = [&](const Expr& symbol) { return symbols.contains(symbol->number.i); };
    if (node.op != Op::draw && !decides[node.id] && std::ranges::none_of(node.defined_symbols(), is_read)) continue;
    for (const Value operand : node.operands) decides[operand->id] = true;
    symbols.insert(node.symbols.begin(), node.symbols.end());
  }
  return decides;
}

}  // namespace

Graph limit_rounding(const Graph& graph) {
  const std::vector<bool> decides_samples = nodes_before_draws(graph);
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (!ops::is_convolution(node) || node.as<ops::Precision>().bfloat16) return std::nullopt;
    const double most = decides_samples[node.id] ? kMostRoundingBeforeDraws : kMostRounding;
    return r.add(node.op, operands, node.attributes.with(&ops::Precision::most_rounding, most));
  });
}

}  // namespace boxwright::passes
