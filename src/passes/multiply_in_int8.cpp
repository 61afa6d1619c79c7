// A tensor can be kept as bytes if all that read it round it to one grid. A walk backwards finds those tensors. In the
// new graph each has a `dequantize` to stand for it, which its readers look through, and which is then mostly unused.
#include <algorithm>

#include "passes/byte_moves.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

constexpr int64_t kMostPhotoPlanes = 4;

using MaybeGrid = std::optional<ops::ByteGrid>;

MaybeGrid input_grid(const Node& node) {
  if (node.op == Op::round_to_grid) return node.as<ops::OnGrid>().grid;
  return node.op == Op::conv || node.op == Op::linear ? node.as<ops::Int8Input>().x_grid : std::nullopt;
}

/// For each value, the grid that all its readers round it to, if there is one.
std::map<Value, MaybeGrid> find_common_grids(const Graph& graph) {
  std::map<Value, MaybeGrid> grids;
  const auto read = [&](Value value, const MaybeGrid& grid) {
    MaybeGrid& common = grids.try_emplace(value, grid).first->second;
    if (common != grid) common.reset();
  };
  for (const Value output : graph.outputs) read(output, std::nullopt);
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      read(node.operands[i], can_move_bytes(node) ? grids[node.result()] : i == 0 ? input_grid(node) : std::nullopt);
    }
  }
  return grids;
}

bool stands_for_bytes(Value value, const ops::ByteGrid& grid) {
  return value.is(Op::dequantize) && value->as<ops::OnGrid>().grid == grid;
}

class Int8Rewrite {
 public:
  Int8Rewrite(const Graph& graph, const Target& target) : target_(target), common_grids_(find_common_grids(graph)) {}

  std::optional<Value> rewrite(Rewriter& r, const Node& node, Values operands) {
    const MaybeGrid result_grid = common_grids_[node.result()];
    if (can_move_bytes(node)) return result_grid ? move_bytes(r, node, operands, *result_grid) : std::nullopt;
    const MaybeGrid grid = input_grid(node);
    if (!grid) return std::nullopt;
    if (node.op == Op::round_to_grid) return rounded(r, operands[0], *grid);
    if (operands[1]->constant && target_.can_fuse(Fusion::int8, node)) {
      return int8_layer(r, node, operands, *grid, result_grid);
    }
    operands[0] = rounded(r, operands[0], *grid);
    return r.add(node.op, operands, node.attributes.with(&ops::Int8Input::x_grid, std::nullopt));
  }

 private:
  std::optional<Value> move_bytes(Rewriter& r, const Node& node, Values operands, const ops::ByteGrid& grid) {
    if (std::ranges::none_of(operands, [&](Value x) { return stands_for_bytes(x, grid); })) return std::nullopt;
    for (Value& operand : operands) operand = bytes(r, operand, grid);
    return r.add(Op::dequantize, {r.add_like(node, operands)}, ops::Dequantize{{grid}});
  }

  Value int8_layer(Rewriter& r, const Node& node, Values operands, const ops::ByteGrid& grid,
                   const MaybeGrid& result_grid) {
    operands[0] = bytes(r, operands[0], grid);
    ops::Int8Results results{.result_grid = result_grid};
    if (ops::has_residual(node) && (operands[3].is(Op::dequantize) || operands[3].is(Op::round_to_grid))) {
      results.residual_grid = operands[3]->as<ops::OnGrid>().grid;
      operands[3] = bytes(r, operands[3], *results.residual_grid);
    }
    const Value y = node.op == Op::conv
                        ? r.add(Op::int8_conv, operands, ops::Int8Conv{node.as<ops::Conv>(), results})
                        : r.add(Op::int8_linear, operands, ops::Int8Linear{node.as<ops::Linear>(), results});
    return result_grid ? r.add(Op::dequantize, {y}, ops::Dequantize{{*result_grid}}) : y;
  }

  Value bytes(Rewriter& r, Value x, const ops::ByteGrid& grid) {
    if (stands_for_bytes(x, grid)) return x->operands[0];
    if (x.is(Op::round_to_grid) && x->as<ops::OnGrid>().grid == grid) return bytes(r, x->operands[0], grid);
    // Padding is a number, which need not be spread out as floats first.
    if (x.rank() > 0 && uniform_value(x)) return r.expand(bytes(r, beneath_views(x), grid), x.shape());
    // A photo's few planes are interleaved element by element, which is quicker once nothing is left to compute.
    if (x.is(Op::permute) && less_equal(x.shape().back(), kMostPhotoPlanes).is_true()) {
      return once(r, Op::permute, bytes(r, x->operands[0], grid), x->attributes);
    }
    return once(r, Op::quantize, x, ops::Quantize{{grid}});
  }

  Value rounded(Rewriter& r, Value x, const ops::ByteGrid& grid) {
    return stands_for_bytes(x, grid) ? x : once(r, Op::round_to_grid, x, ops::RoundToGrid{{grid}});
  }

  Value once(Rewriter& r, Op op, Value x, const Attributes& attributes) {
    const auto [entry, is_new] = conversions_.try_emplace({op, x, attributes});
    if (is_new) entry->second = r.add(op, {x}, attributes);
    return entry->second;
  }

  const Target& target_;
  std::map<Value, MaybeGrid> common_grids_;
  std::map<std::tuple<Op, Value, Attributes>, Value> conversions_;
};

}  // namespace

Graph multiply_in_int8(const Graph& graph, const Target& target) {
  Int8Rewrite rewrite(graph, target);
  return Rewriter::run(
      graph, [&](Rewriter& r, const Node& node, const Values& operands) { return rewrite.rewrite(r, node, operands); });
}

}  // namespace boxwright::passes
