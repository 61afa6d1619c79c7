// Holds every Winograd form to the bound in docs/reference/numerics.md, on sparse and widely ranging inputs.
#include "cpu/dense/winograd_locality.h"

#include "cpu/dense/conv_case.h"
#include "cpu/dense/winograd.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::ConvImage;
using cpu::ConvParams;
using cpu::Plane;
using cpu::WinogradForm;

BOXWRIGHT_KERNEL_SUITE(WinogradLocalityTest);

constexpr double kToleranceForMixedSigns = 5e-5;
constexpr double kToleranceForEachTerm = 2e-6;

int64_t area_of(const ConvParams& params) { return params.y.kernel * params.x.kernel; }

ConvParams random_layer(const WinogradForm& form, Random& random) {
  const int64_t outputs = random.pick({3, 16, 19});
  if (form.folded) return {random.pick({1, 3, 8}), outputs, {7, 2, random.pick({0, 3, 8})}, {7, 2, 3}};
  return {random.pick({16, 21}), outputs, {3, form.stride, random.integer(0, 3)},
          {3, form.stride, 1},   1,       form.stride == 1 && random.coin()};
}

Plane random_size(const WinogradForm& form, Random& random) {
  return {random.integer(8, 14) * form.stride + random.integer(0, 1), random.integer(8, 14) * form.stride};
}

/// A layer that knows the bound on each of its outputs.
class BoundedLayer : public ConvCase {
 public:
  /// Each weight is shape(a random number, its output channel, its input channel).
  using Shape = FunctionRef<float(float, int64_t, int64_t)>;

  BoundedLayer(const ConvParams& params, Random& random, Workers& workers)
      : BoundedLayer(
            params, [](float weight, int64_t, int64_t) { return weight; }, random, workers) {}

  BoundedLayer(const ConvParams& params, Shape shape, Random& random, Workers& workers)
      : BoundedLayer(params, draw_weights(params, shape, random), random, workers) {}

  std::vector<float> run(const WinogradForm& form, Workers& workers) {
    cpu::winograd_conv(*packed, form, images, epilogue, workers);
    return take_outputs();
  }

  /// The bias and the residual are rounded as in any convolution. Outputs that are not wanted pass.
  ::testing::AssertionResult is_within_bound(std::vector<float> result,
                                             double tolerance = kToleranceForMixedSigns) const {
    std::vector<ExactSum> sums = expected();
    size_t at = 0;
    for (const ConvImage& image : images) {
      const auto [height, width] = params.output_size(image);
      for (int64_t pixel = 0; pixel < image.n * height * width; ++pixel) {
        const double window = window_norm(image, pixel / width / height, pixel / width % height, pixel % width);
        for (const double filter : filter_norms_) {
          sums[at].magnitude += tolerance / kSumTolerance * filter * window;
          if (image.wanted && !image.wanted[pixel]) sums[at].value = result[at];
          ++at;
        }
      }
    }
    return matches(result, sums, kSumTolerance) << " on " << description();
  }

 private:
  BoundedLayer(const ConvParams& params, const std::vector<float>& weights, Random& random, Workers& workers)
      : ConvCase(params, weights, random, workers), scales_(params.in_channels), filter_norms_(params.out_channels) {
    std::vector<double> largest(params.out_channels);
    const auto for_each_weight = [&](FunctionRef<void(double, int64_t, int64_t)> visit) {
      for (int64_t i = 0; i < std::ssize(weights); ++i) {
        const auto [output, input] = channels_of(params, i);
        if (weights[i] != 0) visit(std::abs(weights[i]), output, input);
      }
    };
    for_each_weight([&](double size, int64_t o, int64_t) { largest[o] = std::max(largest[o], size); });
    for_each_weight([&](double size, int64_t o, int64_t i) { scales_[i] = std::max(scales_[i], size / largest[o]); });
    for_each_weight(
        [&](double size, int64_t o, int64_t i) { filter_norms_[o] = std::hypot(filter_norms_[o], size / scales_[i]); });
  }

  /// The output and the input channel of a weight.
  static std::pair<int64_t, int64_t> channels_of(const ConvParams& params, int64_t index) {
    const int64_t filter = index / area_of(params);
    if (params.transposed) return {filter % params.out_channels, filter / params.out_channels};
    return {filter / params.in_channels, filter % params.in_channels};
  }

