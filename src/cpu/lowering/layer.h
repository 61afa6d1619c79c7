#pragma once

#include <optional>

#include "cpu/dense/epilogue.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {

/// What convolutions and linear layers share.
struct Layer {
  explicit Layer(Site& site)
      : x(site.input(0)),
        bias(site.input(2)),
        residual(has_residual(site.node) ? site.optional_input(3) : std::nullopt),
        out(site.output()) {
    if (site.attributes.has("clamp")) {
      settings.low = static_cast<float>(site.attributes.reals("clamp")[0]);
      settings.high = static_cast<float>(site.attributes.reals("clamp")[1]);
    }
    if (site.attributes.has("activation")) {
      settings.activation = site.attributes.text("activation") == "silu" ? Activation::silu : Activation::hard_swish;
    }
  }

  /// A mask or a gate may be the fourth operand instead.
  static bool has_residual(const Node& node) {
    return node.operands.size() > (node.attributes.flag("sparse") || node.attributes.flag("gated") ? 4U : 3U);
  }

  Epilogue epilogue(Frame& frame) const {
    Epilogue result = settings;
    result.bias = bias.data(frame);
    return result;
  }

  const float* residual_data(Frame& frame) const { return residual ? residual->data(frame) : nullptr; }

  Operand x;
  Operand bias;
  std::optional<Operand> residual;
  Operand out;
  Epilogue settings;
};

}  // namespace boxwright::cpu
