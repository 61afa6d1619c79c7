#include "cpu/int8/conv.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "cpu/simd/isa.h"
#include "ir/error.h"
#include "support/random.h"

namespace boxwright::cpu::int8 {
namespace {

struct Variant {
  Isa isa;
  bool dot_products;
};

std::vector<Variant> supported_variants() {
  std::vector<Variant> variants;
  for (const Isa isa : supported_isas()) {
    variants.push_back({isa, false});
    if (supports_dot_products(isa)) variants.push_back({isa, true});
  }
  return variants;
}

/// Pixels of bytes or floats. The memory ends with the last channel, so a sanitizer sees any access beyond it.
struct Pixels {
  Pixels(int64_t count, int64_t channels, int64_t gap, bool is_bytes, testing::Random& random) : pitch(channels + gap) {
    const int64_t size = count == 0 ? 0 : count * pitch - gap;
    if (is_bytes) {
      bytes.resize(size);
      std::ranges::generate(bytes, [&] { return static_cast<uint8_t>(random.integer(0, 255)); });
    } else {
      floats = random.reals(size, -4, 4);
    }
  }

  void* data() { return bytes.empty() ? static_cast<void*>(floats.data()) : bytes.data(); }
  int64_t size() const { return std::ssize(bytes) + std::ssize(floats); }
  double operator[](int64_t index) const { return bytes.empty() ? floats[index] : static_cast<float>(bytes[index]); }

  int64_t pitch;
  std::vector<uint8_t> bytes;
  std::vector<float> floats;
};

struct Level {
  int64_t n, h, w;
  Pixels input, residual, output;
  std::vector<uint8_t> wanted;
};

/// A layer and its inputs. Its weights are whole numbers up to 127, so by default its outputs are its sums.
class Case {
 public:
  Case(const ConvParams& params, testing::Random& random)
      : params(params),
        depth(params.in_channels / params.groups * params.y.kernel * params.x.kernel),
        weight(params.out_channels * depth),
        random_(random) {
    std::ranges::generate(weight, [&] { return static_cast<float>(random.integer(-127, 127)); });
    for (int64_t channel = 0; channel < params.out_channels; ++channel) {
      weight[channel * depth + random.integer(0, depth - 1)] = random.coin() ? 127 : -127;
    }
    conversion.input.zero_point = static_cast<int32_t>(random.pick<int64_t>({0, 255, random.integer(1, 254)}));
  }

  Level& add(int64_t n, int64_t h, int64_t w, bool sparse = false) {
    const int64_t outputs = n * params.output_height(h) * params.output_width(w);
    const auto pixels = [&](int64_t count, int64_t channels, bool is_bytes) {
      return Pixels(count, channels, random_.coin() ? 0 : random_.integer(1, 20), is_bytes, random_);
    };
    Level& level = levels.emplace_back(Level{n, h, w, pixels(n * h * w, params.in_channels, true),
                                             pixels(outputs, params.out_channels, conversion.residual.has_value()),
                                             pixels(outputs, params.out_channels, conversion.output.has_value())});
    // One more, so that the mask of an empty image is not null.
    for (int64_t i = 0; sparse && i <= outputs; ++i) level.wanted.push_back(random_.integer(0, 6) == 0);
    return level;
  }

  /// The outputs of each level.
  std::vector<Pixels> run(const Weights& weights, Algorithm algorithm, Workers& workers) {
    std::vector<Pixels> outputs;
    outputs.reserve(levels.size());
    std::vector<Image> images;
    for (Level& level : levels) {
      images.push_back({level.input.bytes.data(), outputs.emplace_back(level.output).data(),
                        has_residual ? level.residual.data() : nullptr, level.n, level.h, level.w,
                        level.wanted.empty() ? nullptr : level.wanted.data(), level.input.pitch, level.output.pitch,
                        level.residual.pitch});
    }
    conversion.epilogue.bias = bias.empty() ? nullptr : bias.data();
    conv(weights, algorithm, images, conversion, workers);
    return outputs;
  }

