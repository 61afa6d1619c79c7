#include "loops/pieces.h"

#include <algorithm>

#include "ir/op_table.h"
#include "ir/ops.h"

namespace boxwright::loops {
namespace {

/// Rows shorter than this share their cache lines, so each piece would have to fetch the whole concat.
constexpr int64_t kShortestPiece = 8;

bool joins_rows(const Node& node) {
  if (node.op != Op::concat || node.constant) return false;
  const int64_t last = node.result().rank() - 1;
  return last > 0 && node.as<ops::Concat>().axis == last &&
         std::ranges::all_of(node.operands, [](Value piece) { return piece.shape().back().is_constant(); });
}

}  // namespace

std::map<Value, Piece> find_pieces(const Graph& graph, const std::vector<bool>& stored, TakesPitch takes_pitch) {
  std::map<Value, Piece> pieces;
  const auto can_lie_apart = [&](Value value) {
    const Node& node = *value.node;
    if (node.constant || value.shape().back()->number.i < kShortestPiece ||
        std::ranges::count(graph.outputs, value) > 0) {
      return false;
    }
    if (has_trait(node.op, kKernel)) return node.types.size() == 1 && takes_pitch(node, kResult);
    return joins_rows(node) || (has_trait(node.op, kPointwise) && stored[node.id]);
  };
  // Backwards, so that a concat has its own place before its pieces get theirs.
  for (auto at = graph.nodes().rbegin(); takes_pitch && at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    if (!joins_rows(node)) continue;
    const auto outer = pieces.find(node.result());
    if (outer == pieces.end() && !stored[node.id]) continue;
    Piece next = outer != pieces.end() ? outer->second : Piece{node.result(), 0};
    for (const Value piece : node.operands) {
      if (can_lie_apart(piece)) pieces.try_emplace(piece, next);
      next.first += piece.shape().back()->number.i;
    }
  }
  return pieces;
}

}  // namespace boxwright::loops
