// The gradient of a convolution's weight: for each tap, the sum over pixels of the output's gradient times the input.
//
// Every cut of those sums follows from the sizes, the instruction set and the place of the zeros, so the bits do not
// depend on the thread count.
#pragma once

#include <span>
#include <vector>

#include "cpu/dense/conv.h"
#include "cpu/dense/nonzero_pixels.h"

namespace boxwright::cpu {

class CellGrid;
struct CellRun;

/// One use of the weight. `out` need not be the convolution's own size: the input is zero outside its edges.
struct GradientPair {
  const float* input = nullptr;     // [n, in.h, in.w, in_channels]
  const float* gradient = nullptr;  // [n, out.h, out.w, out_channels]
  int64_t n = 0;
  Plane in;
  Plane out;
};

/// The sum over some pairs. Pixels whose gradient is zero may be left out, even if their input is not finite.
class WeightGradient {
 public:
  /// `params` are those of a plain convolution. Nothing is rounded to bfloat16. This reads the gradients.
  WeightGradient(const ConvParams& params, std::span<const GradientPair> pairs, Workers& workers);
  /// The part of `whole` in some of its `tiles(side)`.
  WeightGradient(const WeightGradient& whole, int64_t side, std::span<const int64_t> tiles);
  WeightGradient(const WeightGradient&) = delete;
  WeightGradient& operator=(const WeightGradient&) = delete;

  std::vector<ConvAlgorithm> all_algorithms() const;
  ConvAlgorithm cheapest_algorithm() const;
  double multiply_adds(ConvAlgorithm algorithm) const;
  bool is_sparse() const { return !masks_.empty(); }

  /// `out` is dense [out_channels, in_channels / groups, kh, kw].
  void compute(ConvAlgorithm algorithm, float* out, Workers& workers) const;

  // What the algorithms share.

  const ConvParams& params() const { return params_; }
  int64_t taps() const { return params_.y.kernel * params_.x.kernel; }
  CellGrid tiles(int64_t side) const;
  /// The image that holds a cell of `tiles`, as a batch of one.
  GradientPair image_of(const CellRun& cell) const;

 private:
  bool is_depthwise() const;

  ConvParams params_;
  std::vector<GradientPair> pairs_;
  PixelMasks masks_;
  std::vector<ConvImage> images_;  // The sizes and the mask of each pair.
};

// The algorithms need at least one pixel, and one channel on each side.

void direct_weight_gradient(const WeightGradient& problem, float* out, Workers& workers);
void depthwise_weight_gradient(const WeightGradient& problem, float* out, Workers& workers);

/// Returns false, with `out` spoilt, if the transforms overflow.
bool winograd_weight_gradient(const WeightGradient& problem, const WinogradForm& form, float* out, Workers& workers);

/// In multiply-adds of the kernels.
double winograd_gradient_cost(const WeightGradient& problem, const WinogradForm& form);

}  // namespace boxwright::cpu
