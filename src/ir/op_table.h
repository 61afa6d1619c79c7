#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace boxwright {

/// What passes may assume of an op, so that none has to list names.
enum Trait : unsigned {
  kPointwise = 1U << 0,  // Element i of the result depends on element i of each operand.
  kView = 1U << 1,       // Picks elements of its one operand by index arithmetic.
  kReduction = 1U << 2,  // Removes the "axes" of its one operand.
  kInLoops = 1U << 3,    // Is computed by the loop IR, as the three above are, not by a kernel of its own.
  kEffect = 1U << 4,     // Runs, in order, whether or not anything uses it.
  kAffine = 1U << 5,     // Operands are (x, weight, bias), and the result is linear in both, by its last axis.
  kResidual = 1U << 6,   // Adds an optional fourth operand to the result, and takes an "activation".
  kClamp = 1U << 7,      // Takes "clamp" = [low, high], applied after the residual and before the activation.
  kCostly = 1U << 8,     // A pointwise op that is not worth computing twice.
  kUnsaved = 1U << 9,    // Has a meaning only beside PyTorch or a forward call, so no file holds it.
};

bool has_trait(Op op, Trait trait);
std::string_view name_of(Op op);
std::optional<Op> op_named(std::string_view name);

/// Whether `node` is a dense convolution whose every output pixel depends on the same input pixel alone.
bool is_pointwise_conv(const Node& node);

/// The types of `node`'s results, from its operands and attributes, which it checks.
std::vector<Type> infer_types(const Node& node);

}  // namespace boxwright
