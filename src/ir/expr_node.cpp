// What an expression node is and means: identity, order, range and value. expr.cpp decides which nodes are made.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <iterator>
#include <limits>
#include <set>

#include "ir/checked.h"
#include "ir/error.h"
#include "ir/expr.h"

namespace boxwright {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kDeepest = 2000;  // Whatever walks an expression recurses.
constexpr Interval kAnything{-kInfinity, kInfinity};

constexpr std::array<std::string_view, 25> kNames{
    "constant",   "symbol",   "sum",      "product",    "floor_div", "min",      "max",   "select", "to_real",
    "to_integer", "real_add", "real_sub", "real_mul",   "real_div",  "real_pow", "floor", "ceil",   "round",
    "sqrt",       "equal",    "less",     "less_equal", "not",       "both",     "either"};

/// Doubles hold integers exactly only so far; past that, a bound is weakened until it is certain.
Interval certain(Interval range) {
  constexpr double kExact = 0x1p52;
  return {range.low < -kExact ? -kInfinity : std::min(range.low, kExact),
          range.high > kExact ? kInfinity : std::max(range.high, -kExact)};
}

Interval times(Interval a, Interval b) {
  const auto product = [](double x, double y) { return x == 0 || y == 0 ? 0.0 : x * y; };
  const auto [low, high] =
      std::minmax({product(a.low, b.low), product(a.low, b.high), product(a.high, b.low), product(a.high, b.high)});
  return certain({low, high});
}

Interval range_of(const ExprNode& node) {
  const auto arg = [&](int i) { return node.args[i]->range; };
  if (node.op == ExprOp::constant) {
    const double value = node.type == ExprType::real ? node.number.f : static_cast<double>(node.number.i);
    return std::isnan(value) ? kAnything : certain({value, value});
  }
  if (node.type == ExprType::boolean) return {0, 1};
  switch (node.op) {
    case ExprOp::symbol:
      return node.range;
    case ExprOp::sum: {
      Interval total = Expr(node.number.i)->range;
      for (size_t i = 0; i < node.args.size(); ++i) {
        const Interval term = times(arg(i), Expr(node.coefficients[i])->range);
        total = certain({total.low + term.low, total.high + term.high});
      }
      return total;
    }
    case ExprOp::product: {
      Interval total{1, 1};
      for (const Expr& factor : node.args) total = times(total, factor->range);
      return total;
    }
    case ExprOp::floor_div:
      if (const auto divisor = node.args[1].as_real(); divisor && *divisor > 0) {
        return {std::floor(arg(0).low / *divisor), std::floor(arg(0).high / *divisor)};
      }
      return arg(0).low >= 0 && arg(1).low >= 0 ? Interval{0, arg(0).high} : kAnything;
    case ExprOp::minimum:
    case ExprOp::maximum:
      if (node.type == ExprType::real) break;
      return node.op == ExprOp::minimum
                 ? Interval{std::min(arg(0).low, arg(1).low), std::min(arg(0).high, arg(1).high)}
                 : Interval{std::max(arg(0).low, arg(1).low), std::max(arg(0).high, arg(1).high)};
    case ExprOp::select:
      return {std::min(arg(1).low, arg(2).low), std::max(arg(1).high, arg(2).high)};
    case ExprOp::real_sub:
      return kAnything;
    default:
      break;
  }
  // Of reals, only the sign is followed.
  const bool non_negative = std::ranges::all_of(node.args, [](const Expr& e) { return e->range.low >= 0; });
  return non_negative && node.op != ExprOp::real_pow ? Interval{0, kInfinity} : kAnything;
}

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

using EqualPairs = std::set<std::pair<const ExprNode*, const ExprNode*>>;

/// Deep parts that prove equal are noted in `known`, or else comparing shared ones would take exponential time.
std::strong_ordering compare(const Expr& a, const Expr& b, EqualPairs& known) {
  constexpr int kNotedFromDepth = 6;
  const std::pair pair(a.operator->(), b.operator->());
  if (pair.first == pair.second) return std::strong_ordering::equal;
  const auto key = [](const Expr& e) { return std::tuple(e->op, std::bit_cast<int64_t>(e->number), e->hash, e->type); };
  if (const auto order = key(a) <=> key(b); order != 0) return order;
  if (const auto order = a->coefficients <=> b->coefficients; order != 0) return order;
  if (known.contains(pair)) return std::strong_ordering::equal;
  const auto order =
      std::lexicographical_compare_three_way(a->args.begin(), a->args.end(), b->args.begin(), b->args.end(),
                                             [&](const Expr& x, const Expr& y) { return compare(x, y, known); });
  if (order == 0 && a->depth >= kNotedFromDepth) known.insert(pair);
  return order;
}

Number integer(int64_t value) { return {.i = value}; }
Number real(double value) { return {.f = value}; }

Number compute_real(ExprOp op, double a, double b) {
  switch (op) {
    case ExprOp::minimum:
      return real(b < a ? b : a);
    case ExprOp::maximum:
      return real(b > a ? b : a);
    case ExprOp::to_integer:
      if (!(std::abs(a) < 0x1p63)) bad_input("size arithmetic: cannot convert ", a, " to an integer");
      return integer(static_cast<int64_t>(a));
    case ExprOp::real_add:
      return real(a + b);
    case ExprOp::real_sub:
      return real(a - b);
    case ExprOp::real_mul:
      return real(a * b);
    case ExprOp::real_div:
      if (b == 0) bad_input("size arithmetic: division by zero");
      return real(a / b);
    case ExprOp::real_pow:
      return real(std::pow(a, b));
    case ExprOp::real_floor:
      return real(std::floor(a));
    case ExprOp::real_ceil:
      return real(std::ceil(a));
    case ExprOp::real_round:
      return real(std::nearbyint(a));
    case ExprOp::real_sqrt:
      return real(std::sqrt(a));
    case ExprOp::equal:
      return integer(a == b);
    case ExprOp::less:
      return integer(a < b);
    case ExprOp::less_equal:
      return integer(a <= b);
    default:
      fail(ErrorKind::internal, "cannot compute ", name_of(op), " of reals");
  }
}

Number compute_integer(ExprOp op, int64_t a, int64_t b) {
  switch (op) {
    case ExprOp::floor_div:
      return integer(checked_floor_div(a, b));
    case ExprOp::minimum:
      return integer(std::min(a, b));
    case ExprOp::maximum:
      return integer(std::max(a, b));
    case ExprOp::to_real:
      return real(static_cast<double>(a));
    case ExprOp::equal:
      return integer(a == b);
    case ExprOp::less_equal:
      return integer(a <= b);
    case ExprOp::negation:
      return integer(a == 0);
    case ExprOp::both:
      return integer(a & b);
    case ExprOp::either:
      return integer(a | b);
    default:
      fail(ErrorKind::internal, "cannot compute ", name_of(op), " of integers");
  }
}

}  // namespace

