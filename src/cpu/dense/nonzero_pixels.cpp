#include "cpu/dense/nonzero_pixels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "cpu/dense/packed_conv.h"
#include "cpu/kernels/grain.h"

namespace boxwright::cpu {
namespace {

constexpr int kSamples = 64;
constexpr int kLeastZeroSamples = 12;

bool any_nonzero(const float* values, int64_t count) {
  uint32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= std::bit_cast<uint32_t>(values[i]);
  return bits << 1 != 0;  // Without the sign.
}

/// Steps of the golden ratio spread the samples evenly, and fall in with no row length.
bool has_many_zeros(std::span<const std::span<const float>> images, int64_t channels) {
  int64_t pixels = 0;
  for (const auto image : images) pixels += std::ssize(image) / channels;
  int zeros = 0;
  for (int sample = 1; sample <= kSamples && pixels > 0; ++sample) {
    const double place = std::fmod(sample * std::numbers::phi, 1.0);
    int64_t offset = static_cast<int64_t>(place * static_cast<double>(pixels)) * channels;
    auto image = images.begin();
    for (; offset >= std::ssize(*image); ++image) offset -= std::ssize(*image);
    if (!is_nonzero(image->data() + offset, channels)) ++zeros;
  }
  return zeros >= kLeastZeroSamples;
}

/// `marks` are those of one image's outputs.
void mark_reach(const ConvParams& params, int64_t row, int64_t column, Plane size, uint8_t* marks) {
  for (int64_t tap_y = 0; tap_y < params.y.kernel; ++tap_y) {
    const int64_t y = row * params.y.stride + tap_y * params.y.dilation - params.y.padding;
    for (int64_t tap_x = 0; tap_x < params.x.kernel; ++tap_x) {
      const int64_t x = column * params.x.stride + tap_x * params.x.dilation - params.x.padding;
      if (inside(y, size.h) && inside(x, size.w)) marks[y * size.w + x] = 1;
    }
  }
}

}  // namespace

bool is_nonzero(const float* values, int64_t count) {
  const int64_t head = std::min(count, kLineFloats);
  return any_nonzero(values, head) || any_nonzero(values + head, count - head);
}

PixelMasks find_nonzero_pixels(std::span<const std::span<const float>> images, int64_t channels, Workers& workers) {
  PixelMasks masks;
  if (channels == 0 || !has_many_zeros(images, channels)) return masks;
  for (const auto image : images) {
    std::vector<uint8_t>& mask = masks.emplace_back(image.size() / channels);
    workers.for_ranges(std::ssize(mask), grain_for(channels), [&](int64_t begin, int64_t end, int) {
      for (int64_t pixel = begin; pixel < end; ++pixel) mask[pixel] = is_nonzero(&image[pixel * channels], channels);
    });
  }
  return masks;
}

PixelMasks find_reached_outputs(const ConvParams& params, std::span<const ConvImage> images, Workers& workers) {
  std::vector<std::span<const float>> inputs;
  for (const ConvImage& image : images)
    inputs.emplace_back(image.input, image.n * image.h * image.w * params.in_channels);
  PixelMasks masks = find_nonzero_pixels(inputs, params.in_channels, workers);
  for (size_t i = 0; i < masks.size(); ++i) {
    const ConvImage& image = images[i];
    const Plane size = params.output_size(image);
    std::vector<uint8_t> reached(image.n * size.h * size.w);
    for (int64_t line = 0; line < image.n * image.h; ++line) {
      uint8_t* marks = reached.data() + line / image.h * size.h * size.w;
      const int64_t row = line % image.h;
      for (int64_t column = 0; column < image.w; ++column) {
        if (masks[i][line * image.w + column]) mark_reach(params, row, column, size, marks);
      }
    }
    masks[i] = std::move(reached);
  }
  return masks;
}

void finish_unwanted(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue,
                     Workers& workers) {
  const int64_t channels = packed.params.out_channels;
  const auto finish = [&](float* out, const float* residual, const float* gate) {
    packed.phases[0].panels.kernels->finish_row(
        {.block = {.out = &out, .residual = residual ? &residual : nullptr, .gate = gate ? &gate : nullptr},
         .columns = channels,
         .epilogue = &epilogue},
        0, packed.zeros.as<float>());
  };
  std::vector<float> bare(channels);
  finish(bare.data(), nullptr, nullptr);
  const bool bare_is_zero = !any_nonzero(bare.data(), channels);

  for (const ConvImage& image : images) {
    if (!image.wanted) continue;
    const Plane size = packed.params.output_size(image);
    workers.for_ranges(image.n * size.h * size.w, grain_for(channels), [&](int64_t begin, int64_t end, int) {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        if (image.wanted[pixel]) continue;
        const int64_t at = pixel * channels;
        if (bare_is_zero && !image.residual) {
          std::fill_n(image.output + at, channels, 0.0F);
        } else {
          finish(image.output + at, image.residual ? image.residual + at : nullptr,
                 image.gate ? image.gate + at : nullptr);
        }
      }
    });
  }
}

}  // namespace boxwright::cpu
