#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "ir/builder.h"
#include "ir/expr_table.h"

namespace boxwright::import {

/// Answers questions about sizes while a graph is captured, and records in it whatever an answer assumed.
///
/// An input's sizes have a hint: their value in the call being captured. A size that an op defines has none until
/// a question forces one, and then the graph so far is run to get it.
class Sizes {
 public:
  /// Runs a graph on the call's inputs, and gives the one element of each output.
  using Probe = std::function<std::vector<Number>(const Graph&)>;

  /// If `optimistic`, `presume` takes the usual case on trust when it has no hint.
  Sizes(Builder& builder, Probe probe, bool optimistic)
      : builder_(builder), probe_(std::move(probe)), optimistic_(optimistic) {}

  Expr input_symbol(int64_t hint);
  Expr data_symbol(const Expr& bound);
  Expr item_symbol(ExprType type);

  /// The value in this call, if it is known without running anything.
  std::optional<Expr> hint(const Expr& e);
  /// The value in this call. Nothing is assumed.
  Expr evaluate(const Expr& e);
  /// The shape for a message: hints where there are any.
  Shape hinted(Shape shape);

  /// Whether `condition` holds in every call that gets this far.
  bool known(const Expr& condition) const;
  /// Whether `condition` holds in this call. Other calls are guarded to agree.
  bool decide(const Expr& condition);
  /// Like `decide`, for a condition that nearly always holds.
  bool presume(const Expr& condition);
  /// The value in this call, as a constant. Other calls are guarded to agree.
  Expr specialise(const Expr& e);
  /// Makes it an input error, now or in a later call, for `condition` to fail. Each "{}" takes one of `values`.
  void require(const Expr& condition, const std::string& message, const Shape& values = {});

 private:
  void guard(const Expr& condition);
  void learn(const Expr& condition);
  void set_hint(const Expr& symbol, Number value);

  Builder& builder_;
  Probe probe_;
  bool optimistic_;
  int64_t next_symbol_ = 0;
  std::set<int64_t> hinted_;
  std::vector<Expr> unhinted_;
  std::set<Expr> facts_;
  ExprTable table_;
  ExprValues hints_{table_};
};

}  // namespace boxwright::import
