#include "import/sizes.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/ops.h"

namespace boxwright::import {

void Sizes::set_hint(const Expr& symbol, Number value) {
  hints_.bind(table_.add(symbol), value);
  hinted_.insert(symbol->number.i);
}

Expr Sizes::input_symbol(int64_t hint) {
  Expr symbol = Expr::size_symbol(next_symbol_++);
  set_hint(symbol, {.i = hint});
  return symbol;
}

Expr Sizes::data_symbol(const Expr& bound) { return unhinted_.emplace_back(Expr::size_symbol(next_symbol_++, bound)); }

Expr Sizes::item_symbol(ExprType type) { return unhinted_.emplace_back(Expr::free_symbol(next_symbol_++, type)); }

std::optional<Expr> Sizes::hint(const Expr& e) {
  if (e.is_constant()) return e;
  if (!std::ranges::includes(hinted_, e->symbols)) return std::nullopt;
  return Expr::constant(e->type, hints_.number(table_.add(e)));
}

Expr Sizes::evaluate(const Expr& e) {
  if (const auto value = hint(e)) return *value;

  // One run gives every symbol so far, which spares the next question a run of its own.
  Values outputs;
  for (const Expr& symbol : unhinted_) {
    outputs.push_back(builder_.scalar(symbol, symbol->type == ExprType::real ? DType::f64 : DType::i64));
  }
  const std::vector<Number> values = probe_(extract(builder_.graph, outputs, true));
  for (size_t i = 0; i < values.size(); ++i) set_hint(unhinted_[i], values[i]);
  unhinted_.clear();
  return hint(e).value();
}

Shape Sizes::hinted(Shape shape) {
  for (Expr& size : shape) size = hint(size).value_or(size);
  return shape;
}

bool Sizes::known(const Expr& condition) const { return condition.is_true() || facts_.contains(condition); }

void Sizes::learn(const Expr& condition) {
  facts_.insert(condition);
  if (condition->op == ExprOp::both) facts_.insert(condition->args.begin(), condition->args.end());
}

void Sizes::guard(const Expr& condition) {
  if (known(condition)) return;
  builder_.add(Op::guard, {}, ops::Guard{condition});
  learn(condition);
}

bool Sizes::decide(const Expr& condition) {
  if (known(condition) || known(negation(condition))) return known(condition);
  const bool holds = evaluate(condition).is_true();
  guard(holds ? condition : negation(condition));
  return holds;
}

bool Sizes::presume(const Expr& condition) {
  if (!optimistic_ || hint(condition) || known(condition) || known(negation(condition))) return decide(condition);
  guard(condition);
  return true;
}

Expr Sizes::specialise(const Expr& e) {
  Expr value = evaluate(e);
  const bool is_nan = equal(value, value).is_false();
  guard(is_nan ? negation(equal(e, e)) : equal(e, value));
  return value;
}

void Sizes::require(const Expr& condition, const std::string& message, const Shape& values) {
  if (known(condition)) return;
  if (const auto holds = hint(condition); holds && holds->is_false()) bad_input(fill_message(message, hinted(values)));
  builder_.add(Op::require, {}, ops::Require{condition, message, values});
  learn(condition);
}

}  // namespace boxwright::import
