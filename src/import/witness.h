#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace boxwright::import {

/// A value for each symbol, under which the facts so far hold: an imagined call that reaches this point of the code.
///
/// Another such call is found by search, beginning near this one. What is found is certain. What is not found may
/// still exist, so a caller that takes a condition for impossible must have each call check that.
class Witness {
 public:
  /// `value` is kept within the symbol's bound.
  void add_symbol(const Expr& symbol, Number value);
  /// Whether it has a value for every symbol of `e`.
  bool covers(const Expr& e) const;
  Expr value_of(const Expr& e) const;

  bool is_possible(const Expr& condition) const { return search(condition).has_value(); }
  /// Makes `condition` a fact, changing values if need be. If no values are found for it, nothing changes.
  bool assume(const Expr& condition);

 private:
  struct Variable {
    Expr symbol;
    Number value;
  };
  using Variables = std::map<int64_t, Variable>;
  class Search;

  std::optional<Variables> search(const Expr& condition) const;

  Variables variables_;
  std::vector<Expr> facts_;
};

}  // namespace boxwright::import
