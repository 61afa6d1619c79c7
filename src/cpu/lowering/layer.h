#pragma once

#include <optional>

#include "cpu/dense/epilogue.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

/// A layer's epilogue, but for its bias.
inline Epilogue settings_of(const Node& layer) {
  Epilogue settings;
  const auto& fused = layer.as<ops::Epilogue>();
  if (fused.clamp) {
    settings.low = static_cast<float>(fused.clamp->front());
    settings.high = static_cast<float>(fused.clamp->back());
  }
  if (fused.activation == ops::Activation::hard_swish) settings.activation = Activation::hard_swish;
  if (fused.activation == ops::Activation::silu) settings.activation = Activation::silu;
  if (fused.activation == ops::Activation::gelu) settings.activation = Activation::gelu;
  settings.residual_last = fused.residual_last;
  return settings;
}

/// What convolutions and linear layers share.
struct Layer {
  explicit Layer(StepBuilder& builder) : Layer(builder, builder.input(0)) {}

  Layer(StepBuilder& builder, Operand input)
      : x(std::move(input)),
        bias(builder.input(2)),
        residual(ops::has_residual(builder.node) ? builder.optional_input(3) : std::nullopt),
        out(builder.output()),
        settings(settings_of(builder.node)) {}

  Epilogue epilogue(ExecutionFrame& frame) const {
    Epilogue result = settings;
    result.bias = bias.data(frame);
    return result;
  }

  const float* residual_data(ExecutionFrame& frame) const { return residual ? residual->data(frame) : nullptr; }

  Operand x;
  Operand bias;
  std::optional<Operand> residual;
  Operand out;
  Epilogue settings;
};

}  // namespace boxwright::cpu
