#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "cpu/int8/conv.h"
#include "cpu/int8/finish.h"
#include "cpu/int8/products.h"
#include "cpu/int8/small_bytes.h"
#include "cpu/int8/tile_transforms.h"
#include "runtime/memory.h"

namespace boxwright::cpu::int8 {

/// The outputs of each group are cut into panels of columns. The last is narrower if fewer vectors hold it, and what
/// pads a panel or a word is zero.
struct Weights {
  ConvParams params;
  const ProductKernels* kernels = &product_kernels();
  FinishKernel finish = finish_kernel();

  // Of one group.
  int64_t inputs = params.in_channels / params.groups;
  int64_t outputs = params.out_channels / params.groups;
  int64_t padded_outputs = round_up(outputs, kernels->lanes);
  int64_t taps = params.y.kernel * params.x.kernel;
  int64_t words = ceil_div(taps * inputs, kernels->values_per_word);
  int64_t byte_words = round_up(ceil_div(taps * inputs, sizeof(int32_t)), kUnitWords);
  int64_t pairs = ceil_div(inputs, 2);

  /// For each output channel, what one step of its weights stands for, and their sum in steps.
  std::vector<float> scales;
  std::vector<int32_t> totals;

  /// Panels of words, whose values run over [tap y][tap x][input channel]. Depthwise: int32 [tap, channel].
  Block direct;
  /// Empty, or the same panels in words of four bytes.
  Block bytes;
  const SmallByteKernels* small_bytes = nullptr;
  /// Empty, or panels of int8 [pair of input channels, tap, column, 2].
  Block winograd;
  const TileTransforms* transforms = nullptr;

  /// Of the panel that starts at `column`.
  int64_t width(int64_t column) const { return std::min(kernels->panel_width, padded_outputs - column); }
  int32_t* direct_panel(int64_t group, int64_t column) const {
    return direct.as<int32_t>() + (group * padded_outputs + column) * words;
  }
  int32_t* byte_panel(int64_t group, int64_t column) const {
    return bytes.as<int32_t>() + (group * padded_outputs + column) * byte_words;
  }
  int8_t* winograd_panel(int64_t column) const { return winograd.as<int8_t>() + column * pairs * kTileTaps * 2; }
};

}  // namespace boxwright::cpu::int8