  /// Checks each algorithm against the definition, and that nothing between the pixels is written.
  void check(Workers& workers, double tolerance = 0) {
    SCOPED_TRACE(join_text(params.in_channels, ">", params.out_channels, " ", params.y.kernel, "x", params.x.kernel,
                           " in ", params.groups, " groups"));
    const auto weights = pack_weights(params, weight.data(), workers);
    std::vector<std::vector<Pixels>> results{run(*weights, Algorithm::direct, workers)};
    if (has_winograd(*weights)) results.push_back(run(*weights, Algorithm::winograd, workers));
    for (size_t index = 0; index < levels.size(); ++index) {
      const Level& level = levels[index];
      for (int64_t i = 0; i < level.output.size(); ++i) {
        const int64_t pixel = i / level.output.pitch;
        const int64_t channel = i % level.output.pitch;
        const bool is_gap = channel >= params.out_channels;
        if (!is_gap && !level.wanted.empty() && !level.wanted[pixel]) continue;
        const double expected = is_gap ? level.output[i] : reference(level, pixel, channel);
        const double allowed = is_gap ? 0 : conversion.output ? 0.5 + tolerance / conversion.output->scale : tolerance;
        ASSERT_NEAR(results[0][index][i], expected, allowed) << "pixel " << pixel << ", channel " << channel;
        ASSERT_EQ(results.back()[index][i], results[0][index][i]) << "pixel " << pixel << ", channel " << channel;
      }
    }
  }

  ConvParams params;
  int64_t depth;
  std::vector<float> weight, bias;
  Conversion conversion;
  bool has_residual = false;
  std::vector<Level> levels;

 private:
  double sum(const Level& level, int64_t pixel, int64_t channel) const {
    const int64_t height = params.output_height(level.h), width = params.output_width(level.w);
    const int64_t inputs = params.in_channels / params.groups, taps = depth / inputs;
    const int64_t first = channel / (params.out_channels / params.groups) * inputs;
    double total = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t y =
          pixel / width % height * params.y.stride - params.y.padding + tap / params.x.kernel * params.y.dilation;
      const int64_t x = pixel % width * params.x.stride - params.x.padding + tap % params.x.kernel * params.x.dilation;
      if (y < 0 || y >= level.h || x < 0 || x >= level.w) continue;
      const uint8_t* bytes =
          &level.input.bytes[((pixel / width / height * level.h + y) * level.w + x) * level.input.pitch];
      const float* filter = &weight[channel * depth + tap];
      for (int64_t i = 0; i < inputs; ++i) {
        total += static_cast<double>(bytes[first + i] - conversion.input.zero_point) * filter[i * taps];
      }
    }
    return total;
  }

  /// For bytes, this is not rounded yet.
  double reference(const Level& level, int64_t pixel, int64_t channel) const {
    const Epilogue& epilogue = conversion.epilogue;
    double residual = has_residual ? level.residual[pixel * level.residual.pitch + channel] : 0;
    if (has_residual && conversion.residual) {
      residual = (residual - conversion.residual->zero_point) * conversion.residual->scale;
    }
    double value = sum(level, pixel, channel) * conversion.input.scale + (bias.empty() ? 0 : bias[channel]);
    value = std::clamp<double>(value + (epilogue.residual_last ? 0 : residual), epilogue.low, epilogue.high);
    if (epilogue.activation == Activation::silu) value /= 1 + std::exp(-value);
    if (epilogue.activation == Activation::hard_swish) value *= std::clamp(value + 3, 0.0, 6.0) / 6;
    if (epilogue.activation == Activation::gelu) value *= std::erfc(-value / std::sqrt(2.0)) / 2;
    if (epilogue.residual_last) value += residual;
    if (!conversion.output) return static_cast<float>(value);
    return std::clamp(value / conversion.output->scale + conversion.output->zero_point, 0.0, 255.0);
  }

