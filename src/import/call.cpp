#include "import/call.h"

#include <algorithm>
#include <array>

#include "import/known_elements.h"
#include "import/rules.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::import {
namespace {

int category(DType dtype) { return is_float(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

/// `x`, with another expression for the size of `axis`. A check has made sure that the two are equal.
Value retyped(Builder& b, Value x, int64_t axis, const Expr& size) {
  // A slice fuses into a loop. But of what is in memory anyway, only a reshape is known to leave no gaps.
  const Value source = x.is(Op::reshape) ? x->operands[0] : x;
  if (has_trait(source->op, kInLoops)) return b.slice(x, axis, 0, size);
  Shape shape = x.shape();
  shape[axis] = size;
  return b.reshape(x, shape);
}

}  // namespace

DType promote(DType a, DType b) {
  if (a > b) std::swap(a, b);
  if (a == DType::u8 && b == DType::i8) return DType::i16;
  if (a == DType::f16 && b == DType::bf16) return DType::f32;
  return b;
}

const Argument& Call::operator[](std::string_view name) const {
  return at(std::ranges::find(arguments_, name, &NamedArgument::name) - arguments_.begin());
}

const Argument& Call::at(size_t position) const {
  static const Argument none;
  return position < arguments_.size() ? arguments_[position].argument : none;
}

int64_t Call::integer(const Argument& argument) {
  return sizes.specialise(convert(argument.number(), ExprType::integer)).as_int().value();
}

double Call::real(std::string_view name) { return sizes.specialise((*this)[name].number()).as_real().value(); }

Ints Call::integers(std::string_view name) {
  Ints values;
  for (const Argument& item : (*this)[name].list()) values.push_back(integer(item));
  return values;
}

Ints Call::integers(std::string_view name, int64_t count) {
  Ints values = integers(name);
  if (values.size() == 1) values.resize(count, values[0]);
  if (values.size() != count) bad_input(name_, ": expected 1 or ", count, " values for ", name, ", got ", values);
  return values;
}

int64_t Call::axis(int64_t axis, int64_t rank) const {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (axis < -count || axis >= count) {
    bad_input(name_, ": dimension ", axis, " is out of range for a tensor of ", rank, " dimensions");
  }
  return axis < 0 ? axis + count : axis;
}

DType Call::common_dtype(const Argument::List& operands) const {
  // Tensors with axes, those without, and numbers. A later kind only counts if it is of a higher category.
  std::array<std::optional<DType>, 3> kinds;
  for (const Argument& operand : operands) {
    if (operand.is_none()) continue;
    std::optional<DType>& kind = kinds[!operand.is_tensor() ? 2 : operand.tensor().rank() == 0 ? 1 : 0];
    const DType dtype = operand.is_tensor()                           ? operand.tensor().dtype()
                        : operand.number()->type == ExprType::real    ? default_float()
                        : operand.number()->type == ExprType::integer ? DType::i64
                                                                      : DType::boolean;
    kind = promote(kind.value_or(dtype), dtype);
  }
  std::optional<DType> result;
  for (const auto& kind : kinds) {
    if (kind && (!result || category(*kind) > category(*result))) result = kind;
  }
  return result.value_or(default_float());
}

Value Call::value_of(const Argument& operand, DType dtype) {
  return operand.is_tensor() ? b.cast(operand.tensor(), dtype) : b.scalar(operand.number(), dtype);
}

Value Call::stored(const Argument& operand, DType dtype) {
  return b.cast(value_of(operand, is_half(dtype) && !operand.is_tensor() ? DType::f32 : dtype), dtype);
}

Value Call::carried_as(Value x, DType dtype) {
  return x.dtype() == dtype ? x : b.add(Op::cast, {x}, ops::Cast{.dtype = dtype, .implicit = true});
}

Values Call::operands(const Argument::List& operands, DType dtype) {
  Values values;
  for (const Argument& operand : operands) {
    // A float tensor that promotion narrows has no axes, and counts as a number.
    const bool narrowed = is_half(dtype) && operand.is_tensor() && is_float(operand.tensor().dtype());
    values.push_back(narrowed ? carried_as(operand.tensor(), dtype) : value_of(operand, dtype));
  }
  return broadcast(values);
}

Expr Call::broadcast_size(const Expr& a, const Expr& b, const Values& all) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  // x[:, :1] is min(1, n) wide. It is meant to stretch, even in a call where the other size happens to be 1 too.
  const auto stretches = [&](const Expr& own, const Expr& other) {
    if (!sizes.known(less_equal(own, 1)) || sizes.known(less_equal(other, 1))) return false;
    return sizes.hint(own) == Expr(1) && sizes.decide(equal(own, 1));
  };
  if (stretches(a, b)) return b;
  if (stretches(b, a)) return a;
  if (sizes.presume(equal(a, b))) return b.is_constant() ? b : a;
  if (sizes.decide(equal(a, 1))) return b;
  if (sizes.decide(equal(b, 1))) return a;
  std::vector<Shape> shapes;
  for (const Value value : all) shapes.push_back(sizes.hinted(value.shape()));
  bad_input(name_, ": cannot broadcast shapes ", shapes, ": sizes ", sizes.evaluate(a), " and ", sizes.evaluate(b),
            " differ, and neither is 1");
}

Values Call::broadcast(Values values) {
  Shape shape;
  for (const Value value : values) {
    if (value.rank() > std::ssize(shape)) shape.insert(shape.begin(), value.rank() - shape.size(), 1);
    const int64_t lead = std::ssize(shape) - value.rank();
    for (int64_t i = 0; i < value.rank(); ++i)
      shape[lead + i] = broadcast_size(shape[lead + i], value.shape()[i], values);
  }
  for (Value& value : values) value = broadcast_to(value, shape);
  return values;
}

Shape Call::broadcast_shapes(const Shape& first, const Shape& second) {
  return broadcast({b.full(first, 0, DType::boolean), b.full(second, 0, DType::boolean)})[0].shape();
}

Value Call::broadcast_to(Value x, const Shape& shape) {
  const Type original = x.type();
  const auto refuse = [&] {
    bad_input(name_, ": cannot broadcast shape ", sizes.hinted(original.shape), " to ", sizes.hinted(shape));
  };
  const int64_t lead = std::ssize(shape) - x.rank();
  if (lead < 0) refuse();
  for (int64_t i = 0; i < x.rank(); ++i) {
    const Expr& size = original.shape[i];
    if (size == 1 || size == shape[lead + i]) continue;
    const bool same = !sizes.known(equal(size, 1)) && sizes.presume(equal(size, shape[lead + i]));
    if (!same && !sizes.decide(equal(size, 1))) refuse();
    x = retyped(b, x, i, same ? shape[lead + i] : 1);
  }
  return b.expand(x, shape);
}

Value Call::with_size(Value x, int64_t axis, const Expr& size, const std::string& what) {
  require(equal(x.shape()[axis], size), "expected {} " + what + ", got {}", {size, x.shape()[axis]});
  return retyped(b, x, axis, size);
}

Value Call::with_shape(Value x, const Shape& shape, const std::string& what) {
  require_rank(x, std::ssize(shape), std::ssize(shape), what);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x = with_size(x, axis, shape[axis], join_text("elements in dimension ", axis, " of ", what));
  }
  return x;
}

