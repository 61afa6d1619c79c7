// Walks the graph backwards, giving each node a reader: one loop, at one index. A node with one reader fuses into it.
#include "loops/fusion_plan.h"

#include <algorithm>

#include "ir/half.h"
#include "ir/indexing.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "loops/recomputation.h"

namespace boxwright::loops {
namespace {

constexpr int kNobody = -1;
constexpr int kSeveral = -2;
constexpr int kMemory = -3;

constexpr int kDeepestLoop = 256;  // Bounds the recursion of whoever builds the loop.
constexpr int kMostPasses = 4;     // How many reductions may each repeat a sum.
constexpr int kTooManyPasses = kMostPasses + 1;

bool repeats_operand(const Node& node, size_t position) {
  if (node.op == Op::expand) return true;
  const bool is_index = (node.op == Op::gather && position >= 1) || (node.op == Op::scatter && position >= 2);
  if (!is_index) return false;
  const int64_t indexed = std::ssize(node.operands) - (node.op == Op::gather ? 1 : 2);
  return !non_unit_axes(tail(node.operands[0].shape(), indexed)).empty();
}

/// Such a cast is repeated, so that what is stored is its narrow operand.
bool widens(const Node& node) {
  if (node.op != Op::cast) return false;
  const DType from = node.operands[0].dtype();
  return !is_half(from) && byte_size(from) < byte_size(node.types[0].dtype);
}

/// Whether a sum of an outer product along one axis is itself larger than all that it is made from.
bool is_outsized_sum(const Node& node, const std::optional<Recomputation>& summand) {
  constexpr int64_t kMatrix = 2;  // With fewer elements than a matrix has, the reader's loop might not fill vectors.
  return node.op == Op::reduce_sum && is_float(node.types[0].dtype) && node.as<ops::Reduce>().axes.size() == 1 &&
         summand && axis_count(node.result()) > std::max(summand->source_axes, kMatrix);
}

}  // namespace

std::vector<bool> choose_stored(const Graph& graph) {
  const auto recomputations = find_recomputations(graph);
  std::vector<bool> stored(graph.nodes().size());
  std::vector<int> readers(stored.size(), kNobody);
  std::vector<int> depths(stored.size(), 0);
  std::vector<int> passes(stored.size(), 0);  // How often each element is read, if only ever on its way to reductions.
  int next_reader = 0;
  for (const Value output : graph.outputs) readers[output->id] = kMemory;

  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    const bool in_loops = has_trait(node.op, kInLoops);
    const bool is_view = has_trait(node.op, kView);
    const bool is_pointwise = has_trait(node.op, kPointwise);
    const bool reduces = has_trait(node.op, kReduction);
    int reader = readers[node.id];

    bool must_store = reader == kSeveral && !recomputations[node.id] && !widens(node);
    if (is_view) must_store = !is_affine_view(node);
    if (reduces) {
      must_store = passes[node.id] > kMostPasses || !is_outsized_sum(node, recomputations[node.operands[0]->id]);
    }
    stored[node.id] = in_loops && (must_store || reader == kMemory || depths[node.id] >= kDeepestLoop);

    int operand_passes = is_pointwise || (is_view && node.op != Op::expand) ? passes[node.id] : kTooManyPasses;
    if (stored[node.id]) {
      reader = next_reader++;
      operand_passes = reduces ? 1 : kTooManyPasses;
    }

    for (size_t i = 0; i < node.operands.size(); ++i) {
      int passed = is_pointwise ? reader : next_reader++;
      if (reader == kSeveral || repeats_operand(node, i)) passed = kSeveral;
      if (!in_loops) passed = kMemory;

      const int id = node.operands[i]->id;
      const bool agrees = readers[id] == kNobody || readers[id] == passed;
      readers[id] = agrees ? passed : std::min({kSeveral, readers[id], passed});
      passes[id] = std::min(passes[id] + operand_passes, kTooManyPasses);
      if (in_loops) depths[id] = std::max(depths[id], stored[node.id] ? 1 : depths[node.id] + 1);
    }
  }
  return stored;
}

}  // namespace boxwright::loops
