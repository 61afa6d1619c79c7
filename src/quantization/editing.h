// Changes to an open model, which the two ways of making its weights smaller share.
#pragma once

#include <functional>
#include <optional>

#include "api/open_model.h"
#include "ir/builder.h"

namespace boxwright::quantization {

/// Gives what stands for the results of `node`, or nothing to copy it.
using Edit = std::function<std::optional<Values>(Builder&, const Node& node, const Values& operands)>;

/// `graph` and its regions, edited and without what is then unused. `edit` sees the very nodes of `graph`.
Graph edited(const Graph& graph, const Edit& edit);

Value add_parameter(Builder& b, const OpenModel& model, int64_t index);

/// `x` times the weight `scales` along `axis`.
Value add_scaled(Builder& b, const OpenModel& model, Value x, std::optional<int64_t> scales, int64_t axis);

/// The weight `narrow` as float32, times the weight `scales` along `axis`.
Value add_widened(Builder& b, const OpenModel& model, int64_t narrow, std::optional<int64_t> scales, int64_t axis);

/// Without the weights that neither the graph nor a property names.
OpenModel without_unused_weights(const OpenModel& model);

}  // namespace boxwright::quantization