Value Call::with_static_shape(Value x) {
  for (int64_t axis = 0; axis < x.rank(); ++axis) x = retyped(b, x, axis, sizes.specialise(x.shape()[axis]));
  return x;
}

Shape Call::checked_shape(const Argument& argument) {
  Shape shape = argument.numbers();
  for (const Expr& size : shape) require(less_equal(0, size), "a size cannot be negative, got {}", {size});
  return shape;
}

Value Call::true_positions(Value mask) {
  const auto [entry, is_new] = context_.positions.try_emplace(mask);
  if (is_new) {
    const Expr count = sizes.data_symbol(element_count(mask.shape()));
    entry->second = b.add(Op::nonzero, {b.cast(mask, DType::boolean)}, ops::Nonzero{{count}});
  }
  return entry->second;
}

Expr Call::item(Value x) {
  const Expr count = element_count(x.shape());
  require(equal(count, 1), "expected a tensor of one element, got {}", {count});
  const Value element = b.reshape(x, {});
  // A size that was put in a tensor is still that size.
  const bool exact = element.dtype() == DType::i64 || element.dtype() == DType::f64;
  if (const auto value = uniform_value(element); value && exact) return *value;
  if (const auto value = known_element(element)) return *value;

  Expr symbol = sizes.item_symbol(scalar_type(element.dtype()));
  b.add(Op::item, {element}, ops::Item{symbol});
  return symbol;
}

Values Call::apply(const std::string& name, Arguments arguments) {
  Call inner(name, std::move(arguments), b, context_);
  return all_rules().by_name.at(name).build(inner);
}

Value Call::detached(Value x, std::optional<Value> history) {
  if (!differentiable() || !is_float(x.dtype())) return x;
  return b.add(Op::detach, history ? Values{x, *history} : Values{x});
}

Value Call::extreme(Op op, const Values& pair, int64_t share) {
  return b.add(op, pair, ops::Extremum{differentiable() ? std::optional(share != 0) : std::nullopt});
}

Value Call::draw(const std::string& distribution, const Shape& arguments, const Type& type) {
  return b.add(Op::draw, {},
               ops::Draw{type.dtype, type.shape, distribution, arguments, context_.draws++, context_.draws_on_gpu});
}

void Call::require(const Expr& condition, const std::string& message, const Shape& values) {
  if (!condition.is_true()) sizes.require(condition, name_ + ": " + message, values);
}

void Call::require_rank(Value x, int64_t fewest, int64_t most, const std::string& what) const {
  if (x.rank() >= fewest && x.rank() <= most) return;
  bad_input(name_, ": expected ", what, " to have ", fewest, fewest == most ? "" : join_text(" to ", most),
            " dimensions, got ", hinted(x));
}

void Call::require_one_dtype(const Values& values) const {
  for (const Value value : values) {
    if (value.dtype() != values[0].dtype()) {
      bad_input(name_, ": expected operands of one dtype, got ", values[0].dtype(), " and ", value.dtype());
    }
  }
}

void Call::require_float32(const Values& values) const {
  require_one_dtype(values);
  if (!computes_in_float32(values[0].dtype())) unsupported(name_, ": ", values[0].dtype(), " is not compiled");
}

}  // namespace boxwright::import
