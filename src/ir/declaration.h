// How a primitive is declared. The declaration is a struct and one line, in a header of ir/ops:
//
//   struct Concat {
//     int64_t axis = 0;
//     BOXWRIGHT_ATTRIBUTES(axis)
//
//     Types infer(const Values& pieces) const { ... }
//   };
//   BOXWRIGHT_OP(concat, Concat, "pieces...", kInLoops)
//
// The struct's fields are the attributes, and its functions are the op's rules. Only the first is needed:
//
//   infer(operands)             Checks the operands, and gives the types of the results. Operands never broadcast or
//                               promote, and sizes that must be equal must be the same expression. A struct that
//                               serves several ops may take the node instead.
//   require(node, conditions)   States what kernels take for granted and types do not show.
//   defined_symbols()           The symbols that the node gives a value when it runs.
//   formula(builder, operands)  Builds the result from simpler primitives, for whatever does not know the op: a back
//                               end without a kernel, autodiff without a rule, or a file format from before the op.
//
// The op's name and enumerator, its text form, its form in a file and the verifier's checks all follow from this.
#pragma once

#include <array>
#include <string_view>
#include <tuple>

#include "ir/error.h"
#include "ir/graph.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types.

/// Lists every field. One that is a flag or an optional may be left out of the text form. A field that is itself such a
/// struct is a group, whose fields count as the op's own.
#define BOXWRIGHT_ATTRIBUTES(...)                                   \
  static constexpr std::string_view kAttributeNames = #__VA_ARGS__; \
  auto attributes() { return std::tie(__VA_ARGS__); }

/// `operands` names each: "x, bias?" has an optional one, "x, indices..." one or more indices, and "x?..." any number.
/// A name that C++ reserves takes an underscore, which its text form lacks. It must begin its line, where the build
/// looks for it.
#define BOXWRIGHT_OP(name, Struct, operands, traits)   \
  template <>                                          \
  struct Declaration<Op::name> {                       \
    using Fields = Struct;                             \
    static constexpr const char* kOperands = operands; \
    static constexpr unsigned kTraits = traits;        \
  };

// NOLINTEND(bugprone-macro-parentheses)

namespace boxwright::ops {

template <Op>
struct Declaration;

/// Marks, in BOXWRIGHT_ATTRIBUTES, what only passes set. No file may hold it, so it stays free to change.
template <class T>
T& unsaved(T& field) {
  return field;
}

using Types = std::vector<Type>;

// For the height and the width.
using Pair = std::array<int64_t, 2>;
using ExprPair = std::array<Expr, 2>;

template <class T>
std::array<T, 2> pair_of(const std::vector<T>& items) {
  ensure(items.size() == 2, "expected two entries, got ", items.size());
  return {items[0], items[1]};
}

// For type rules. Each fails with an internal error, which the parser turns into an input error.
void expect(Value value, DType dtype, const Shape& shape);
void expect_floats(Value value, const Shape& shape);
void expect_axis(Value value, int64_t axis);
const Shape& shape_of_rank(Value value, int64_t rank);
const Expr& last_size(Value value);
/// One result, with the elements of `model`.
Types shaped_like(Value model, Shape shape);

// Within these, no kernel's arithmetic on sizes can overflow, also where an empty tensor has other axes that are long.
constexpr int64_t kMostElements = int64_t{1} << 48;
constexpr int64_t kLargestSetting = int64_t{1} << 24;

/// What an op's `require` speaks to.
class Preconditions {
 public:
  virtual ~Preconditions() = default;

  /// Checked in each call, unless it is known now.
  virtual void require(const Expr& condition, const char* otherwise) = 0;

  void require_known(bool holds, const char* otherwise) { require(Expr::boolean(holds), otherwise); }
  void require_integer(const Expr& e);
  void require_divisor(const Expr& divisor, const Expr& whole, const char* otherwise);
  /// Of `count` positions from `start`, along an axis of the size `whole`.
  void require_inside(const Expr& start, int64_t step, const Expr& count, const Expr& whole);
  static void require_range(const char* name, const Pair& setting, int64_t least, int64_t most = kLargestSetting);
};

}  // namespace boxwright::ops
