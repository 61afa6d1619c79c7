#include "import/sizes.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/ops.h"

namespace boxwright::import {

Sizes::Sizes(Builder& builder, Probe probe, bool optimistic)
    : builder_(builder), probe_(std::move(probe)), optimistic_(optimistic) {
  if (!probe_) knowledge.witness.emplace();
}

void Sizes::set_hint(const Expr& symbol, Number value) {
  if (knowledge.witness) knowledge.witness->add_symbol(symbol, value);
  hints_.bind(table_.add(symbol), value);
  hinted_.insert(symbol->number.i);
}

Expr Sizes::input_symbol(int64_t hint) {
  Expr symbol = Expr::size_symbol(next_symbol_++);
  set_hint(symbol, {.i = hint});
  return symbol;
}

Expr Sizes::unhinted(const Expr& symbol) {
  if (!knowledge.witness) return unhinted_.emplace_back(symbol);
  constexpr int64_t kOrdinaryCount = 5;
  const Number count{.i = symbol->type == ExprType::boolean ? 1 : kOrdinaryCount};
  knowledge.witness->add_symbol(symbol, symbol->type == ExprType::real ? Number{.f = 0.5} : count);
  return symbol;
}

Expr Sizes::data_symbol(const std::optional<Expr>& bound) { return unhinted(Expr::size_symbol(next_symbol_++, bound)); }

Expr Sizes::item_symbol(ExprType type) { return unhinted(Expr::free_symbol(next_symbol_++, type)); }

std::optional<Expr> Sizes::hint(const Expr& e) {
  if (e.is_constant()) return e;
  if (!std::ranges::includes(hinted_, e->symbols)) return std::nullopt;
  return knowledge.witness ? knowledge.witness->value_of(e) : Expr::constant(e->type, hints_.number(table_.add(e)));
}

Expr Sizes::evaluate(const Expr& e) {
  if (knowledge.witness) return knowledge.witness->value_of(e);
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

bool Sizes::known(const Expr& condition) const { return condition.is_true() || knowledge.facts.contains(condition); }

void Sizes::learn(const Expr& condition) {
  knowledge.facts.insert(condition);
  if (condition->op == ExprOp::both) knowledge.facts.insert(condition->args.begin(), condition->args.end());
}

void Sizes::guard(const Expr& condition) {
  if (known(condition)) return;
  builder_.add(Op::guard, {}, ops::Guard{condition});
  learn(condition);
}

bool Sizes::decide(const Expr& condition) {
  if (known(condition) || known(negation(condition))) return known(condition);
  const bool holds = evaluate(condition).is_true();
  const Expr outcome = holds ? condition : negation(condition);
  if (is_possible(holds ? negation(condition) : condition)) throw Undecided(outcome, std::nullopt);
  guard(outcome);
  return holds;
}

bool Sizes::presume(const Expr& condition) {
  if (known(condition) || known(negation(condition))) return known(condition);
  const auto holds = hint(condition);
  if (!(holds ? holds->is_true() : optimistic_)) return decide(condition);
  if (knowledge.witness && !knowledge.witness->assume(condition)) return decide(condition);
  guard(condition);
  return true;
}

namespace {

Expr has_value(const Expr& e, const Expr& value) {
  const bool is_nan = equal(value, value).is_false();
  return is_nan ? negation(equal(e, e)) : equal(e, value);
}

}  // namespace

Expr Sizes::specialise(const Expr& e) {
  Expr value = evaluate(e);
  const Expr outcome = has_value(e, value);
  if (!known(outcome) && is_possible(negation(outcome))) throw Undecided(outcome, e);
  guard(outcome);
  return value;
}

void Sizes::require(const Expr& condition, const std::string& message, const Shape& values) {
  if (known(condition)) return;
  const bool can_hold = knowledge.witness && knowledge.witness->assume(condition);
  const auto holds = can_hold ? std::nullopt : hint(condition);
  if (holds && holds->is_false()) bad_input(fill_message(message, hinted(values)));
  builder_.add(Op::require, {}, ops::Require{condition, message, values});
  learn(condition);
}

bool Sizes::is_possible(const Expr& condition) const {
  return knowledge.witness && !known(negation(condition)) && knowledge.witness->is_possible(condition);
}

Expr Sizes::for_these_inputs(const Expr& e) {
  return substitute(e, [&](const Expr& symbol) { return hint(symbol); });
}

Shape Sizes::values_of(const Expr& e, int64_t most) const {
  Witness witness = knowledge.witness.value();
  Shape values{witness.value_of(e)};
  while (std::ssize(values) < most && witness.assume(negation(has_value(e, values.back())))) {
    values.push_back(witness.value_of(e));
  }
  return values;
}

void Sizes::assume(const Expr& condition) {
  if (!knowledge.witness.value().assume(condition)) unsupported("no call is found in which ", condition);
  learn(condition);
}

}  // namespace boxwright::import
