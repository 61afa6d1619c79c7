// Photos come plane by plane, and often as bytes, which the model scales and shifts. Any arithmetic on one byte and its
// plane's numbers has only 256 results for each plane, so it is done on a table, and the first layer looks bytes up.
#include "ir/indexing.h"
#include "ir/op_table.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

constexpr int64_t kLevels = 256;
constexpr int kLongestTrace = 64;

/// Whether a reshape only writes one size in another way, as for the channels that a layer requires.
bool restates_a_size(Value value) {
  if (!value.is(Op::reshape) || value->operands[0].rank() != value.rank()) return false;
  int64_t changed = 0;
  for (int64_t axis = 0; axis < value.rank(); ++axis)
    changed += value.shape()[axis] != value->operands[0].shape()[axis];
  return changed == 1;
}

/// Follows one layer's input back to bytes.
class ByteTrace {
 public:
  ByteTrace(Rewriter& r, Value x) : r_(r), table_{x.shape()[3], kLevels}, index_(index_variables(x.shape())) {}

  struct Found {
    Value bytes;   // Shaped like the value that was traced.
    Value levels;  // [plane, byte], of that value's dtype.
  };

  std::optional<Found> trace(Value x) { return trace(x, index_, 0); }

 private:
  std::optional<Found> trace(Value value, const Shape& index, int depth) {
    if (value.dtype() == DType::u8) {
      return Found{value, r_.cast(r_.along(r_.iota(kLevels), 1, table_), DType::u8)};
    }
    const Node& node = *value.node;
    if (depth == kLongestTrace || r_.uses(value) != 1) return std::nullopt;
    if (is_affine_view(node) || restates_a_size(value)) {
      const auto found = trace(node.operands[0], is_affine_view(node) ? operand_index(node, index) : index, depth + 1);
      return found ? std::optional(Found{r_.add_like(node, {found->bytes}), found->levels}) : std::nullopt;
    }
    // An integer's arithmetic may fail, and must not for a byte that the photo lacks.
    if (!has_trait(node.op, kPointwise) || !is_float(value.dtype())) return std::nullopt;
    std::optional<Found> image;
    Values operands;
    for (const Value operand : node.operands) {
      std::optional<Value> levels = for_each_plane(operand, index);
      if (!levels) {
        if (image || !(image = trace(operand, index, depth + 1))) return std::nullopt;
        levels = image->levels;
      }
      operands.push_back(*levels);
    }
    return image ? std::optional(Found{image->bytes, r_.add_like(node, operands)}) : std::nullopt;
  }

  /// `value` as a table, if it is one number, or one for each plane.
  std::optional<Value> for_each_plane(Value value, Shape index) {
    for (; is_affine_view(*value.node); value = value->operands[0]) index = operand_index(*value.node, index);
    const Expr count = element_count(value.shape());
    if (count == 1) return r_.expand(r_.reshape(value, {1, 1}), table_);
    if (count != table_[0] || dot(index, row_major_strides(value.shape())) != index_[3]) return std::nullopt;
    return r_.along(r_.reshape(value, {count}), 0, table_);
  }

  Rewriter& r_;
  Shape table_;
  Shape index_;
};

/// Whether `x` is a channels-first argument, but for its permute and the views that settle its sizes.
bool lies_in_planes(Value x) {
  Ints order = axis_range(0, 4);
  for (; x.is(Op::slice) || x.is(Op::permute) || restates_a_size(x); x = x->operands[0]) {
    if (x.is(Op::permute)) order = permuted(x->as<ops::Permute>().order, order);
  }
  return (x.is(Op::input) || x.is(Op::argument)) && order == Ints{0, 2, 3, 1};
}

}  // namespace

Graph read_planes(const Graph& graph, const Target& target) {
  return Rewriter::run(graph, [&](Rewriter& r, const Node& node, const Values& operands) -> std::optional<Value> {
    if (node.op != Op::conv || operands.size() != 3 || node.constant || operands[0].dtype() != DType::f32 ||
        node.as<ops::ConvGeometry>().groups != 1 || node.as<ops::Int8Input>().x_grid ||
        !target.can_fuse(Fusion::planes, node)) {
      return std::nullopt;
    }
    const auto found = ByteTrace(r, operands[0]).trace(operands[0]);
    if (!found && !lies_in_planes(operands[0])) return std::nullopt;
    Values planar{r.permute(found ? found->bytes : operands[0], {0, 3, 1, 2}), operands[1], operands[2]};
    if (found) planar.push_back(found->levels);
    return r.add(Op::conv_planes, planar, ops::ConvPlanes{node.as<ops::Conv>()});
  });
}

}  // namespace boxwright::passes
