#pragma once

#include <span>

#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

/// Whether this CPU has an int8 kernel for a `conv` or `linear` node that has a grid, and one that beats float32's.
bool is_faster_in_int8(const Node& layer);

/// How many of `tasks`, of which the first is an `int8_conv`, are that same layer on other inputs, and share its step.
size_t int8_layers_in_step(std::span<const loops::Task> tasks);

StepFunction lower_int8_layers(std::span<StepBuilder> builders);

}  // namespace boxwright::cpu