  static std::vector<float> draw_weights(const ConvParams& params, Shape shape, Random& random) {
    std::vector<float> weights = random.reals(params.in_channels * params.out_channels * area_of(params));
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
      const auto [output, input] = channels_of(params, i);
      weights[i] = shape(weights[i], output, input);
    }
    return weights;
  }

  double window_norm(const ConvImage& image, int64_t item, int64_t row, int64_t column) const {
    double energy = 0;
    for (int64_t tap = 0; tap < area_of(params); ++tap) {
      const int64_t y = source(params.y, row, tap / params.x.kernel, image.h);
      const int64_t x = source(params.x, column, tap % params.x.kernel, image.w);
      if (y < 0 || x < 0) continue;
      const float* pixel = image.input + ((item * image.h + y) * image.w + x) * params.in_channels;
      for (int64_t i = 0; i < params.in_channels; ++i) energy += pixel[i] * scales_[i] * pixel[i] * scales_[i];
    }
    return std::sqrt(energy);
  }

  std::vector<double> scales_;
  std::vector<double> filter_norms_;
};

// One thread works by blocks here, and many threads by stages.
TEST_P(WinogradLocalityTest, EverySceneKeepsTheBoundOnAnyThreadCount) {
  Workers one(1);
  Workers many(16);
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (const Scene scene : kScenes) {
      BoundedLayer layer(random_layer(form, random), random, workers);
      const bool gated = random.coin();
      for (const Plane size : {random_size(form, random), Plane{7 * form.stride, 45 * form.stride}}) {
        layer.add_images(1, size.h, size.w,
                         draw_scene(scene, size, layer.params.in_channels, random.real(2, 30), random));
        if (gated) layer.add_gate();
      }
      if (random.coin()) layer.epilogue = {};  // A bias would hide the errors of small sums.
      const std::vector<float> result = layer.run(form, one);
      EXPECT_TRUE(layer.is_within_bound(result)) << " with " << form.name << " in scene " << static_cast<int>(scene);
      EXPECT_TRUE(same_bits(layer.run(form, many), result)) << form.name;
    }
  }
}

TEST_P(WinogradLocalityTest, OutliersOfEverySizeKeepTheBound) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (const float decades : {2.0F, 2.5F, 3.0F, 4.0F, 6.0F, 9.0F, 19.0F, 20.0F, 30.0F, 37.0F, 38.0F}) {
      BoundedLayer layer(random_layer(form, random), random, workers);
      const auto [h, w] = random_size(form, random);
      std::vector<float> input = random.reals(h * w * layer.params.in_channels);
      for (int i = 0; i < 2; ++i) input[random.integer(0, std::ssize(input) - 1)] = std::pow(10.0F, decades);
      layer.add_images(1, h, w, input);
      EXPECT_TRUE(layer.is_within_bound(layer.run(form, workers))) << " with " << form.name << " at 1e" << decades;
    }
  }
}

TEST_P(WinogradLocalityTest, AHugeChannelWithTinyWeightsHidesNothing) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (const auto& [weights, values] :
         {std::pair{0.0F, 1e9F}, {0.0F, 1e30F}, {1e-9F, 1e9F}, {1e-30F, 1e30F}, {1e20F, 1e-20F}}) {
      ConvParams params = random_layer(form, random);
      params.in_channels = std::max<int64_t>(params.in_channels, 2);
      const int64_t odd = random.integer(0, params.in_channels - 1);
      // The output channels differ in size too, as they do once a norm is folded in.
      const auto shape = [&, factor = weights](float weight, int64_t o, int64_t i) {
        return weight * (i == odd ? factor : 1) * (o == 1 ? 1e6F : 1);
      };
      BoundedLayer layer(params, shape, random, workers);
      const Plane size = random_size(form, random);
      std::vector<float> input = draw_scene(Scene::outliers, size, params.in_channels, 7, random);
      for (int64_t i = odd; i < std::ssize(input); i += params.in_channels) input[i] = values * random.real();
      layer.add_images(1, size.h, size.w, input);
      EXPECT_TRUE(layer.is_within_bound(layer.run(form, workers))) << " with " << form.name << " and " << weights;
    }
  }
}

TEST_P(WinogradLocalityTest, TermsThatAllRoundAlikeKeepTheWiderBound) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    ConvParams params = random_layer(form, random);
    if (!form.folded) params.in_channels = 128;
    BoundedLayer layer(
        params, [](float, int64_t o, int64_t) { return 1 / static_cast<float>(o + 3); }, random, workers);
    const Plane size = random_size(form, random);
    std::vector<float> input;
    for (const float value : draw_scene(Scene::heavy_tails, size, 1, 2, random)) {
      input.insert(input.end(), params.in_channels, std::abs(value));
    }
    layer.add_images(1, size.h, size.w, input);
    const double tolerance = kToleranceForEachTerm * static_cast<double>(area_of(params) * params.in_channels);
    EXPECT_TRUE(layer.is_within_bound(layer.run(form, workers), tolerance)) << " with " << form.name;
  }
}