  testing::Random& random_;
};

ConvParams square_layer(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  const ConvAxis axis{kernel, stride, kernel / 2};
  return {inputs, outputs, axis, axis, groups};
}

/// A layer with every part of the epilogue drawn at random, whose values are a few units large.
Case random_epilogue_case(testing::Random& random) {
  const int64_t outputs = random.integer(16, 40);
  Case layer(
      random.coin() ? square_layer(outputs, outputs, 3, 1, outputs) : square_layer(9, outputs, random.pick({1, 3})),
      random);
  const auto grid = [&] {
    return random.coin() ? std::optional(Grid{random.real(0.01F, 0.05F), static_cast<int32_t>(random.integer(0, 255))})
                         : std::nullopt;
  };
  for (int64_t channel = 0; channel < outputs; ++channel) {
    const float scale = random.real(0.001F, 0.003F);
    for (float& weight : std::span(layer.weight).subspan(channel * layer.depth, layer.depth)) weight *= scale;
  }
  layer.bias = random.reals(outputs);
  layer.has_residual = random.coin();
  layer.conversion = {{0.05F, 120}, grid(), grid()};
  Epilogue& epilogue = layer.conversion.epilogue;
  if (random.coin()) epilogue.low = random.pick({0.0F, -2.0F});
  if (random.coin()) epilogue.high = 6;
  epilogue.activation = random.pick({Activation::none, Activation::silu, Activation::hard_swish, Activation::gelu});
  epilogue.residual_last = random.coin();
  layer.add(1, random.integer(1, 6), random.integer(1, 6));
  return layer;
}

class Int8Conv : public ::testing::TestWithParam<Variant> {
 protected:
  void SetUp() override { set_active_isa(GetParam().isa, GetParam().dot_products); }
  void TearDown() override { set_active_isa(previous_.isa, previous_.dot_products); }

  Workers workers{3};
  testing::Random random;

 private:
  Variant previous_{active_isa(), uses_dot_products()};
};

INSTANTIATE_TEST_SUITE_P(Variants, Int8Conv, ::testing::ValuesIn(supported_variants()),
                         [](const auto& row) { return std::string(name_of(row.param.isa, row.param.dot_products)); });

TEST_P(Int8Conv, SumsAreExactInAnyGeometry) {
  for (int trial = 0; trial < 120; ++trial) {
    const auto axis = [&] {
      return ConvAxis{random.integer(1, 4), random.integer(1, 3), random.integer(0, 4), random.pick({1, 1, 2})};
    };
    const bool is_depthwise = trial % 4 == 0;
    const int64_t groups = is_depthwise ? random.integer(2, 80) : random.pick({1, 1, 1, 2, 3});
    const auto channels = [&](int64_t most) { return groups * (is_depthwise ? 1 : random.integer(1, most)); };
    Case layer({channels(random.pick({4, 20, 70})), channels(random.pick({12, 40})), axis(), axis(), groups}, random);
    const bool sparse = trial % 3 == 0;
    for (int64_t level = random.integer(1, 2); level > 0; --level) {
      layer.add(random.pick({0, 1, 1, 2}), random.integer(0, 7), random.integer(0, 9), sparse);
    }
    ASSERT_NO_FATAL_FAILURE(layer.check(workers));
  }
}

TEST_P(Int8Conv, WinogradGivesTheSameSums) {
  for (int trial = 0; trial < 32; ++trial) {
    ConvParams params = square_layer(random.integer(8, 50), random.integer(1, 40), 3, 1 + trial % 2);
    params.y.padding = random.integer(0, 2);
    params.x.padding = random.integer(0, 2);
    Case layer(params, random);
    for (int64_t level = random.integer(1, 3); level > 0; --level) {
      const int64_t longest = 11 * params.x.stride;
      layer.add(random.integer(1, 2), random.integer(1, longest), random.integer(1, longest), trial % 3 == 0);
    }
    ASSERT_NO_FATAL_FAILURE(layer.check(workers));
  }
}

TEST_P(Int8Conv, SumsAreExactOverManyBlocks) {
  const auto check = [&](const ConvParams& params, int64_t h, int64_t w) {
    Case layer(params, random);
    layer.add(1, h, w);
    layer.check(workers);
  };
  check(square_layer(3, 16, 3, 2), 61, 130);
  check(square_layer(3, 8, 7, 2), 20, 120);
  check(square_layer(8, 8, 3), 57, 60);
  check(square_layer(8, 8, 3, 2), 75, 80);
  check(square_layer(451, 35, 3), 5, 9);
  check(square_layer(231, 17, 3, 2), 5, 9);
  check(square_layer(24, 150, 1), 13, 17);
  check(square_layer(1100, 133, 1), 1, 7);
  check(square_layer(131, 131, 5, 1, 131), 9, 14);
  check(square_layer(131, 131, 3, 1, 131), 2, 3);
}

TEST_P(Int8Conv, SumsAreExactWhenFewBytesAreLarge) {
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t groups = random.pick({1, 1, 2});
    const int64_t kernel = random.pick({1, 1, 2, 3});
    const int64_t inputs = random.integer(1, kernel == 1 && trial % 4 == 0 ? 900 : 40);
    Case layer(square_layer(groups * inputs, groups * random.integer(1, 70), kernel, kernel == 3 ? 2 : 1, groups),
               random);
    layer.conversion.input.zero_point = static_cast<int32_t>(random.integer(0, 20));
    const int64_t rarity = random.pick({20, 100, 1000});
    const int limit = random.pick({64, 128});  // For four products together, or for two.
    for (uint8_t& byte : layer.add(1, random.integer(1, 8), random.integer(1, 9)).input.bytes) {
      if (random.integer(0, rarity) > 0) byte %= limit;
    }
    ASSERT_NO_FATAL_FAILURE(layer.check(workers));
  }
}

