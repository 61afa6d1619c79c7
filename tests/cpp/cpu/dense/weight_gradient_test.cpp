#include "cpu/dense/weight_gradient.h"

#include <deque>
#include <numeric>

#include "cpu/dense/conv_case.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::ConvAlgorithm;
using cpu::ConvAxis;
using cpu::ConvParams;
using cpu::GradientPair;
using cpu::Plane;
using cpu::WeightGradient;

BOXWRIGHT_KERNEL_SUITE(WeightGradientTest);

constexpr ConvAxis kThree{3, 1, 1};

class GradientCase {
 public:
  GradientCase(const ConvParams& params, Random& random) : params_(params), random_(random) {}

  /// About `percent` of the gradient's pixels are not zero.
  GradientPair& add(int64_t n, Plane in, Plane out, int64_t percent = 100) {
    const auto input = random_.reals(n * in.h * in.w * params_.in_channels);
    const auto gradient = sparse_pixels(n * out.h * out.w, params_.out_channels, percent, random_);
    return pairs_.emplace_back(
        GradientPair{operands.emplace_back(input).data(), operands.emplace_back(gradient).data(), n, in, out});
  }

  GradientPair& add(Plane in, const std::vector<float>& input, const std::vector<float>& gradient) {
    const Plane out{params_.output_height(in.h), params_.output_width(in.w)};
    return pairs_.emplace_back(
        GradientPair{operands.emplace_back(input).data(), operands.emplace_back(gradient).data(), 1, in, out});
  }

  WeightGradient problem(Workers& workers) const { return {params_, pairs_, workers}; }

  std::vector<float> run(ConvAlgorithm algorithm, Workers& workers) const {
    const FencedFloats out(FencedFloats::unwritten(size()));
    problem(workers).compute(algorithm, out.data(), workers);
    return out.values();
  }

  std::vector<ExactSum> expected() const {
    std::vector<ExactSum> sums(size());
    const int64_t inputs = params_.in_channels / params_.groups;
    const int64_t outputs = params_.out_channels / params_.groups;
    for_each_read([&](int64_t tap, const float* input, const float* gradient) {
      for (int64_t o = 0; o < params_.out_channels; ++o) {
        const float* group = input + o / outputs * inputs;
        for (int64_t i = 0; i < inputs; ++i) sums[(o * inputs + i) * area() + tap].add(double{gradient[o]} * group[i]);
      }
    });
    return sums;
  }

  /// Every algorithm, on each of `teams`.
  void check(std::initializer_list<Workers*> teams) const {
    const std::vector<ExactSum> sums = expected();
    // A tile's errors follow all of its pixels, also those that a tap does not read.
    double largest = 0;
    for (const ExactSum& sum : sums) largest = std::max(largest, std::isfinite(sum.magnitude) ? sum.magnitude : 0);
    for (const ConvAlgorithm algorithm : problem(**teams.begin()).all_algorithms()) {
      SCOPED_TRACE(join_text(algorithm.name, " on ", description()));
      const std::vector<float> result = run(algorithm, **teams.begin());
      EXPECT_TRUE(algorithm.form ? matches(result, sums, 2e-5, std::max(largest, 4.0))
                                 : matches(result, sums, kSumTolerance));
      for (Workers* team : std::span(teams).subspan(1)) EXPECT_TRUE(same_bits(run(algorithm, *team), result));
    }
  }

  /// Against the bound in docs/reference/numerics.md, which follows only the pixels that each tap reads.
  void check_locality(Workers& workers, Workers& others) const {
    constexpr double kTolerance = 5e-5;
    const auto norm = [](const float* pixel, int64_t channels) {
      return std::sqrt(
          std::transform_reduce(pixel, pixel + channels, 0.0, std::plus(), [](double v) { return v * v; }));
    };
    std::vector<double> of_taps(area());
    for_each_read([&](int64_t tap, const float* input, const float* gradient) {
      of_taps[tap] += norm(input, params_.in_channels) * norm(gradient, params_.out_channels);
    });
    std::vector<ExactSum> sums = expected();
    for (size_t i = 0; i < sums.size(); ++i) sums[i].magnitude = of_taps[i % area()];
    for (const ConvAlgorithm algorithm : problem(workers).all_algorithms()) {
      SCOPED_TRACE(join_text(algorithm.name, " on ", description()));
      const std::vector<float> result = run(algorithm, workers);
      EXPECT_TRUE(matches(result, sums, kTolerance));
      EXPECT_TRUE(same_bits(run(algorithm, others), result));
    }
  }

  std::deque<FencedFloats> operands;  // The input and the gradient of each pair.

 private:
  int64_t area() const { return params_.y.kernel * params_.x.kernel; }
  int64_t size() const { return params_.in_channels / params_.groups * params_.out_channels * area(); }

