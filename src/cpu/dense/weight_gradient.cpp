#include "cpu/dense/weight_gradient.h"

#include <algorithm>

#include "cpu/dense/gradient_kernels.h"
#include "cpu/dense/winograd.h"

namespace boxwright::cpu {

WeightGradient::WeightGradient(const ConvParams& params, std::span<const GradientPair> pairs, Workers& workers)
    : params_(params), pairs_(pairs.begin(), pairs.end()) {
  std::vector<std::span<const float>> gradients;
  for (const GradientPair& pair : pairs) {
    gradients.emplace_back(pair.gradient, pair.n * pair.out.h * pair.out.w * params.out_channels);
    images_.push_back({.n = pair.n, .size = pair.out});
  }
  masks_ = find_nonzero_pixels(gradients, params.out_channels, workers);
  for (size_t i = 0; i < masks_.size(); ++i) images_[i].wanted = masks_[i].data();
}

WeightGradient::WeightGradient(const WeightGradient& whole, int64_t side, std::span<const int64_t> tiles)
    : params_(whole.params_), pairs_(whole.pairs_), images_(whole.images_) {
  for (const GradientPair& pair : pairs_) masks_.emplace_back(pair.n * pair.out.h * pair.out.w);
  for (size_t i = 0; i < masks_.size(); ++i) images_[i].wanted = masks_[i].data();
  const CellGrid grid = whole.tiles(side);
  for (const int64_t number : tiles) {
    const CellRun tile = grid[number];
    const int64_t index = tile.image - whole.images_.data();
    const auto [height, width] = pairs_[index].out;
    for (int64_t y = tile.row * side; y < std::min((tile.row + 1) * side, height); ++y) {
      for (int64_t x = tile.column * side; x < std::min((tile.column + 1) * side, width); ++x) {
        const int64_t pixel = (tile.item * height + y) * width + x;
        masks_[index][pixel] = !tile.image->wanted || tile.image->wanted[pixel];
      }
    }
  }
}

CellGrid WeightGradient::tiles(int64_t side) const { return CellGrid::tiles(params_, images_, side); }

GradientPair WeightGradient::image_of(const CellRun& cell) const {
  const GradientPair& pair = pairs_[cell.image - images_.data()];
  return {pair.input + cell.item * pair.in.h * pair.in.w * params_.in_channels,
          pair.gradient + cell.item * pair.out.h * pair.out.w * params_.out_channels, 1, pair.in, pair.out};
}

bool WeightGradient::is_depthwise() const {
  return params_.groups > 1 && params_.groups == params_.in_channels && params_.groups == params_.out_channels;
}

std::vector<ConvAlgorithm> WeightGradient::all_algorithms() const {
  std::vector<ConvAlgorithm> algorithms{{is_depthwise() ? "depthwise" : taps() == 1 ? "pointwise" : "direct"}};
  for (const WinogradForm& form : winograd_forms()) {
    if (winograd_applies(params_, form)) algorithms.push_back({form.name, &form});
  }
  return algorithms;
}

ConvAlgorithm WeightGradient::cheapest_algorithm() const {
  const std::vector<ConvAlgorithm> algorithms = all_algorithms();
  ConvAlgorithm best = algorithms[0];
  if (algorithms.size() == 1) return best;
  // Each float of a window is copied too, which takes as long as a few vector instructions.
  const auto copying = static_cast<double>(2 * gradient_kernels().lanes);
  double least =
      multiply_adds(best) * (1 + copying / static_cast<double>(std::min<int64_t>(params_.out_channels, 256)));
  for (const ConvAlgorithm& algorithm : std::span(algorithms).subspan(1)) {
    if (const double cost = winograd_gradient_cost(*this, *algorithm.form); cost < least) {
      best = algorithm;
      least = cost;
    }
  }
  return best;
}

double WeightGradient::multiply_adds(ConvAlgorithm algorithm) const {
  const int64_t per_point = params_.in_channels / params_.groups * params_.out_channels;
  return static_cast<double>(tiles(algorithm.form ? algorithm.form->outputs : 1).count()) *
         static_cast<double>((algorithm.form ? algorithm.form->points() : taps()) * per_point);
}

void WeightGradient::compute(ConvAlgorithm algorithm, float* out, Workers& workers) const {
  if (multiply_adds(algorithm) == 0) {
    std::fill_n(out, params_.in_channels / params_.groups * params_.out_channels * taps(), 0.0F);
  } else if (is_depthwise()) {
    depthwise_weight_gradient(*this, out, workers);
  } else if (!algorithm.form || !winograd_weight_gradient(*this, *algorithm.form, out, workers)) {
    // The transforms can overflow where the sums do not.
    direct_weight_gradient(*this, out, workers);
  }
}

}  // namespace boxwright::cpu
