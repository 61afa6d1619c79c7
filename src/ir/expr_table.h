#pragma once

#include <cstdint>
#include <exception>
#include <map>
#include <unordered_map>
#include <vector>

#include "ir/expr.h"

namespace boxwright {

/// Numbers the expressions of a program once, so that a call evaluates each at most once and looks nothing up.
class ExprTable {
 public:
  using Slot = int;

  Slot add(const Expr& e);
  std::vector<Slot> add_all(const std::vector<Expr>& exprs);

  const Expr& expr(Slot slot) const { return entries_[slot].expr; }

 private:
  friend class ExprValues;

  struct Entry {
    Expr expr;
    std::vector<Slot> args;
  };

  std::vector<Entry> entries_;
  std::unordered_map<Expr, Slot, ExprHash> slots_;
};

/// The values of a table's expressions during one call, computed on demand from the symbols bound so far.
/// A part that does not matter to `select`, `both` or `either` may divide by zero.
class ExprValues {
 public:
  explicit ExprValues(const ExprTable& table) : table_(table) {}

  void bind(ExprTable::Slot symbol, Number value);
  bool is_known(ExprTable::Slot slot) const { return slot < known_.size() && known_[slot]; }

  Number number(ExprTable::Slot slot);
  int64_t integer(ExprTable::Slot slot) { return number(slot).i; }

 private:
  Number connective(ExprTable::Slot slot);

  const ExprTable& table_;
  std::vector<Number> values_;
  std::vector<uint8_t> known_;
  std::vector<Number> stack_;
  std::map<ExprTable::Slot, std::exception_ptr> failures_;  // Of connectives, which would each be tried twice.
};

}  // namespace boxwright