  /// Calls visit(tap, input pixel, gradient pixel) for each pair of pixels that a tap joins.
  void for_each_read(FunctionRef<void(int64_t, const float*, const float*)> visit) const {
    const auto source = [](const ConvAxis& axis, int64_t at, int64_t tap) {
      return at * axis.stride + tap * axis.dilation - axis.padding;
    };
    for (const GradientPair& pair : pairs_) {
      for (int64_t pixel = 0; pixel < pair.n * pair.out.h * pair.out.w; ++pixel) {
        for (int64_t tap = 0; tap < area(); ++tap) {
          const int64_t y = source(params_.y, pixel / pair.out.w % pair.out.h, tap / params_.x.kernel);
          const int64_t x = source(params_.x, pixel % pair.out.w, tap % params_.x.kernel);
          if (y < 0 || y >= pair.in.h || x < 0 || x >= pair.in.w) continue;
          const int64_t item = pixel / pair.out.w / pair.out.h;
          visit(tap, pair.input + ((item * pair.in.h + y) * pair.in.w + x) * params_.in_channels,
                pair.gradient + pixel * params_.out_channels);
        }
      }
    }
  }

  std::string description() const {
    std::string text = describe(params_);
    for (const GradientPair& pair : pairs_) {
      text += join_text(", ", pair.n, "x", pair.in.h, "x", pair.in.w, " to ", pair.out.h, "x", pair.out.w);
    }
    return text;
  }

  ConvParams params_;
  Random& random_;
  std::vector<GradientPair> pairs_;
};

/// The gradients' sizes are near the convolution's own, and some are mostly zero.
void check_random_images(const ConvParams& params, Random& random, Workers& workers) {
  GradientCase layer(params, random);
  const int64_t percent = random.pick({0, 5, 50, 100, 100, 100});
  const auto near = [&](int64_t size) { return std::max<int64_t>(size + random.pick({-1, 0, 0, 0, 2}), 0); };
  for (int64_t i = random.integer(0, 3); i > 0; --i) {
    const Plane in{random.integer(0, 11), random.integer(0, 14)};
    layer.add(random.pick({0, 1, 1, 2}), in, {near(params.output_height(in.h)), near(params.output_width(in.w))},
              percent);
  }
  layer.check({&workers});
}

TEST_P(WeightGradientTest, LayersOfAnyGeometryMatchTheReference) {
  for (int i = 0; i < 150; ++i) {
    const int64_t groups = random.pick({1, 1, 3});
    check_random_images({groups * random.pick({0, 1, 3, 8, 17, 35}), groups * random.pick({0, 1, 2, 15, 16, 23}),
                         random_axis(random, false), random_axis(random, false), groups},
                        random, workers);
  }
}

TEST_P(WeightGradientTest, DepthwiseLayersMatchTheReference) {
  for (int i = 0; i < 80; ++i) {
    const int64_t channels = random.pick({2, 8, 16, 37, 72, 130});
    check_random_images({channels, channels, random_axis(random, false), random_axis(random, false), channels}, random,
                        workers);
  }
}

TEST_P(WeightGradientTest, WinogradLayersMatchTheReference) {
  for (int i = 0; i < 60; ++i) {
    const int64_t stride = random.pick({1, 1, 2});
    check_random_images({random.pick({16, 18, 40}),
                         random.pick({1, 4, 16, 23}),
                         {3, stride, random.integer(0, 3)},
                         {3, stride, random.integer(0, 3)}},
                        random, workers);
  }
}

TEST_P(WeightGradientTest, LayersOfManyTasksHaveTheSameBitsOnAnyThreadCount) {
  struct Row {
    ConvParams params;
    Plane in;
    int64_t percent;
  };
  const Row rows[] = {
      {{3, 20, {7, 2, 3}, {7, 2, 3}}, {93, 99}, 100},  // Partial sums.
      {{300, 270, {}, {}}, {140, 1}, 100},             // Blocks on both sides.
      {{20, 50, {}, {}}, {90, 90}, 40},                // Partial sums of scattered pixels.
      {{290, 300, kThree, kThree}, {2, 7}, 100},       // Passes.
      {{16, 5, kThree, kThree}, {150, 140}, 100},      // Rounds, each of several chunks.
      {{17, 9, {3, 2, 1}, {3, 2, 1}}, {130, 110}, 30},
      {{70, 70, kThree, kThree, 70}, {50, 47}, 100},
      {{16, 24, kThree, kThree, 4}, {50, 47}, 100},
  };
  Workers one(1);
  Workers two(2);
  Workers five(5);
  for (const auto& [params, in, percent] : rows) {
    GradientCase layer(params, random);
    layer.add(1, in, {params.output_height(in.h), params.output_width(in.w)}, percent);
    layer.add(2, {1, 2}, {1, 2}, percent);
    layer.check({&one, &two, &five});
  }
}

TEST_P(WeightGradientTest, NanAndInfinityReachOnlyTheirOwnSums) {
  for (int i = 0; i < 20; ++i) {
    const int64_t stride = random.integer(1, 2);
    const ConvParams params{18, 7, {3, stride}, {3, stride}};
    GradientCase layer(params, random);
    layer.add(1, {9, 11}, {params.output_height(9), params.output_width(11)});
    const FencedFloats& operand = layer.operands[i % 2];
    std::vector<float> values = operand.values();
    poison(values, 3, random);
    std::ranges::copy(values, operand.data());
    layer.check({&workers});
  }
}

