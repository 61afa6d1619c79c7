#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "cpu/dense/checks.h"
#include "cpu/dense/conv.h"
#include "ir/error.h"

namespace boxwright::testing {

inline cpu::ConvAxis random_axis(Random& random, bool transposed) {
  cpu::ConvAxis axis{random.pick({1, 1, 2, 3, 5}), random.integer(1, 3), random.integer(0, 3), random.pick({1, 1, 2})};
  if (transposed) axis.output_padding = random.integer(0, std::max(axis.stride, axis.dilation) - 1);
  return axis;
}

inline std::string describe(const cpu::ConvParams& params) {
  std::string text = join_text(params.in_channels, " -> ", params.out_channels, " in ", params.groups, " groups",
                               params.transposed ? ", transposed" : "");
  for (const cpu::ConvAxis& axis : {params.y, params.x}) {
    text += join_text(", kernel ", axis.kernel, " stride ", axis.stride, " padding ", axis.padding, " dilation ",
                      axis.dilation);
  }
  return text;
}

/// About `percent` of the pixels are random, and the others zero.
inline std::vector<float> sparse_pixels(int64_t pixels, int64_t channels, int64_t percent, Random& random) {
  std::vector<float> values = random.reals(pixels * channels);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    if (random.integer(0, 99) >= percent) std::fill_n(values.begin() + pixel * channels, channels, 0.0F);
  }
  return values;
}

/// Kinds of image in which neighbouring pixels differ greatly in size.
enum class Scene { outliers, bright_pixels, ramp, patches, letterbox, specks, heavy_tails };
constexpr Scene kScenes[] = {Scene::outliers,  Scene::bright_pixels, Scene::ramp,       Scene::patches,
                             Scene::letterbox, Scene::specks,        Scene::heavy_tails};

/// No value is above 10^decades, and only lone ones come near it.
inline std::vector<float> draw_scene(Scene scene, cpu::Plane size, int64_t channels, float decades, Random& random) {
  const auto power = [](float exponent) { return std::pow(10.0F, exponent); };
  const float many = std::min(decades, 30.0F);
  const int64_t border = random.integer(1, 1 + size.h / 3);
  std::vector<float> values = random.reals(size.h * size.w * channels);
  for (int64_t pixel = 0; pixel < size.h * size.w; ++pixel) {
    const int64_t y = pixel / size.w;
    const int64_t x = pixel % size.w;
    const bool rare = random.integer(0, 39) == 0;
    float factor = 1;
    switch (scene) {
      case Scene::outliers:
        if (rare) values[pixel * channels + random.integer(0, channels - 1)] *= power(decades);
        break;
      case Scene::bright_pixels:
        factor = rare ? power(random.real(0, many)) : 1;
        break;
      case Scene::ramp:
        factor = power(many * (2 * static_cast<float>(y + x) / static_cast<float>(size.h + size.w) - 1));
        break;
      case Scene::patches:
        factor = (y + border) / 9 % 2 == (x + border) / 11 % 2 ? 0 : power(-many);
        break;
      case Scene::letterbox:
        factor = y >= border && y < size.h - border ? 255 : 0;
        break;
      case Scene::specks:
        factor = rare ? 1 : 0;
        break;
      case Scene::heavy_tails:
        factor = power(std::min(many, 3.0F) * std::pow(random.real(), 3.0F));
        break;
    }
    for (float& value : std::span(values).subspan(pixel * channels, channels)) value *= factor;
  }
  return values;
}

/// A convolution with random weights, epilogue and images, and its exact result.
class ConvCase {
 public:
  ConvCase(const cpu::ConvParams& params, Random& random, Workers& workers)
      : ConvCase(
            params,
            random.reals(params.in_channels / params.groups * params.out_channels * params.y.kernel * params.x.kernel),
            random, workers) {}

  ConvCase(const cpu::ConvParams& params, const std::vector<float>& weight, Random& random, Workers& workers)
      : params(params), weight_(weight), bias_(random.reals(params.out_channels)), random_(random) {
    epilogue = random_epilogue(random, bias_.data());
    // Room that the caller gives may hold anything.
    const int64_t room = random.coin() ? cpu::packed_floats(params) : 0;
    packed = cpu::pack_conv(params, weight_.data(), workers,
                            std::span(operands_.emplace_back(std::vector<float>(room, kNan)).data(), room));
  }

  /// Adds a batch, with `poisoned` values that are not finite.
  void add_images(int64_t n, int64_t h, int64_t w, int poisoned = 0) {
    std::vector<float> input = random_.reals(n * h * w * params.in_channels);
    poison(input, poisoned, random_);
    add_images(n, h, w, input);
  }

