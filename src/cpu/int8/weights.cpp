#include "cpu/int8/weights.h"

#include <cmath>
#include <numeric>
#include <span>

#include "ir/error.h"

namespace boxwright::cpu::int8 {
namespace {

// The widest vector, so that the choice of kernel is the same on every CPU.
constexpr int64_t kLeastDepthwiseChannels = 16;

bool can_use_tiles(const ConvParams& params) {
  const auto fits = [](const ConvAxis& axis) { return axis.kernel == 3 && axis.stride <= 2 && axis.dilation == 1; };
  return fits(params.y) && fits(params.x) && params.y.stride == params.x.stride && params.groups == 1 &&
         params.in_channels >= kLeastTileChannels;
}

/// Rounds one output channel's weights to `steps`, and returns their scale, which is NaN unless they are all finite.
float round_filter(std::span<const float> filter, int8_t* steps) {
  float largest = 0;
  bool is_finite = true;
  for (const float weight : filter) {
    largest = std::max(largest, std::abs(weight));
    is_finite = is_finite && std::isfinite(weight);
  }
  const float scale = is_finite ? largest / INT8_MAX : NAN;
  for (const float weight : filter) {
    *steps++ = static_cast<int8_t>(scale > 0 ? std::clamp<long>(std::lrint(weight / scale), -INT8_MAX, INT8_MAX) : 0);
  }
  return scale;
}

/// `steps` is [input, tap], here and below.
template <class Value>
void place_in_words(const Weights& weights, const int8_t* steps, int32_t* column, int64_t width) {
  constexpr int64_t kValues = sizeof(int32_t) / sizeof(Value);
  const int64_t taps = weights.taps;
  const int64_t inputs = weights.inputs;
  for (int64_t tap = 0, value = 0; tap < taps; ++tap) {
    for (int64_t input = 0; input < inputs; ++input, ++value) {
      reinterpret_cast<Value*>(column + value / kValues * width)[value % kValues] = Value{steps[input * taps + tap]};
    }
  }
}

void place_filter(const Weights& weights, int64_t channel, const int8_t* steps) {
  if (runs_depthwise(weights.params)) {
    for (int64_t tap = 0; tap < weights.taps; ++tap) {
      weights.direct.as<int32_t>()[tap * weights.params.groups + channel] = int32_t{steps[tap]};
    }
    return;
  }
  const int64_t column = channel % weights.outputs % weights.kernels->panel_width;
  const int64_t first = channel % weights.outputs - column;
  const int64_t width = weights.width(first);
  const auto place = weights.kernels->values_per_word == 2 ? place_in_words<int16_t> : place_in_words<int8_t>;
  place(weights, steps, weights.direct_panel(channel / weights.outputs, first) + column, width);
  if (weights.small_bytes) {
    place_in_words<int8_t>(weights, steps, weights.byte_panel(channel / weights.outputs, first) + column, width);
  }
  if (!has_winograd(weights)) return;
  int8_t* panel = weights.winograd_panel(first);
  for (int64_t input = 0; input < weights.params.in_channels; ++input) {
    for (int64_t tap = 0; tap < kTileTaps; ++tap) {
      panel[((input / 2 * kTileTaps + tap) * width + column) * 2 + input % 2] = *steps++;
    }
  }
}

}  // namespace

bool runs_depthwise(const ConvParams& params) {
  return params.groups >= kLeastDepthwiseChannels && params.groups == params.in_channels &&
         params.groups == params.out_channels;
}

bool has_winograd(const Weights& weights) { return weights.winograd.size() > 0; }

std::shared_ptr<const Weights> pack_weights(const ConvParams& params, const float* weight, Workers& workers) {
  ensure(!params.transposed && params.groups > 0 && params.in_channels % params.groups == 0 &&
             params.out_channels % params.groups == 0,
         "int8: expected a forward convolution whose groups divide its channels");
  const auto weights = std::make_shared<Weights>(Weights{params});
  const int64_t depth = weights->taps * weights->inputs;
  if (depth < 1 || depth > kMaxDepth) {
    unsupported("int8: a layer must sum 1 to ", kMaxDepth, " products for each output, but this one sums ", depth);
  }
  const int64_t columns = weights->padded_outputs;
  const int64_t words = params.groups * (runs_depthwise(params) ? depth : columns * weights->words);
  weights->direct = Block(words * int64_t{sizeof(int32_t)});
  if (can_use_tiles(params)) {
    weights->winograd = Block(columns * weights->pairs * kTileTaps * 2);
    weights->transforms = &tile_transforms(params.y.stride);
  }
  // Tiles at stride 1 are faster still.
  if (!runs_depthwise(params) && !(has_winograd(*weights) && params.y.stride == 1))
    weights->small_bytes = small_byte_kernels();
  if (weights->small_bytes)
    weights->bytes = Block(params.groups * columns * weights->byte_words * int64_t{sizeof(int32_t)});
  weights->scales.resize(params.out_channels);
  weights->totals.resize(params.out_channels);

  workers.for_ranges(params.out_channels, weights->kernels->panel_width, [&](int64_t begin, int64_t end, int worker) {
    auto* steps = workers.scratch<int8_t>(worker, depth);
    for (int64_t channel = begin; channel < end; ++channel) {
      weights->scales[channel] = round_filter(std::span(weight + channel * depth, depth), steps);
      weights->totals[channel] = std::accumulate(steps, steps + depth, 0);
      place_filter(*weights, channel, steps);
    }
  });
  return weights;
}

}  // namespace boxwright::cpu::int8