TEST_P(WeightGradientTest, SparseAndWidelyRangingOperandsKeepTheBound) {
  Workers one(1);
  for (const Scene of_input : kScenes) {
    for (const Scene of_gradient : kScenes) {
      const int64_t stride = random.pick({1, 1, 2});
      const ConvParams params{17, 3, {3, stride, random.integer(0, 2)}, {3, stride, random.integer(0, 2)}};
      const Plane in{random.integer(3, 14), random.integer(3, 19)};
      GradientCase layer(params, random);
      layer.add(in, draw_scene(of_input, in, 17, random.real(2, 15), random),
                draw_scene(of_gradient, {params.output_height(in.h), params.output_width(in.w)}, 3, random.real(2, 15),
                           random));
      layer.check_locality(workers, one);
    }
  }
}

TEST_P(WeightGradientTest, AnOutlierDisturbsOnlyTheTapsThatReadIt) {
  Workers one(1);
  for (int decades = 2; decades <= 38; decades += 3) {
    const int64_t stride = random.integer(1, 2);
    // The widest has several passes.
    const ConvParams params{decades == 11 ? 300 : 16, 2, {3, stride, 1}, {3, stride, 1}};
    const Plane in{13, 15};
    const Plane out{params.output_height(in.h), params.output_width(in.w)};
    const float outlier = std::pow(10.0F, static_cast<float>(decades));
    for (const bool in_gradient : {false, true}) {
      GradientCase layer(params, random);
      layer.add(1, in, out);
      // Some taps miss a pixel at the edge, and at stride 2 any pixel of the input.
      const int64_t row = random.pick<int64_t>({0, (in_gradient ? out.h : in.h) - 1});
      const int64_t pixel = row * (in_gradient ? out.w : in.w) + random.integer(0, out.w - 1);
      layer.operands[in_gradient].data()[pixel * (in_gradient ? params.out_channels : params.in_channels)] = outlier;
      layer.check_locality(workers, one);
    }
  }
}

// There are several rounds of tiles.
TEST_P(WeightGradientTest, AGradientThatMeetsOnlyZerosGivesZero) {
  const Plane size{90, 141};
  GradientCase layer({64, 2, kThree, kThree}, random);
  const GradientPair& pair = layer.add(1, size, size);
  for (int64_t pixel = 0; pixel < size.h * size.w; ++pixel) {
    if (pixel % size.w < 71) std::fill_n(layer.operands[0].data() + pixel * 64, 64, 0.0F);
    if (pixel % size.w >= 70) std::fill_n(layer.operands[1].data() + pixel * 2, 2, 0.0F);
  }
  ASSERT_NE(pair.gradient[2 * 69], 0);
  for (const ConvAlgorithm algorithm : layer.problem(workers).all_algorithms()) {
    EXPECT_EQ(layer.run(algorithm, workers), std::vector<float>(size_t{64} * 2 * 9)) << algorithm.name;
  }
}

TEST_P(WeightGradientTest, LongSumsOfPositiveInputsKeepTheirAccuracy) {
  GradientCase layer({16, 4, kThree, kThree}, random);
  layer.add(1, {200, 304}, {200, 304});
  std::ranges::copy(random.reals(200 * 304 * 16, 0, 1), layer.operands[0].data());
  const std::vector<ExactSum> sums = layer.expected();
  for (const ConvAlgorithm algorithm : layer.problem(workers).all_algorithms()) {
    const std::vector<float> result = layer.run(algorithm, workers);
    double error = 0;
    double norm = 0;
    for (size_t i = 0; i < sums.size(); ++i) {
      error += std::pow(result[i] - sums[i].value, 2);
      norm += std::pow(sums[i].value, 2);
    }
    RecordProperty(std::string(algorithm.name), join_text(std::sqrt(error / norm)));
    EXPECT_LT(std::sqrt(error / norm), 1e-5) << algorithm.name;
  }
}

TEST_P(WeightGradientTest, TheAlgorithmFollowsTheSizesAndTheZeros) {
  const auto work_for = [&](int64_t side, int64_t percent) {
    GradientCase layer({64, 64, kThree, kThree}, random);
    layer.add(1, {side, side}, {side, side}, percent);
    const WeightGradient problem = layer.problem(workers);
    return problem.multiply_adds(problem.cheapest_algorithm()) / static_cast<double>(side * side * 9 * 64 * 64);
  };
  EXPECT_EQ(work_for(1, 100), 1);
  EXPECT_LE(work_for(60, 100), 0.25);
  EXPECT_LT(work_for(60, 1), 0.02);
  EXPECT_EQ(work_for(60, 0), 0);
}

}  // namespace
}  // namespace boxwright::testing