Expr Expr::raw(ExprNode node) {
  node.range = range_of(node);
  node.hash = mix(mix(static_cast<uint64_t>(node.op) + 1, static_cast<uint64_t>(node.type)),
                  std::bit_cast<uint64_t>(node.number));
  for (const int64_t coefficient : node.coefficients) node.hash = mix(node.hash, coefficient);
  if (node.op == ExprOp::symbol) node.symbols = {node.number.i};
  for (const Expr& arg : node.args) {
    node.hash = mix(node.hash, arg->hash);
    node.depth = std::max(node.depth, arg->depth + 1);
    std::vector<int64_t> merged;
    std::ranges::set_union(node.symbols, arg->symbols, std::back_inserter(merged));
    node.symbols = std::move(merged);
  }
  if (node.bound) node.depth = (*node.bound)->depth + 1;
  if (node.depth > kDeepest) unsupported("size arithmetic is nested more than ", kDeepest, " deep");
  return Expr(std::make_shared<const ExprNode>(std::move(node)));
}

Expr::Expr(int64_t value) : Expr(constant(ExprType::integer, integer(value))) {}
Expr Expr::real(double value) { return constant(ExprType::real, {.f = value}); }
Expr Expr::boolean(bool value) { return constant(ExprType::boolean, integer(value)); }
Expr Expr::constant(ExprType type, Number value) { return raw({.type = type, .number = value}); }

Expr Expr::size_symbol(int64_t id, const std::optional<Expr>& bound) {
  return raw({.op = ExprOp::symbol,
              .number = integer(id),
              .bound = bound,
              .range = {0, bound ? std::max(0.0, (*bound)->range.high) : kInfinity}});
}

Expr Expr::free_symbol(int64_t id, ExprType type) {
  return raw({.op = ExprOp::symbol, .type = type, .number = integer(id), .range = kAnything});
}

bool Expr::is_constant() const { return node_->op == ExprOp::constant; }
bool Expr::is_symbol() const { return node_->op == ExprOp::symbol; }
bool Expr::is_true() const { return node_->type == ExprType::boolean && as_int() == 1; }
bool Expr::is_false() const { return node_->type == ExprType::boolean && as_int() == 0; }

std::optional<int64_t> Expr::as_int() const {
  return is_constant() && node_->type != ExprType::real ? std::optional(node_->number.i) : std::nullopt;
}

std::optional<double> Expr::as_real() const {
  if (!is_constant()) return std::nullopt;
  return node_->type == ExprType::real ? node_->number.f : static_cast<double>(node_->number.i);
}

std::strong_ordering operator<=>(const Expr& a, const Expr& b) {
  EqualPairs known;
  return compare(a, b, known);
}

std::string_view name_of(ExprOp op) { return kNames[static_cast<size_t>(op)]; }

std::optional<ExprOp> expr_op_named(std::string_view name) {
  const auto* found = std::find(kNames.begin() + static_cast<int>(ExprOp::floor_div), kNames.end(), name);
  return found == kNames.end() ? std::nullopt : std::optional(static_cast<ExprOp>(found - kNames.begin()));
}

Number compute(const ExprNode& node, std::span<const Number> args) {
  switch (node.op) {
    case ExprOp::constant:
      return node.number;
    case ExprOp::symbol:
      fail(ErrorKind::internal, "symbol s", node.number.i, " has no value yet");
    case ExprOp::sum: {
      int64_t total = node.number.i;
      for (size_t i = 0; i < args.size(); ++i) total = checked_add(total, checked_mul(node.coefficients[i], args[i].i));
      return integer(total);
    }
    case ExprOp::product: {
      int64_t total = 1;
      for (const Number factor : args) total = checked_mul(total, factor.i);
      return integer(total);
    }
    case ExprOp::select:
      return args[0].i ? args[1] : args[2];
    default:
      return node.args[0]->type == ExprType::real ? compute_real(node.op, args.front().f, args.back().f)
                                                  : compute_integer(node.op, args.front().i, args.back().i);
  }
}

}  // namespace boxwright
