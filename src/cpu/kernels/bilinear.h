// Bilinear sampling with ATen's arithmetic, for resizing and for pasting masks.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// An output is (1 - weight) · input[low] + weight · input[high].
struct Blend {
  int64_t low;
  int64_t high;
  float weight;
};

/// ATen has one kernel for outputs whose sides add up to at most 128 and one for the rest. They round differently.
constexpr bool is_small_output(Plane out) { return out.h + out.w <= 128; }

/// Input pixels for each output pixel. `factor` is the user's, and the inverse of that.
float resize_step(int64_t in, int64_t out, std::optional<double> factor);

/// Where the outputs along one axis come from. The input must not be empty.
class LinearAxis {
 public:
  LinearAxis(int64_t in, int64_t out, bool small_output, bool align_corners = false,
             std::optional<double> factor = std::nullopt);

  Blend operator[](int64_t output) const;
  int64_t input_size() const { return in_; }

 private:
  int64_t in_;
  bool same_size_;
  bool fused_;
  bool align_corners_;
  float step_;
};

/// A rectangle of a resized image, and where it is to be written.
struct BilinearPatch {
  int64_t top = 0;
  int64_t left = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  float* output = nullptr;  // Its first pixel.
  int64_t row_stride = 0;
};

void sample_bilinear(const float* image, int64_t channels, const LinearAxis& down, const LinearAxis& across,
                     const BilinearPatch& patch, Workers& workers, int worker);

}  // namespace boxwright::cpu