  void add_images(int64_t n, int64_t h, int64_t w, const std::vector<float>& input,
                  std::optional<cpu::Plane> plane = {}) {
    const auto [height, width] = params.output_size({.h = h, .w = w, .size = plane});
    const int64_t size = n * height * width * params.out_channels;
    images.push_back(
        {operands_.emplace_back(input).data(), outputs_.emplace_back(FencedFloats::unwritten(size)).data(),
         random_.coin() || epilogue.residual_last ? operands_.emplace_back(random_.reals(size)).data() : nullptr, n, h,
         w, nullptr, plane});
  }

  /// For the last batch.
  void add_gate() {
    std::vector<float> gate = outputs_.back().values();
    for (float& value : gate) value = random_.pick({-1.0F, 0.0F, 1.0F, 2.0F, kNan});
    images.back().gate = operands_.emplace_back(gate).data();
  }

  /// The outputs of all images, end to end. They are marked as unwritten again.
  std::vector<float> take_outputs() {
    std::vector<float> all;
    for (const FencedFloats& output : outputs_) {
      const std::vector<float> values = output.values();
      all.insert(all.end(), values.begin(), values.end());
      std::copy_n(FencedFloats::unwritten(static_cast<int64_t>(values.size())).begin(), values.size(), output.data());
    }
    return all;
  }

  std::vector<float> run(Workers& workers) {
    cpu::conv(*packed, images, epilogue, workers);
    return take_outputs();
  }

  /// Of the direct algorithm.
  bool rounds_factors() const { return cpu::all_algorithms(*packed)[0].bfloat16; }

  std::vector<ExactSum> expected(bool bfloat16 = false) const {
    std::vector<ExactSum> sums;
    for (const cpu::ConvImage& image : images) {
      const auto [height, width] = params.output_size(image);
      for (int64_t pixel = 0; pixel < image.n * height * width; ++pixel) {
        for (int64_t channel = 0; channel < params.out_channels; ++channel) {
          sums.push_back(
              window_sum(image, pixel / width / height, pixel / width % height, pixel % width, channel, bfloat16));
          sums.back().finish(epilogue, channel, image.residual, pixel * params.out_channels + channel);
          if (image.gate && image.gate[pixel * params.out_channels + channel] <= 0) sums.back() = {};
        }
      }
    }
    return sums;
  }

  std::string description() const {
    std::string text = describe(params);
    for (const cpu::ConvImage& image : images) text += join_text(", ", image.n, "x", image.h, "x", image.w);
    return text;
  }

  cpu::ConvParams params;
  cpu::Epilogue epilogue;
  std::shared_ptr<const cpu::PackedConv> packed;
  std::vector<cpu::ConvImage> images;

 protected:
  /// The input that `tap` joins to `output`, or -1.
  int64_t source(const cpu::ConvAxis& axis, int64_t output, int64_t tap, int64_t size) const {
    const int64_t shift = tap * axis.dilation - axis.padding;
    if (params.transposed && (output - shift) % axis.stride != 0) return -1;
    const int64_t input = params.transposed ? (output - shift) / axis.stride : output * axis.stride + shift;
    return input >= 0 && input < size ? input : -1;
  }

 private:
  ExactSum window_sum(const cpu::ConvImage& image, int64_t item, int64_t row, int64_t column, int64_t channel,
                      bool bfloat16) const {
    const int64_t inputs = params.in_channels / params.groups;
    const int64_t outputs = params.out_channels / params.groups;
    const int64_t first_input = channel / outputs * inputs;
    const int64_t area = params.y.kernel * params.x.kernel;
    const float* filter =
        weight_.data() + (params.transposed ? first_input * outputs + channel % outputs : channel * inputs) * area;
    const int64_t filter_stride = params.transposed ? outputs * area : area;
    ExactSum sum;
    for (int64_t tap = 0; tap < area; ++tap) {
      const int64_t y = source(params.y, row, tap / params.x.kernel, image.h);
      const int64_t x = source(params.x, column, tap % params.x.kernel, image.w);
      if (y < 0 || x < 0) continue;
      const float* pixel = image.input + ((item * image.h + y) * image.w + x) * params.in_channels + first_input;
      for (int64_t i = 0; i < inputs; ++i) sum.add(product_of(pixel[i], filter[i * filter_stride + tap], bfloat16));
    }
    return sum;
  }

  FencedFloats weight_;
  FencedFloats bias_;
  Random& random_;
  std::deque<FencedFloats> operands_;
  std::deque<FencedFloats> outputs_;
};

}  // namespace boxwright::testing
