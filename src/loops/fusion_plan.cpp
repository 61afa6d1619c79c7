// Walks the graph backwards, giving each node a reader: one loop, at one index. A node with one reader fuses into it.
#include "loops/fusion_plan.h"

#include <algorithm>

#include "ir/op_table.h"
#include "loops/indexing.h"

namespace boxwright::loops {
namespace {

constexpr int kNobody = -1;
constexpr int kSeveral = -2;
constexpr int kMemory = -3;

constexpr int kMostRecomputed = 4;  // Instructions.
constexpr int kDeepestLoop = 256;   // Bounds the recursion of whoever builds the loop.

/// How many instructions it takes to compute each node from nothing, where it reads no memory and is cheap.
std::vector<int> recomputation_costs(const Graph& graph) {
  constexpr int kTooDear = kMostRecomputed + 1;
  std::vector<int> costs(graph.nodes().size(), kTooDear);
  for (const auto& node : graph.nodes()) {
    const bool computes = has_trait(node->op, kPointwise) && !has_trait(node->op, kCostly);
    if (!computes && !has_trait(node->op, kView) && node->op != Op::scalar && node->op != Op::iota) continue;
    int cost = computes ? 1 : 0;
    for (const Value operand : node->operands) cost += costs[operand->id];
    costs[node->id] = std::min(cost, kTooDear);
  }
  return costs;
}

bool repeats_operand(const Node& node, size_t position) {
  if (node.op == Op::expand) return true;
  const bool is_index = (node.op == Op::gather && position >= 1) || (node.op == Op::scatter && position >= 2);
  if (!is_index) return false;
  const int64_t indexed = std::ssize(node.operands) - (node.op == Op::gather ? 1 : 2);
  return !non_unit_axes(tail(node.operands[0].shape(), indexed)).empty();
}

}  // namespace

std::vector<bool> choose_stored(const Graph& graph) {
  const std::vector<int> costs = recomputation_costs(graph);
  std::vector<bool> stored(graph.nodes().size());
  std::vector<int> readers(stored.size(), kNobody);
  std::vector<int> depths(stored.size(), 0);
  int next_reader = 0;
  for (const Value output : graph.outputs) readers[output->id] = kMemory;

  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    const bool in_loops = has_trait(node.op, kInLoops);
    const bool is_view = has_trait(node.op, kView);
    int reader = readers[node.id];
    const bool repeated = reader == kSeveral && !is_view && costs[node.id] > kMostRecomputed;
    stored[node.id] = in_loops && (reader == kMemory || repeated || has_trait(node.op, kReduction) ||
                                   (is_view && !is_affine_view(node)) || depths[node.id] >= kDeepestLoop);
    if (stored[node.id]) reader = next_reader++;

    for (size_t i = 0; i < node.operands.size(); ++i) {
      int passed = has_trait(node.op, kPointwise) ? reader : next_reader++;
      if (reader == kSeveral || repeats_operand(node, i)) passed = kSeveral;
      if (!in_loops) passed = kMemory;

      const int id = node.operands[i]->id;
      const bool agrees = readers[id] == kNobody || readers[id] == passed;
      readers[id] = agrees ? passed : std::min({kSeveral, readers[id], passed});
      if (in_loops) depths[id] = std::max(depths[id], stored[node.id] ? 1 : depths[node.id] + 1);
    }
  }
  return stored;
}

}  // namespace boxwright::loops