TEST_P(Int8Conv, SumsOfSixteenBitsAreTakenToTheirLimitAndNoFurther) {
  for (const int total : {258, 259, 510}) {
    for (int trial = 0; trial < 16; ++trial) {
      Case layer(square_layer(256, 2, 1), random);
      std::ranges::fill(layer.weight, 127);
      std::fill_n(layer.weight.begin(), layer.depth, -127);
      Pixels& input = layer.add(1, 1, 8).input;
      std::ranges::fill(input.bytes, trial < 8 ? 0 : 100);
      for (int second = 0; second < 8; ++second) {
        uint8_t* unit = &input.bytes[second * input.pitch + 8 * random.integer(0, 31)];
        std::fill_n(unit, 8, 0);
        unit[trial % 8] = 255;
        unit[second] = total - 255;
      }
      layer.check(workers);
    }
  }
}

TEST_P(Int8Conv, TheLargestSumsNeitherSaturateNorWrap) {
  for (const ConvParams& params :
       {square_layer(kMaxDepth, 2, 1), square_layer(224, 2, 3), square_layer(448, 2, 3), square_layer(224, 2, 3, 2)}) {
    for (const int byte : {0, 255}) {
      Case layer(params, random);
      std::ranges::fill(layer.weight, 127);
      std::fill_n(layer.weight.begin(), layer.depth, -127);
      layer.conversion.input.zero_point = 255 - byte;
      std::ranges::fill(layer.add(1, params.y.kernel, params.x.kernel).input.bytes, byte);
      layer.check(workers);
    }
  }
}

TEST_P(Int8Conv, WinogradsTransformsHoldTheWorstSigns) {
  // Each row of the inputs' transform gains most on one pattern of signs, and so does each of the weights'.
  const std::vector<std::string> signs{"+ - + ", " --++ ", " +--+ ", " --++ ", " +- + ", " + - +"};
  for (const std::string& down : signs) {
    Case layer({8, 4, {3}, {3}}, random);
    for (int64_t i = 0; i < std::ssize(layer.weight); ++i) {
      const int64_t channel = i / layer.depth;
      layer.weight[i] = (channel % 2 == 1 && i % 3 == 1) != (channel / 2 == 1 && i / 3 % 3 == 1) ? -127 : 127;
    }
    for (const std::string& across : signs) {
      Pixels& input = layer.add(1, 6, 6).input;
      for (int64_t i = 0; i < input.size(); ++i) {
        input.bytes[i] = down[i / input.pitch / 6] == across[i / input.pitch % 6] ? 255 : 0;
      }
    }
    layer.check(workers);
  }
}

TEST_P(Int8Conv, AppliesEveryEpilogue) {
  for (int trial = 0; trial < 150; ++trial) ASSERT_NO_FATAL_FAILURE(random_epilogue_case(random).check(workers, 3e-5));
}

