// Ops that run regions, and those through which a region learns what it runs on. ir/regions.h builds them.
#pragma once

#include "ir/declaration.h"
#include "ir/ops/sources.h"

namespace boxwright::ops {

/// In a region, the operand of its node that has this index.
struct Argument {
  Source source;
  BOXWRIGHT_ATTRIBUTES(source)

  Types infer(const Values&) const { return source.type(); }
};
BOXWRIGHT_OP(argument, Argument, "", 0)

/// In the body of a map, the number of the iteration, from zero.
struct Iteration {
  Expr defines;
  BOXWRIGHT_ATTRIBUTES(defines)

  Types infer(const Values&) const;
  Shape defined_symbols() const { return {defines}; }
};
BOXWRIGHT_OP(iteration, Iteration, "", 0)

/// The sizes of a node's results that only running its regions can tell.
struct NewSizes {
  Shape defines;  // A symbol for each of the op's `inner_sizes`.
  BOXWRIGHT_ATTRIBUTES(defines)
};

/// The results of one of two regions, which agree in dtypes and ranks. A size that both can state in outer symbols is
/// selected by the condition.
struct If {
  Expr condition;
  Region then;
  Region otherwise;
  NewSizes sizes;
  BOXWRIGHT_ATTRIBUTES(condition, then, otherwise, sizes)

  /// Each other pair of sizes, once, in the order of the results and their axes.
  std::vector<Shape> inner_sizes() const;

  Types infer(const Values& operands) const;
  Shape defined_symbols() const { return sizes.defines; }
};
BOXWRIGHT_OP(if_, If, "operands?...", 0)

/// Runs the body `count` times. Its first results are carried: each is the next iteration's argument of that index, and
/// the operand is the first one's. Each other result is collected, by joining all iterations' along axis 0.
struct Map {
  Expr count;
  int64_t carried = 0;
  Region body;
  NewSizes sizes;
  bool reversed = false;  // The iterations run from the last, as a gradient's do. Nothing is then collected.
  BOXWRIGHT_ATTRIBUTES(count, carried, body, sizes, unsaved(reversed))

  /// Each length of a collected result that may differ between iterations, once and alone, in the results' order.
  std::vector<Shape> inner_sizes() const;

  Types infer(const Values& operands) const;
  Shape defined_symbols() const { return sizes.defines; }
  void require(const Node& node, Preconditions& p) const;
};
BOXWRIGHT_OP(map, Map, "operands?...", 0)

}  // namespace boxwright::ops
