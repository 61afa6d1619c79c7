// What the declarations in ir/ops say, for code that works on any op.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace boxwright {

class Builder;
namespace ops {
class Preconditions;
}

std::vector<Op> all_ops();
bool has_trait(Op op, Trait trait);
std::string_view name_of(Op op);
std::optional<Op> op_named(std::string_view name);

/// For the parser. An attribute that is unknown, missing or of the wrong kind is an error.
Attributes read_attributes(Op op, AttributesByName given);

/// The types of `node`'s results, from its operands and attributes, which it checks.
std::vector<Type> infer_types(const Node& node);

void state_preconditions(const Node& node, ops::Preconditions& preconditions);

/// What `node` would give on `operands`, built from simpler primitives. Nothing if its op has no such formula.
std::optional<Value> build_formula(Builder& b, const Node& node, const Values& operands);

}  // namespace boxwright
