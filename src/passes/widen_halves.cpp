// Each half value gets a float32 one to stand for it, which may hold more digits than the half type could. They are
// rounded away only where the model asked for that, or where they could change a decision.
#include <algorithm>
#include <set>

#include "ir/builder.h"
#include "ir/half.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/regions.h"
#include "passes/passes.h"
#include "passes/rewriter.h"

namespace boxwright::passes {
namespace {

bool is_product(Op op) { return has_trait(op, kResidual) || op == Op::matmul || op == Op::attention; }

/// Whether the result jumps with this operand, so that its last digits can make all the difference.
bool decides(const Node& node, size_t position) {
  switch (node.op) {
    case Op::eq:
    case Op::ne:
    case Op::lt:
    case Op::le:
    case Op::floor:
    case Op::ceil:
    case Op::round:
    case Op::trunc:
    case Op::remainder:
    case Op::fmod:
    case Op::item:
      return true;
    case Op::floor_div:
    case Op::trunc_div:
      return position == 0 || !uniform_value(node.operands[1]);  // PyTorch divides by a number as it was given.
    default:
      return false;
  }
}

/// The values that anything but a product reads, whether directly or through views.
std::set<Value> read_outside_products(const Graph& graph) {
  std::set<Value> read(graph.outputs.begin(), graph.outputs.end());
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    if (has_trait(node.op, kView) ? read.contains(node.result()) : !is_product(node.op)) {
      read.insert(node.operands.begin(), node.operands.end());
    }
  }
  return read;
}

/// What `wide` was cast up from, if that is of the half type `type`.
std::optional<Value> narrow_source(Value wide, DType type) {
  return wide.is(Op::cast) && wide->operands[0].dtype() == type ? std::optional(wide->operands[0]) : std::nullopt;
}

/// These read their operand where it lies. After a cast, they would need a float32 copy of an input or an embedding.
bool goes_before_cast(const Node& node) {
  return node.op == Op::reshape ? !node.constant : node.op == Op::gather && node.operands[0]->constant;
}

class HalfWidener : Builder {
 public:
  explicit HalfWidener(const Graph& old) : old_(old), read_outside_products_(read_outside_products(old)) {}

  Graph run() {
    for (const auto& node : old_.nodes()) {
      origin = node->origin;
      results_.push_back(rewrite(*node));
    }
    Values outputs;
    for (const Value output : old_.outputs) {
      origin = output->origin;
      outputs.push_back(is_half(output.dtype()) ? narrowed(*this, wide(output), output.dtype()) : wide(output));
    }
    return extract(graph, outputs, true);
  }

 private:
  Value wide(Value old) const { return results_[old->id][old.index]; }

  Value rounded(Value x, DType type) {
    if (narrow_source(beneath_views(x), type)) return x;
    const auto filling = uniform_value(x);
    if (const auto number = filling ? filling->as_real() : std::nullopt) {
      return full_like(x, Expr::real(rounded_to(type, static_cast<float>(*number))));
    }
    return cast(cast(x, type), DType::f32);
  }

  /// The value as its own dtype would hold it.
  Value exact(Value old) { return is_half(old.dtype()) ? rounded(wide(old), old.dtype()) : wide(old); }

  Value rewrite_cast(const Node& node) {
    const Value old = node.operands[0];
    const DType to = node.types[0].dtype;
    const Value x = is_float(to) ? wide(old) : exact(old);
    if (!is_half(to)) return cast(x, to);
    // Autocast rounds the operands of a product to make it fast, not because anything wants them rounded.
    const bool rounds = !node.as<ops::Cast>().implicit && read_outside_products_.contains(node.result());
    return rounds ? rounded(cast(x, DType::f32), to) : cast(x, DType::f32);
  }

  /// Regions have been widened within, and take and give what they did.
  Values rewrite_around_regions(const Node& node) {
    Values operands;
    for (const Value old : node.operands) {
      operands.push_back(is_half(old.dtype()) ? narrowed(*this, wide(old), old.dtype()) : wide(old));
    }
    Values results = graph.add_copy(node, operands).results();
    for (Value& result : results) result = is_half(result.dtype()) ? cast(result, DType::f32) : result;
    return results;
  }

  Values rewrite(const Node& node) {
    if (has_regions(node)) return rewrite_around_regions(node);
    Values operands;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      operands.push_back(decides(node, i) ? exact(node.operands[i]) : wide(node.operands[i]));
    }
    const bool gives_half = std::ranges::any_of(node.types, is_half, &Type::dtype);
    if (!gives_half && std::ranges::none_of(node.operands, is_half, &Value::dtype)) {
      return graph.add_copy(node, operands).results();
    }

    if (node.op == Op::cast) return {rewrite_cast(node)};
    if (node.op == Op::scalar) return {scalar(node.as<ops::Scalar>().value, DType::f32)};
    if (operands.empty()) return {cast(graph.add_copy(node, {}).result(), DType::f32)};
    if (const auto source = goes_before_cast(node) ? narrow_source(operands[0], node.types[0].dtype) : std::nullopt) {
      return {cast(add(node.op, joined({*source}, tail(operands, 1)), node.attributes), DType::f32)};
    }
    const DType type = node.types.empty() ? DType::f32 : node.types[0].dtype;
    const bool is_half_layer = has_trait(node.op, kResidual) && is_half(type);
    const auto mark = type == DType::bf16 ? &ops::Precision::bfloat16 : &ops::Precision::float16;
    const Attributes attributes = is_half_layer ? node.attributes.with(mark, true) : node.attributes;
    return graph.add(node.op, operands, attributes, origin).results();
  }

  const Graph& old_;
  std::set<Value> read_outside_products_;
  std::vector<Values> results_;  // By the id of the old node.
};

}  // namespace

Graph widen_halves(const Graph& graph) { return HalfWidener(graph).run(); }

}  // namespace boxwright::passes
