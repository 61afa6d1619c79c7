#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "import/argument.h"
#include "import/eager_memory.h"
#include "import/sizes.h"
#include "ir/half.h"
#include "ir/ops.h"
#include "ir/term.h"

namespace boxwright::import {

/// One ATen call being turned into primitives: its arguments, and PyTorch's rules for combining them.
class Call {
 public:
  /// What lasts from one call to the next.
  struct Context {
    Sizes& sizes;
    DType default_float;
    bool differentiable = false;
    int64_t draws = 0;
    bool draws_on_gpu = false;
    std::map<Value, Value> positions;  // Masks indexed before: using one twice must give one size.
  };

  Call(std::string name, Arguments arguments, Builder& builder, Context& context)
      : b(builder), sizes(context.sizes), name_(std::move(name)), arguments_(std::move(arguments)), context_(context) {}

  const std::string& name() const { return name_; }

  /// None if this overload has no such argument.
  const Argument& operator[](std::string_view name) const;
  const Argument& at(size_t position) const;
  bool has(std::string_view name) const { return !(*this)[name].is_none(); }
  Value self() const { return at(0).tensor(); }

  // These need a constant, and specialise the graph to get one.
  int64_t integer(const Argument& argument);
  int64_t integer(std::string_view name) { return integer((*this)[name]); }
  double real(std::string_view name);
  bool flag(std::string_view name) { return has(name) && integer(name) != 0; }
  Ints integers(std::string_view name);
  /// A list of `count` entries, of which one may stand for all.
  Ints integers(std::string_view name, int64_t count);
  /// Wraps a negative axis. A tensor without axes accepts 0 and -1.
  int64_t axis(int64_t axis, int64_t rank) const;
  int64_t axis(std::string_view name, int64_t rank) { return axis(integer(name), rank); }

  DType default_float() const { return context_.default_float; }
  DType dtype_or(DType otherwise) const { return has("dtype") ? (*this)["dtype"].dtype() : otherwise; }
  /// torch.result_type of tensors and numbers.
  DType common_dtype(const Argument::List& operands) const;
  DType floating(DType dtype) const { return is_float(dtype) ? dtype : default_float(); }

  /// A tensor or number as a value of `dtype`.
  Value value_of(const Argument& operand, DType dtype);
  /// Like `value_of`, for what a tensor is filled with: a number is rounded to a half type, which an operand is not.
  Value stored(const Argument& operand, DType dtype);
  /// A cast between a half type and float32 that the user did not ask for, and so need not round.
  Value carried_as(Value x, DType dtype);
  /// The operands as `dtype`, broadcast together.
  Values operands(const Argument::List& operands, DType dtype);
  Values broadcast(Values values);
  Shape broadcast_shapes(const Shape& first, const Shape& second);
  Value broadcast_to(Value x, const Shape& shape);
  /// `x`, known to have `size` along `axis`. `what` names that size in the error for when it has not.
  Value with_size(Value x, int64_t axis, const Expr& size, const std::string& what);
  /// `x`, known to have `shape`. `what` names `x` in the error for when it has not.
  Value with_shape(Value x, const Shape& shape, const std::string& what);
  /// `x` with every size a constant.
  Value with_static_shape(Value x);
  /// Checks that a size given as an argument is not negative.
  Shape checked_shape(const Argument& argument);

  /// The flat positions where `mask` is not zero.
  Value true_positions(Value mask);
  /// The one element of `x`, as a symbol.
  Expr item(Value x);

  /// The results of another op's rule. Arguments that are left out are None.
  Values apply(const std::string& name, Arguments arguments);

  void require(const Expr& condition, const std::string& message, const Shape& values = {});
  void require_rank(Value x, int64_t fewest, int64_t most, const std::string& what) const;
  void require_one_dtype(const Values& values) const;
  /// For ops whose kernels compute in float32 alone, which serves the half types too.
  void require_float32(const Values& values) const;
  Type hinted(Value x) const { return {x.dtype(), sizes.hinted(x.shape())}; }

  /// op(x, number), with the number as x's dtype.
  Value with_number(Op op, Value x, const Expr& number) { return b.add(op, {x, b.full_like(x, number)}); }

  /// Whether the graph will be differentiated. If not, the next two add nothing that is about gradients.
  bool differentiable() const { return context_.differentiable; }
  /// The value of `x`, whose gradient goes to `history`, or else nowhere.
  Value detached(Value x, std::optional<Value> history = std::nullopt);
  /// The minimum or maximum of two values, of which the first gets `share` (0 or 1) of the gradient at a tie.
  Value extreme(Op op, const Values& pair, int64_t share);

  /// Random numbers, from the `distribution` that is a method of PyTorch's tensors, or "randperm".
  Value draw(const std::string& distribution, const Shape& arguments, const Type& type);

  Builder& b;
  Sizes& sizes;
  const EagerMemory* memory = &kContiguousMemory;
  /// New contents for arguments, by name, that the op writes although its schema may not say so.
  std::map<std::string, Value> updates;

 private:
  Expr broadcast_size(const Expr& a, const Expr& b, const Values& all);

  std::string name_;
  Arguments arguments_;
  Context& context_;
};

DType promote(DType a, DType b);

constexpr bool computes_in_float32(DType dtype) { return dtype == DType::f32 || is_half(dtype); }

}  // namespace boxwright::import
