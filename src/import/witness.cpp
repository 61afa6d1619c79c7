#include "import/witness.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <random>
#include <set>
#include <unordered_set>

#include "ir/error.h"
#include "ir/expr_table.h"

namespace boxwright::import {
namespace {

constexpr int64_t kFarthestStep = 4096;  // Each integer this near to a symbol's value is tried.
constexpr int64_t kFarthestRepair = 64;
constexpr int kLargestPower = 24;
constexpr int kJointTries = 2000;
constexpr int kRepairs = 24;  // How many candidates may have other symbols changed to suit them.

/// A condition that can be tested quickly on many values.
class Formula {
 public:
  explicit Formula(const Expr& e) : root_(table_.add(e)) {
    std::unordered_set<Expr, ExprHash> seen;
    note(e, seen);
  }

  template <class Variables>
  Number number(const Variables& variables) const {
    ExprValues values(table_);
    for (const auto& [id, slot] : slots) values.bind(slot, variables.at(id).value);
    return values.number(root_);
  }

  /// A call in which it cannot be computed ends there, so is of no use either.
  template <class Variables>
  bool holds(const Variables& variables) const {
    try {
      return number(variables).i != 0;
    } catch (const Error&) {
      return false;
    }
  }

  std::map<int64_t, ExprTable::Slot> slots;  // Of its symbols, by id.
  std::set<double> constants;

 private:
  void note(const Expr& e, std::unordered_set<Expr, ExprHash>& seen) {
    if (!seen.insert(e).second) return;
    if (e.is_symbol()) slots[e->number.i] = table_.add(e);
    if (e->op == ExprOp::sum) constants.insert(static_cast<double>(e->number.i));
    if (const auto value = e.as_real(); value && !std::isnan(*value)) constants.insert(*value);
    for (const Expr& arg : e->args) note(arg, seen);
  }

  ExprTable table_;
  ExprTable::Slot root_;
};

/// Nearest first, so that an imagined image stays an ordinary one where it can.
std::vector<Number> integers_near(int64_t now, int64_t reach, const std::set<double>& landmarks) {
  std::vector<Number> values;
  for (int64_t step = 1; step <= reach; ++step) values.insert(values.end(), {{.i = now + step}, {.i = now - step}});
  const auto add_around = [&](int64_t at) {
    for (const int64_t value : {at, at - 1, at + 1, -at, -at - 1, -at + 1}) values.push_back({.i = value});
  };
  for (const double landmark : landmarks) {
    if (std::abs(landmark) < 0x1p48) add_around(static_cast<int64_t>(landmark));
  }
  for (int power = 0; power <= kLargestPower; ++power) add_around(int64_t{1} << power);
  return values;
}

std::vector<Number> reals_among(const std::set<double>& landmarks) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::vector<Number> values;
  double previous = 0;
  for (const double at : landmarks) {
    for (const double value : {at, at - 1, at + 1, (at + previous) / 2, -at}) values.push_back({.f = value});
    previous = at;
  }
  for (int step = 0; step <= 400; ++step) {
    for (const double unit : {0.01, -0.01, 1.0, -1.0}) values.push_back({.f = step * unit});
  }
  for (int power = -60; power <= 60; ++power) {
    for (const double sign : {1.0, -1.0}) values.push_back({.f = std::ldexp(sign, power)});
  }
  for (const double value : {kInfinity, -kInfinity, std::nan("")}) values.push_back({.f = value});
  return values;
}

}  // namespace

/// Changes one symbol of the target at a time, and then all of them at random. Facts that this breaks are mended by
/// changing other symbols.
class Witness::Search {
 public:
  Search(const Witness& witness, const Expr& target)
      : witness_(witness), target_(target), variables_(witness.variables_) {}

  std::optional<Variables> run() {
    if (target_.holds(variables_) || change_each() || change_all()) return std::move(variables_);
    return std::nullopt;
  }

 private:
  std::vector<Number> candidates(int64_t id, const Formula& formula, int64_t reach) const {
    const auto& [symbol, now] = variables_.at(id);
    if (symbol->type == ExprType::boolean) return {{.i = now.i == 0 ? 1 : 0}};
    std::set<double> landmarks = formula.constants;
    for (const auto& entry : formula.slots) {
      const Variable& other = variables_.at(entry.first);
      const double value = other.symbol->type == ExprType::real ? other.value.f : static_cast<double>(other.value.i);
      if (!std::isnan(value)) landmarks.insert(value);
    }
    if (symbol->type == ExprType::real) return reals_among(landmarks);
    std::vector<Number> values = integers_near(now.i, reach, landmarks);
    std::erase_if(values, [low = symbol->range.low](Number value) { return static_cast<double>(value.i) < low; });
    return values;
  }

