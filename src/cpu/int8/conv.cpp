#include "cpu/int8/conv.h"

#include <cmath>

#include "cpu/int8/call.h"

namespace boxwright::cpu::int8 {
namespace {

double cell_count(const Weights& weights, std::span<const Image> images, int64_t side) {
  return static_cast<double>(Cells(weights.params, images, side).count());
}

}  // namespace

Algorithm cheapest_algorithm(const Weights& weights, std::span<const Image> images) {
  if (!has_winograd(weights)) return Algorithm::direct;
  // Costs are counted in products of two vectors of words.
  constexpr double kInputTransform = 5;     // For a vector of pairs at one position.
  constexpr double kOutputTransform = 3.3;  // For a vector of sums at one position.
  constexpr double kWeightTransform = 3;    // Costs as much as so many more tiles.
  constexpr double kGather = 2;             // For a vector of words.
  constexpr double kSmallByteGain = 1.3;
  const auto lanes = static_cast<double>(weights.kernels->lanes);
  const double vectors = static_cast<double>(weights.padded_outputs) / lanes;
  const auto pairs = static_cast<double>(weights.pairs);
  const double tiles = cell_count(weights, images, kTileSide);
  const double transforms = kInputTransform * std::ceil(pairs / lanes) + kOutputTransform * vectors;
  const double winograd = static_cast<double>(weights.transforms->positions()) *
                          ((tiles + kWeightTransform) * pairs * vectors + tiles * transforms);
  const double direct =
      cell_count(weights, images, 1) * static_cast<double>(weights.words) * (vectors + kGather / lanes);
  const double gain = weights.small_bytes ? kSmallByteGain : 1;
  return winograd * gain < direct ? Algorithm::winograd : Algorithm::direct;
}

double multiply_adds(const Weights& weights, Algorithm algorithm, std::span<const Image> images) {
  const bool is_direct = algorithm == Algorithm::direct;
  const int64_t per_cell =
      (is_direct ? weights.taps : weights.transforms->positions()) * weights.inputs * weights.params.out_channels;
  return cell_count(weights, images, is_direct ? 1 : kTileSide) * static_cast<double>(per_cell);
}

void conv(const Weights& weights, Algorithm algorithm, std::span<const Image> images, const Conversion& conversion,
          Workers& workers) {
  if (weights.params.out_channels == 0) return;
  const auto run = algorithm == Algorithm::winograd ? winograd_conv
                   : runs_depthwise(weights.params) ? depthwise_conv
                                                    : direct_conv;
  run(weights, images, conversion, workers);
}

}  // namespace boxwright::cpu::int8
