// Convolutions that follow each other may share a step: one layer on several inputs, whose tiles are pooled, or a
// chain of layers that takes each block of pixels through while it is in the cache.
#pragma once

#include <span>

#include "cpu/dense/conv.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

ConvParams conv_params(const Node& node);

/// Gives the `PackedConv` of a layer.
StepBuilder::Packed packed_weight(StepBuilder& builder, const ConvParams& params);

/// Axis 0 is the height.
ConvAxis conv_axis(const ops::ConvGeometry& geometry, int axis, int64_t kernel);

/// For a profile.
std::string geometry_of(const ConvParams& params);

/// How many of `tasks`, of which the first is a convolution, go into its step.
size_t convolutions_in_step(std::span<const loops::Task> tasks);

StepFunction lower_convolutions(std::span<StepBuilder> builders);

}  // namespace boxwright::cpu
