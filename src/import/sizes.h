#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "import/witness.h"
#include "ir/builder.h"
#include "ir/expr_table.h"

namespace boxwright::import {

/// A question whose answer differs from call to call, in a capture that is for every call. The caller makes one of the
/// answers a fact, and asks again.
struct Undecided : std::exception {
  Undecided(Expr condition, std::optional<Expr> number) : condition(std::move(condition)), number(std::move(number)) {}

  Expr condition;              // It holds for the witness.
  std::optional<Expr> number;  // If the question was for its value.
};

/// Answers questions about sizes while a graph is captured, and records in it whatever an answer assumed.
///
/// An input's sizes have a hint: their value in the call being captured. A size that an op defines has none until
/// a question forces one, and then the graph so far is run to get it.
///
/// A capture for every call has no such call, but imagines one that takes the path at hand: the witness.
class Sizes {
 public:
  /// Runs a graph on the call's inputs, and gives the one element of each output.
  using Probe = std::function<std::vector<Number>(const Graph&)>;

  /// What is known on one path through the code.
  struct Knowledge {
    std::set<Expr> facts;
    std::optional<Witness> witness;
  };

  /// If `optimistic`, `presume` takes the usual case on trust when it has no hint. Without a probe, the capture is for
  /// every call.
  Sizes(Builder& builder, Probe probe, bool optimistic);

  Expr input_symbol(int64_t hint);
  Expr data_symbol(const std::optional<Expr>& bound);
  Expr item_symbol(ExprType type);

  /// The value in this call, if it is known without running anything.
  std::optional<Expr> hint(const Expr& e);
  /// The value in this call. Nothing is assumed.
  Expr evaluate(const Expr& e);
  /// The shape for a message: hints where there are any.
  Shape hinted(Shape shape);

  /// Whether `condition` holds in every call that gets this far.
  bool known(const Expr& condition) const;
  /// Whether `condition` holds in this call. Other calls are guarded to agree. May throw `Undecided`.
  bool decide(const Expr& condition);
  /// Like `decide`, for a condition that nearly always holds.
  bool presume(const Expr& condition);
  /// The value in this call, as a constant. Other calls are guarded to agree. May throw `Undecided`.
  Expr specialise(const Expr& e);
  /// Makes it an input error, now or in a later call, for `condition` to fail. Each "{}" takes one of `values`.
  void require(const Expr& condition, const std::string& message, const Shape& values = {});

  /// Whether the graph is for every call, and one is found that gets this far with `condition` true.
  bool is_possible(const Expr& condition) const;
  /// `e` for inputs of the witness's sizes.
  Expr for_these_inputs(const Expr& e);
  /// Up to `most` values that `e` can have here, the witness's first.
  Shape values_of(const Expr& e, int64_t most) const;
  /// For code that only runs if `condition` holds. Nothing is added to the graph.
  void assume(const Expr& condition);

  Knowledge knowledge;

 private:
  Expr unhinted(const Expr& symbol);
  void guard(const Expr& condition);
  void learn(const Expr& condition);
  void set_hint(const Expr& symbol, Number value);

  Builder& builder_;
  Probe probe_;
  bool optimistic_;
  int64_t next_symbol_ = 0;
  std::set<int64_t> hinted_;
  std::vector<Expr> unhinted_;
  ExprTable table_;
  ExprValues hints_{table_};
};

}  // namespace boxwright::import
