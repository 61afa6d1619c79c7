// An index is an expression over loop variables. Those numbered past the loop's axes stand for registers, which is
// how a gathered index takes part in the same arithmetic.
#include "loops/loop_builder.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/indexing.h"
#include "ir/op_table.h"
#include "ir/ops.h"

namespace boxwright::loops {
namespace {

using Kind = Instruction::Kind;

/// Element `index` of `indices`, if that is a count that cannot reach `size`, and so needs no register and no check.
std::optional<Expr> counted_index(Value indices, Shape index, const Expr& size) {
  for (; is_affine_view(*indices.node); indices = indices->operands[0]) index = operand_index(*indices.node, index);
  if (!indices.is(Op::iota) || !less_equal(indices.shape()[0], size).is_true()) return std::nullopt;
  return index[0];
}

}  // namespace

LoopBuilder::LoopBuilder(const Shape& shape, Ints order, Locate locate)
    : order_(std::move(order)), locate_(std::move(locate)), index_(index_variables(shape)) {
  for (const int64_t axis : order_) bound_.loop.extents.push_back(argument(shape[axis]));
}

Argument LoopBuilder::argument(const Expr& e) {
  std::vector<Expr>& arguments = bound_.arguments;
  const auto at = static_cast<Argument>(std::ranges::find(arguments, e) - arguments.begin());
  if (at == std::ssize(arguments)) arguments.push_back(e);
  return at;
}

Register LoopBuilder::emit(Instruction instruction) {
  bound_.loop.body.push_back(std::move(instruction));
  return static_cast<Register>(bound_.loop.body.size()) - 1;
}

Register LoopBuilder::number(const Expr& e, DType dtype) {
  return emit({.kind = Kind::argument, .dtype = dtype, .argument = argument(e)});
}

Register LoopBuilder::integer_op(Op op, Register a, Register b) {
  return emit({.kind = Kind::compute, .dtype = DType::i64, .op = op, .operands = {a, b}});
}

Address LoopBuilder::address(const Expr& at) {
  AffineParts parts = affine_parts(at);
  Address result{.offset = argument(parts.offset)};
  for (const int64_t axis : order_) result.strides.push_back(argument(parts.strides[axis]));
  for (const auto& [variable, stride] : parts.strides) {
    if (variable < std::ssize(order_)) continue;
    auto term = static_cast<Register>(variable - std::ssize(order_));
    if (stride != 1) term = integer_op(Op::mul, term, number(stride, DType::i64));
    result.indirect = result.indirect ? integer_op(Op::add, *result.indirect, term) : term;
  }
  return result;
}

Expr LoopBuilder::variable_of(Register value) const { return loop_variable(std::ssize(order_) + value); }

Register LoopBuilder::position(const Expr& at) {
  Address where = address(at);
  const auto indirect = std::exchange(where.indirect, std::nullopt);
  const Register direct = emit({.kind = Kind::position, .dtype = DType::i64, .address = where});
  return indirect ? integer_op(Op::add, direct, *indirect) : direct;
}

Register LoopBuilder::read(Value value, const Shape& index) {
  if (const auto found = known_.find({value, index}); found != known_.end()) return found->second;
  const auto location = locate_(value);
  if (!location) return known_[{value, index}] = compute(value, index);

  const auto buffer =
      static_cast<int>(std::ranges::find(inputs_, location->storage, &Location::storage) - inputs_.begin());
  if (buffer == std::ssize(inputs_)) inputs_.push_back({location->storage});
  const Address at = address(location->offset + dot(index, location->strides(value.shape())));
  return known_[{value, index}] = emit({.kind = Kind::load, .dtype = value.dtype(), .buffer = buffer, .address = at});
}

Shape LoopBuilder::selected_index(const Node& node, const Values& indices, const Shape& index) {
  const int64_t rank = indices[0].rank();
  Shape selected;
  for (const Value source : indices) {
    const Expr& size = node.operands[0].shape()[selected.size()];
    if (const auto counted = counted_index(source, part(index, 0, rank), size)) {
      selected.push_back(*counted);
      continue;
    }
    const bool from_end = node.op == Op::gather ? node.as<ops::Gather>().from_end : node.as<ops::Scatter>().from_end;
    const Register checked = emit({.kind = Kind::index,
                                   .dtype = DType::i64,
                                   .operands = {read(source, part(index, 0, rank))},
                                   .argument = argument(size),
                                   .from_end = from_end});
    selected.push_back(variable_of(checked));
  }
  return joined(selected, tail(index, rank));
}

Register LoopBuilder::inner_sum(const Node& node, Shape index) {
  const Value x = node.operands[0];
  const int64_t axis = node.as<ops::Reduce>().axes.at(0);
  const Register counter = emit({.kind = Kind::counter, .dtype = DType::i64});
  index.insert(index.begin() + axis, variable_of(counter));
  const Register term = read(x, index);
  return emit(
      {.kind = Kind::sum, .dtype = x.dtype(), .operands = {term, counter}, .argument = argument(x.shape()[axis])});
}

Register LoopBuilder::compute(Value value, const Shape& index) {
  const Node& node = *value.node;
  if (node.op == Op::scalar) return number(node.as<ops::Scalar>().value, value.dtype());
  if (node.op == Op::iota) return position(index[0]);
  if (node.op == Op::gather) return read(node.operands[0], selected_index(node, tail(node.operands, 1), index));
  if (node.op == Op::reduce_sum) return inner_sum(node, index);
  if (has_trait(node.op, kView)) return read(node.operands[0], operand_index(node, index));

  ensure(has_trait(node.op, kPointwise), name_of(node.op), " cannot be computed inside a loop");
  std::vector<Register> operands;
  for (const Value operand : node.operands) operands.push_back(read(operand, index));
  return emit({.kind = Kind::compute, .dtype = value.dtype(), .op = node.op, .operands = operands});
}

Task LoopBuilder::store(const Node& node, Register result, int storage, const Expr& at) {
  bound_.loop.result = result;
  bound_.loop.store = address(at);
  const auto zero = std::ranges::find(bound_.arguments, Expr(0));
  if (zero != bound_.arguments.end()) bound_.loop.zero = static_cast<Argument>(zero - bound_.arguments.begin());
  return {&node, std::move(bound_), std::move(inputs_), {storage}};
}

Task LoopBuilder::scatter(const Node& node, Register result, const Location& tensor, const Shape& strides,
                          const Shape& target) {
  Scatter& scatter = bound_.loop.scatter.emplace(Scatter{.accumulate = node.as<ops::Scatter>().accumulate});
  for (int extent = 0; extent < std::ssize(order_); ++extent) {
    if (std::ranges::count(target, loop_variable(order_[extent])) > 0) scatter.apart.push_back(extent);
  }
  return store(node, result, tensor.storage, tensor.offset + dot(target, strides));
}

Task LoopBuilder::reduce(const Node& node, Register result, int storage, Reduction reduction) {
  bound_.loop.reduction = reduction;
  return store(node, result, storage, 0);
}

}  // namespace boxwright::loops