TEST_P(WinogradLocalityTest, WantedOutputsKeepTheBound) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (const Scene scene : kScenes) {
      BoundedLayer layer(random_layer(form, random), random, workers);
      const Plane size = random_size(form, random);
      layer.add_images(1, size.h, size.w, draw_scene(scene, size, layer.params.in_channels, 9, random));
      const auto [height, width] = layer.params.output_size(layer.images[0]);
      std::vector<uint8_t> wanted(height * width);
      const int64_t percent = random.pick({10, 70});
      for (uint8_t& mark : wanted) mark = random.integer(0, 99) < percent;
      layer.images[0].wanted = wanted.data();
      EXPECT_TRUE(layer.is_within_bound(layer.run(form, workers))) << " with " << form.name;
    }
  }
}

TEST_P(WinogradLocalityTest, ZerosGiveExactlyTheBias) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    for (const Scene scene : {Scene::patches, Scene::letterbox, Scene::specks}) {
      ConvCase layer(random_layer(form, random), random, workers);
      const Plane size{24 * form.stride, 9 * form.stride};
      layer.add_images(1, size.h, size.w, draw_scene(scene, size, layer.params.in_channels, 0, random));
      layer.add_images(1, 9, 9, std::vector<float>(layer.params.in_channels * 9 * 9));
      for (ConvImage& image : layer.images) image.residual = nullptr;
      layer.epilogue = {};
      const std::vector<ExactSum> sums = layer.expected();
      const std::vector<float> bias = random.reals(layer.params.out_channels);
      cpu::winograd_conv(*layer.packed, form, layer.images, {.bias = bias.data()}, workers);
      const std::vector<float> result = layer.take_outputs();
      for (size_t i = 0; i < sums.size(); ++i) {
        ASSERT_TRUE(sums[i].magnitude > 0 || result[i] == bias[i % bias.size()]) << form.name << " at " << i;
      }
    }
  }
}

TEST_P(WinogradLocalityTest, ZerosMeetAWeightThatIsNotFinite) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    ConvParams params = random_layer(form, random);
    params.y.padding = params.x.padding = params.transposed ? 2 : 0;  // The reference skips the padding.
    const auto shape = [](float weight, int64_t o, int64_t i) {
      return i > 0 || o > 1 ? weight : o == 0 ? kNan : kInfinity;
    };
    BoundedLayer layer(params, shape, random, workers);
    layer.epilogue = {};
    layer.add_images(1, 40, 9, draw_scene(Scene::letterbox, {40, 9}, params.in_channels, 0, random));
    EXPECT_TRUE(matches(layer.run(form, workers), layer.expected(), kSumTolerance)) << " with " << form.name;
  }
}

TEST_P(WinogradLocalityTest, AnImageDoesNotDependOnItsNeighbours) {
  for (const WinogradForm& form : cpu::winograd_forms()) {
    BoundedLayer layer(random_layer(form, random), random, workers);
    const Plane size = random_size(form, random);
    layer.add_images(1, size.h, size.w, draw_scene(Scene::heavy_tails, size, layer.params.in_channels, 3, random));
    const std::vector<float> alone = layer.run(form, workers);
    for (const Scene scene : kScenes) {
      layer.add_images(1, size.h, size.w, draw_scene(scene, size, layer.params.in_channels, 20, random));
    }
    std::vector<float> together = layer.run(form, workers);
    together.resize(alone.size());
    EXPECT_TRUE(same_bits(together, alone)) << form.name;
  }
}

TEST_P(WinogradLocalityTest, FewOutputsAreComputedDirectly) {
  const auto forms = cpu::winograd_forms();
  const WinogradForm& form = *std::ranges::find(forms, 6, &WinogradForm::outputs);
  const ConvCase layer({64, 16, {3, 1, 1}, {3, 1, 1}}, random, workers);
  const cpu::TileWindows windows(*layer.packed, form);
  std::vector<float> input = random.reals(int64_t{8} * 8 * 64);
  const cpu::TileInput tile{input.data(), {8, 8}, {0, 0}, {6, 6}, cpu::outputs_in({0, 6}, {0, 6}), 64};
  EXPECT_TRUE(windows.is_plainly_even(tile, static_cast<double>(input.size()) / 3));
  EXPECT_FALSE(windows.plan(tile, nullptr).narrowed);

  input[int64_t{3 * 8 + 4} * 64] = 1e9;
  EXPECT_EQ(windows.plan(tile, nullptr).repairs.direct, cpu::outputs_in({1, 4}, {2, 5}));

  std::fill_n(input.begin(), 4 * 8 * 64, 0.0F);
  const cpu::TileRepairs repairs = windows.plan(tile, nullptr).repairs;
  EXPECT_EQ(repairs.blank, cpu::outputs_in({0, 2}, {0, 6}));
  EXPECT_EQ(repairs.direct, 0);
}

}  // namespace
}  // namespace boxwright::testing