  bool change_each() {
    for (auto at = target_.slots.rbegin(); at != target_.slots.rend(); ++at) {
      const Number before = variables_.at(at->first).value;
      repairs_ = kRepairs;
      for (const Number value : candidates(at->first, target_, kFarthestStep)) {
        variables_.at(at->first).value = value;
        if (is_solved()) return true;
      }
      variables_.at(at->first).value = before;
    }
    return false;
  }

  bool change_all() {
    if (target_.slots.size() < 2) return false;
    std::map<int64_t, std::vector<Number>> choices;
    for (const auto& entry : target_.slots) {
      choices[entry.first] = candidates(entry.first, target_, kFarthestRepair);
      choices[entry.first].push_back(variables_.at(entry.first).value);
    }
    std::mt19937 random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): an export must repeat.
    repairs_ = kRepairs;
    for (int tries = 0; tries < kJointTries; ++tries) {
      const auto shared = static_cast<int64_t>(random() % 64);
      for (const auto& [id, values] : choices) {
        Variable& variable = variables_.at(id);
        const std::array options{shared, shared * 32, static_cast<int64_t>(random() % 3)};
        const size_t option = random() % (options.size() + 2);
        const bool is_round = variable.symbol->type == ExprType::integer && option < options.size();
        variable.value = is_round ? Number{.i = options.at(option)} : values[random() % values.size()];
      }
      if (is_solved()) return true;
    }
    return false;
  }

  bool is_solved() {
    if (!target_.holds(variables_)) return false;
    if (!broken_fact()) return true;
    if (repairs_-- <= 0) return false;
    const Variables before = variables_;
    std::set<int64_t> changed;
    while (const Formula* fact = broken_fact()) {
      if (!mend(*fact, changed)) {
        variables_ = before;
        return false;
      }
    }
    return true;
  }

  /// Each symbol is changed at most once, so that mending ends.
  bool mend(const Formula& fact, std::set<int64_t>& changed) {
    for (auto at = fact.slots.rbegin(); at != fact.slots.rend(); ++at) {
      if (changed.contains(at->first)) continue;
      const Number before = variables_.at(at->first).value;
      for (const Number value : candidates(at->first, fact, kFarthestRepair)) {
        variables_.at(at->first).value = value;
        if (fact.holds(variables_) && target_.holds(variables_)) return changed.insert(at->first).second;
      }
      variables_.at(at->first).value = before;
    }
    return false;
  }

  /// The one that broke last is tried first.
  const Formula* broken_fact() {
    const std::vector<Expr>& facts = witness_.facts_;
    const auto has_changed = [&](int64_t id) {
      return variables_.at(id).value.i != witness_.variables_.at(id).value.i;
    };
    for (size_t step = 0; step < facts.size(); ++step) {
      const size_t at = (last_broken_ + step) % facts.size();
      if (std::ranges::none_of(facts[at]->symbols, has_changed)) continue;
      const Formula& fact = facts_.try_emplace(at, facts[at]).first->second;
      if (!fact.holds(variables_)) {
        last_broken_ = at;
        return &fact;
      }
    }
    return nullptr;
  }

  const Witness& witness_;
  Formula target_;
  Variables variables_;
  std::map<size_t, Formula> facts_;
  size_t last_broken_ = 0;
  int repairs_ = 0;
};

void Witness::add_symbol(const Expr& symbol, Number value) {
  if (symbol->bound) {
    value.i = std::clamp<int64_t>(value_of(*symbol->bound)->number.i, 0, value.i);
    // The simplifier would know it to be true.
    facts_.push_back(
        Expr::raw({.op = ExprOp::less_equal, .type = ExprType::boolean, .args = {symbol, *symbol->bound}}));
  }
  variables_[symbol->number.i] = {symbol, value};
}

bool Witness::covers(const Expr& e) const {
  return std::ranges::all_of(e->symbols, [&](int64_t id) { return variables_.contains(id); });
}

Expr Witness::value_of(const Expr& e) const {
  if (!covers(e)) unsupported("a size from within a branch or a loop is used after it");
  return Expr::constant(e->type, Formula(e).number(variables_));
}

bool Witness::assume(const Expr& condition) {
  std::optional<Variables> found = search(condition);
  if (!found) return false;
  variables_ = std::move(*found);
  facts_.push_back(condition);
  return true;
}

std::optional<Witness::Variables> Witness::search(const Expr& condition) const {
  if (!covers(condition)) unsupported("a size from within a branch or a loop is used after it");
  return Search(*this, condition).run();
}

}  // namespace boxwright::import
