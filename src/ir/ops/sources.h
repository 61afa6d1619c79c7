// Ops without operands.
#pragma once

#include <algorithm>

#include "ir/declaration.h"

namespace boxwright::ops {

/// A tensor from outside the graph.
struct Source {
  int64_t index = 0;
  DType dtype = DType::f32;
  Shape shape;
  BOXWRIGHT_ATTRIBUTES(index, dtype, shape)

  Types type() const {
    ensure(index >= 0, "negative index");
    return {{dtype, shape}};
  }
};

/// An argument of the call. It gives the symbols in its shape their values.
struct Input {
  Source source;
  BOXWRIGHT_ATTRIBUTES(source)

  Types infer(const Values&) const { return source.type(); }

  Shape defined_symbols() const {
    Shape symbols;
    std::ranges::copy_if(source.shape, std::back_inserter(symbols), &Expr::is_symbol);
    return symbols;
  }

  /// The simplifier trusts a symbol's range, so the node that defines it must keep to that.
  void require(const Node&, Preconditions& p) const {
    for (const Expr& size : source.shape) {
      p.require_known(size.is_constant() || (size.is_symbol() && size->range.low == 0 && !size->bound),
                      "an input's size must be a number or a size symbol without a bound");
    }
  }
};
BOXWRIGHT_OP(input, Input, "", 0)

/// A weight, which is the same from call to call.
struct Parameter {
  Source source;
  BOXWRIGHT_ATTRIBUTES(source)

  Types infer(const Values&) const { return source.type(); }

  void require(const Node&, Preconditions& p) const {
    p.require_known(is_static(source.shape), "a parameter's shape must be constant");
  }
};
BOXWRIGHT_OP(parameter, Parameter, "", 0)

struct Constant {
  DType dtype = DType::f32;
  Shape shape;
  std::string data;
  BOXWRIGHT_ATTRIBUTES(dtype, shape, data)

  Types infer(const Values&) const {
    const Type type{dtype, shape};
    ensure(element_count(shape) * byte_size(dtype) == data.size(), "the data does not fill ", type);
    return {type};
  }

  void require(const Node&, Preconditions& p) const {
    p.require_known(dtype != DType::boolean || std::ranges::all_of(data, [](char c) { return c == 0 || c == 1; }),
                    "a boolean is neither 0 nor 1");
  }
};
BOXWRIGHT_OP(constant, Constant, "", 0)

/// A tensor without axes.
struct Scalar {
  DType dtype = DType::f32;
  Expr value;
  BOXWRIGHT_ATTRIBUTES(dtype, value)

  Types infer(const Values&) const {
    ensure(value->type == scalar_type(dtype), "the value does not suit ", dtype);
    return {{dtype, {}}};
  }
};
BOXWRIGHT_OP(scalar, Scalar, "", kInLoops)

/// 0, 1, 2 and so on.
struct Iota {
  Expr size;
  BOXWRIGHT_ATTRIBUTES(size)

  Types infer(const Values&) const { return {{DType::i64, {size}}}; }
};
BOXWRIGHT_OP(iota, Iota, "", kInLoops)

}  // namespace boxwright::ops