TEST_P(Int8Conv, GivesTheSameBytesAsEveryOtherVariant) {
  for (int trial = 0; trial < 20; ++trial) {
    Case layer = random_epilogue_case(random);
    const auto outputs_on = [&](Variant variant) {
      set_active_isa(variant.isa, variant.dot_products);
      return layer.run(*pack_weights(layer.params, layer.weight.data(), workers), Algorithm::direct, workers)[0];
    };
    const Pixels best = outputs_on(supported_variants().back());
    const Pixels own = outputs_on(GetParam());
    // Portable code has no fused multiply-add, so its floats may differ in the last places.
    const bool is_portable = GetParam().isa == Isa::baseline && supported_isas().size() > 1;
    const double allowed = !is_portable ? 0 : layer.conversion.output ? 1 : 1e-5;
    for (int64_t i = 0; i < best.size(); ++i) ASSERT_NEAR(own[i], best[i], allowed);
  }
}

TEST_P(Int8Conv, RoundsHalvesToEvenAndNanToTheFirstByte) {
  Case layer(square_layer(1, 10, 1), random);
  std::ranges::fill(layer.weight, 0);
  layer.weight.back() = HUGE_VALF;
  layer.bias = {0.25F, 0.75F, -0.25F, -0.75F, 1e30F, -1e30F, HUGE_VALF, -HUGE_VALF, NAN, 0};
  layer.conversion.output = Grid{0.5F, 7};
  layer.add(1, 1, 1);
  const auto weights = pack_weights(layer.params, layer.weight.data(), workers);
  EXPECT_EQ(layer.run(*weights, Algorithm::direct, workers)[0].bytes,
            (std::vector<uint8_t>{7, 9, 7, 5, 255, 0, 255, 0, 0, 0}));
}

TEST_P(Int8Conv, SiluHoldsOverTheWholeRange) {
  std::vector<float> values{1e30F, -1e30F, 3e38F, -3e38F, HUGE_VALF, NAN};
  for (int i = -1000; i <= 1000; ++i) values.push_back(static_cast<float>(i) * 0.1003F);
  Case layer(square_layer(1, std::ssize(values), 1), random);
  std::ranges::fill(layer.weight, 0);
  layer.bias = values;
  layer.conversion.epilogue.activation = Activation::silu;
  layer.add(1, 1, 1);
  const auto weights = pack_weights(layer.params, layer.weight.data(), workers);
  const std::vector<float> results = layer.run(*weights, Algorithm::direct, workers)[0].floats;
  EXPECT_EQ(results[4], HUGE_VALF);
  EXPECT_TRUE(std::isnan(results[5]));
  for (size_t i = 0; i < values.size(); ++i) {
    const double expected = values[i] / (1 + std::exp(-double{values[i]}));
    if (std::isfinite(values[i])) {
      ASSERT_NEAR(results[i], expected, 1e-5 * std::abs(expected) + 1e-35) << values[i];
    }
  }
}

TEST_P(Int8Conv, RefusesADepthThatCouldOverflow) {
  const std::vector<float> weight(kMaxDepth + 1);
  EXPECT_THROW(pack_weights(square_layer(kMaxDepth + 1, 1, 1), weight.data(), workers), Error);
}

TEST_P(Int8Conv, ChoosesWinogradUnlessFewPixelsAreWanted) {
  const Case layer(square_layer(64, 64, 3), random);
  const auto weights = pack_weights(layer.params, layer.weight.data(), workers);
  Image image{.n = 1, .h = 40, .w = 40};
  EXPECT_EQ(cheapest_algorithm(*weights, {&image, 1}), Algorithm::winograd);
  std::vector<uint8_t> wanted(image.h * image.w);
  wanted[5] = wanted[700] = 1;
  image.wanted = wanted.data();
  EXPECT_EQ(cheapest_algorithm(*weights, {&image, 1}), Algorithm::direct);
  EXPECT_EQ(multiply_adds(*weights, Algorithm::direct, {&image, 1}), 2 * 9 * 64 * 64);
}

}  // namespace
}  // namespace boxwright::cpu::int8
