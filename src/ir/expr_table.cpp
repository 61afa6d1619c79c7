#include "ir/expr_table.h"

#include <algorithm>

#include "ir/error.h"

namespace boxwright {

ExprTable::Slot ExprTable::add(const Expr& e) {
  if (const auto found = slots_.find(e); found != slots_.end()) return found->second;
  entries_.push_back({e, add_all(e->args)});
  return slots_[e] = static_cast<Slot>(entries_.size()) - 1;
}

std::vector<ExprTable::Slot> ExprTable::add_all(const std::vector<Expr>& exprs) {
  std::vector<Slot> slots(exprs.size());
  std::ranges::transform(exprs, slots.begin(), [this](const Expr& e) { return add(e); });
  return slots;
}

void ExprValues::bind(ExprTable::Slot symbol, Number value) {
  values_.resize(table_.entries_.size());
  known_.resize(table_.entries_.size());
  values_[symbol] = value;
  known_[symbol] = 1;
}

// The simplifier sorts the operands, so the one that protects the other may come second.
Number ExprValues::connective(ExprTable::Slot slot) {
  if (const auto found = failures_.find(slot); found != failures_.end()) std::rethrow_exception(found->second);
  const ExprTable::Entry& entry = table_.entries_[slot];
  const bool decisive = entry.expr->op == ExprOp::either;
  std::exception_ptr failure;
  for (const ExprTable::Slot arg : entry.args) {
    try {
      if ((integer(arg) != 0) == decisive) return {.i = decisive};
    } catch (const Error& error) {
      if (error.kind != ErrorKind::input) throw;
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failures_[slot] = failure);
  return {.i = !decisive};
}

Number ExprValues::number(ExprTable::Slot slot) {
  if (is_known(slot)) return values_[slot];
  const ExprTable::Entry& entry = table_.entries_[slot];
  if (entry.expr->op == ExprOp::select) {
    // The branch not taken may divide by zero.
    bind(slot, number(entry.args[integer(entry.args[0]) ? 1 : 2]));
    return values_[slot];
  }
  if (entry.expr->op == ExprOp::both || entry.expr->op == ExprOp::either) {
    bind(slot, connective(slot));
    return values_[slot];
  }
  for (const ExprTable::Slot arg : entry.args) number(arg);
  stack_.clear();
  for (const ExprTable::Slot arg : entry.args) stack_.push_back(values_[arg]);
  bind(slot, compute(*entry.expr.operator->(), stack_));
  return values_[slot];
}

}  // namespace boxwright
