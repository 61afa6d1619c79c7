// Moments are taken about a value of the data itself, so a mean far from zero costs no precision.
#include "cpu/kernels/norm.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/kernels/grain.h"
#include "cpu/simd/dispatch.h"
#include "ir/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

/// Adds Σ(x - origin) and Σ(x - origin)² over some pixels to moments[2 · group] and the next, where a group's origin
/// is its first element in `image`. `scratch` has two floats for each channel.
void add_moments(const float* image, const float* pixels, int64_t count, const GroupNorm& norm, float* scratch,
                 double* moments) {
  constexpr int64_t kRun = 64;  // Pixels that are summed as floats, about the first of them.
  const int64_t channels = norm.channels;
  const int64_t group_size = channels / norm.groups;
  float* HWY_RESTRICT sums = scratch;
  float* HWY_RESTRICT squares = scratch + channels;
  for (int64_t done = 0; done < count; done += kRun) {
    const float* first = pixels + done * channels;
    const int64_t run = std::min(kRun, count - done);
    std::fill_n(sums, channels, 0.f);
    std::fill_n(squares, channels, 0.f);
    for (int64_t pixel = 1; pixel < run; ++pixel) {
      for (int64_t c = 0; c < channels; ++c) {
        const float deviation = first[pixel * channels + c] - first[c];
        sums[c] += deviation;
        squares[c] = multiply_add(deviation, deviation, squares[c]);
      }
    }
    for (int64_t group = 0; group < norm.groups; ++group) {
      double sum = 0;
      double square = 0;
      for (int64_t c = group * group_size; c < (group + 1) * group_size; ++c) {
        const double shift = double{first[c]} - image[group * group_size];
        const double shifted_sum = sums[c] + static_cast<double>(run) * shift;
        sum += shifted_sum;
        square += squares[c] + shift * (sums[c] + shifted_sum);
      }
      moments[2 * group] += sum;
      moments[2 * group + 1] += square;
    }
  }
}

/// `terms` is [3, channels]: the means, the scales and the biases.
void normalise_pixels(const float* input, float* output, int64_t count, const GroupNorm& norm, const float* terms) {
  const int64_t channels = norm.channels;
  const float low = norm.low;
  const float high = norm.high;
  for (int64_t pixel = 0; pixel < count; ++pixel, input += channels, output += channels) {
    for (int64_t c = 0; c < channels; ++c) {
      const float value = multiply_add(input[c] - terms[c], terms[channels + c], terms[2 * channels + c]);
      const float raised = value < low ? low : value;
      output[c] = raised > high ? high : raised;
    }
  }
}

void normalise_row(const float* input, float* output, int64_t width, double epsilon, NormAffine affine) {
  const auto deviation = [&](float from, int64_t i, auto lanes)
                             HWY_ATTR { return hn::Sub(load(input + i, lanes, from), splat(from)); };
  const double sum = sum_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR { return deviation(input[0], i, lanes); });
  const auto mean = static_cast<float>(input[0] + sum / static_cast<double>(width));
  const double squares = sum_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR {
    const Floats centred = deviation(mean, i, lanes);
    return hn::Mul(centred, centred);
  });
  const Floats scale = splat(static_cast<float>(1 / std::sqrt(squares / static_cast<double>(width) + epsilon)));
  for_vectors(width, [&](int64_t i, auto lanes) HWY_ATTR {
    Floats value = hn::Mul(deviation(mean, i, lanes), scale);
    if (affine.weight) value = hn::Mul(value, load(affine.weight + i, lanes));
    if (affine.bias) value = hn::Add(value, load(affine.bias + i, lanes));
    store(value, output + i, lanes);
  });
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

namespace {

/// Turns the [chunks, groups, 2] moments of one image into the terms of `normalise_pixels`.
void derive_terms(const float* image, const double* moments, int64_t chunks, const GroupNorm& norm,
                  const NormAffine& affine, float* terms) {
  const int64_t group_size = norm.channels / norm.groups;
  const auto count = static_cast<double>(norm.pixels * group_size);
  for (int64_t group = 0; group < norm.groups; ++group) {
    double sum = 0;
    double square = 0;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      sum += moments[2 * (chunk * norm.groups + group)];
      square += moments[2 * (chunk * norm.groups + group) + 1];
    }
    const double offset = sum / count;
    const double scale = 1 / std::sqrt(std::max(square / count - offset * offset, 0.0) + norm.epsilon);
    for (int64_t c = group * group_size; c < (group + 1) * group_size; ++c) {
      terms[c] = static_cast<float>(image[group * group_size] + offset);
      terms[norm.channels + c] = static_cast<float>(affine.weight ? scale * affine.weight[c] : scale);
      terms[2 * norm.channels + c] = affine.bias ? affine.bias[c] : 0;
    }
  }
}

}  // namespace

void group_norm(const float* input, float* output, const GroupNorm& norm, const NormAffine& affine, Workers& workers) {
  if (norm.groups <= 0 || norm.channels % norm.groups != 0) {
    bad_input("group_norm: ", norm.channels, " channels do not divide into ", norm.groups, " groups");
  }
  const int64_t image_size = norm.pixels * norm.channels;
  if (image_size == 0) return;
  const int64_t chunk_pixels = std::min(norm.pixels, round_up(grain_for(norm.channels), 64));
  const int64_t chunks = ceil_div(norm.pixels, chunk_pixels);
  const auto for_chunks = [&](auto task) {
    const int64_t grain = grain_for(chunk_pixels * norm.channels);
    workers.for_ranges(norm.batch * chunks, grain, [&](int64_t begin, int64_t end, int worker) {
      for (int64_t chunk = begin; chunk < end; ++chunk) {
        const int64_t pixel = chunk % chunks * chunk_pixels;
        const int64_t offset = chunk / chunks * image_size + pixel * norm.channels;
        task(chunk, offset, std::min(chunk_pixels, norm.pixels - pixel), worker);
      }
    });
  };

  std::vector<double> moments(norm.batch * chunks * norm.groups * 2);
  for_chunks([&](int64_t chunk, int64_t offset, int64_t pixels, int worker) {
    const auto kernel = BOXWRIGHT_DISPATCH(add_moments);
    kernel(input + chunk / chunks * image_size, input + offset, pixels, norm,
           workers.scratch<float>(worker, 2 * norm.channels), &moments[chunk * norm.groups * 2]);
  });

  std::vector<float> terms(norm.batch * 3 * norm.channels);
  workers.for_ranges(norm.batch, grain_for(8 * norm.channels), [&](int64_t begin, int64_t end, int) {
    for (int64_t image = begin; image < end; ++image) {
      derive_terms(input + image * image_size, &moments[image * chunks * norm.groups * 2], chunks, norm, affine,
                   &terms[image * 3 * norm.channels]);
    }
  });

  for_chunks([&](int64_t chunk, int64_t offset, int64_t pixels, int) {
    const auto kernel = BOXWRIGHT_DISPATCH(normalise_pixels);
    kernel(input + offset, output + offset, pixels, norm, &terms[chunk / chunks * 3 * norm.channels]);
  });
}

void layer_norm(const float* input, float* output, int64_t rows, int64_t width, double epsilon,
                const NormAffine& affine, Workers& workers) {
  if (width == 0) return;
  const auto kernel = BOXWRIGHT_DISPATCH(normalise_row);
  workers.for_ranges(rows, grain_for(width), [&](int64_t begin, int64_t end, int) {
    for (int64_t row = begin; row < end; ++row)
      kernel(input + row * width, output + row * width, width, epsilon, affine);
  });
}

}  // namespace boxwright::cpu
#endif
