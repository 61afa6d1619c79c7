// Ops that give a symbol its value, check a condition, or draw random numbers.
#pragma once

#include "ir/declaration.h"

namespace boxwright::ops {

/// The one element of x, as a symbol.
struct Item {
  Expr defines;
  BOXWRIGHT_ATTRIBUTES(defines)

  Types infer(const Values& x) const {
    shape_of_rank(x[0], 0);
    ensure(defines.is_symbol() && defines->type == scalar_type(x[0].dtype()), "bad symbol ", defines);
    return {};
  }

  Shape defined_symbols() const { return {defines}; }

  void require(const Node&, Preconditions& p) const {
    p.require_known(defines->type == ExprType::boolean || defines->range.low < 0,
                    "an element can be any number, so is no size");
  }
};
BOXWRIGHT_OP(item, Item, "x", kKernel)

/// In a backward graph, a symbol with the value that the forward call gave it.
struct Given {
  Expr defines;
  BOXWRIGHT_ATTRIBUTES(defines)

  Types infer(const Values&) const {
    ensure(defines.is_symbol(), "'defines' must be a symbol");
    return {};
  }

  Shape defined_symbols() const { return {defines}; }
};
BOXWRIGHT_OP(given, Given, "", kUnsaved)

/// A tensor that the host's random number generator fills.
struct Draw {
  DType dtype = DType::f32;
  Shape shape;
  std::string distribution;
  Shape arguments;
  int64_t number = 0;   // Tells draws apart, so that none is merged with another.
  bool on_gpu = false;  // The generator is that of the GPU that the graph runs on.
  BOXWRIGHT_ATTRIBUTES(dtype, shape, distribution, arguments, number, on_gpu)

  Types infer(const Values&) const { return {{dtype, shape}}; }
};
BOXWRIGHT_OP(draw, Draw, "", kKernel | kEffect | kUnsaved)

/// What the graph assumes of a call. If it does not hold, the call needs another graph.
struct Guard {
  Expr condition;
  BOXWRIGHT_ATTRIBUTES(condition)

  Types infer(const Values&) const {
    ensure(condition->type == ExprType::boolean, "the condition must be a boolean");
    return {};
  }
};
BOXWRIGHT_OP(guard, Guard, "", kEffect)

/// What eager checks too. If it does not hold, the caller has made a mistake.
struct Require {
  Expr condition;
  std::string message;  // Each "{}" takes one of the values.
  Shape values;
  BOXWRIGHT_ATTRIBUTES(condition, message, values)

  Types infer(const Values& operands) const { return Guard{condition}.infer(operands); }
};
BOXWRIGHT_OP(require, Require, "", kEffect)

}  // namespace boxwright::ops
