#include "cpu/loop_vm/loop_builder.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(LoopVmReduction);

/// Reduces the middle axis of dense `values`.
template <class Out, class In>
std::vector<Out> reduce(Op op, DType type, const std::vector<In>& values, const Sizes& shape, Workers& workers) {
  LoopBuilder builder(shape);
  builder.load(type, values.data(), builder.loop.store);
  builder.loop.reduction = loops::Reduction{op, 1, 2};
  return builder.run<Out>(shape[0] * shape[2], workers);
}

template <class Total, class Step>
std::vector<double> reference(const std::vector<float>& values, const Sizes& shape, Total start, Step step) {
  std::vector<double> results;
  for (int64_t output = 0; output < shape[0] * shape[2]; ++output) {
    const float* line = values.data() + output / shape[2] * shape[1] * shape[2] + output % shape[2];
    Total total = start;
    for (int64_t row = 0; row < shape[1]; ++row)
      total = step(total, row, [&](int64_t i) { return line[i * shape[2]]; });
    results.push_back(total);
  }
  return results;
}

// Short and long rows, narrow and wide columns, and few outputs whose rows are cut into chunks.
std::vector<Sizes> shapes() {
  return {{0, 3, 2},   {2, 3, 0},   {1, 1, 1},    {5000, 4, 1},  {70, 91, 1},   {3, 1100, 1}, {1, 100003, 1},
          {300, 5, 3}, {2, 700, 4}, {2, 9, 1300}, {2, 30011, 3}, {1, 150, 600}, {4, 1, 513}};
}

TEST_P(LoopVmReduction, SumsAreRoundedOnce) {
  for (const Sizes& shape : shapes()) {
    const std::vector<float> values = random.reals(shape[0] * shape[1] * shape[2], 0, 1);
    const auto expected = reference(values, shape, 0.0, [](double sum, int64_t row, auto at) { return sum + at(row); });
    EXPECT_TRUE(matches(reduce<float>(Op::reduce_sum, DType::f32, values, shape, workers), expected, 6e-8))
        << join_text(shape);
    const std::vector<double> wide(values.begin(), values.end());
    EXPECT_TRUE(matches(reduce<double>(Op::reduce_sum, DType::f64, wide, shape, workers), expected, 1e-12));
  }
}

TEST_P(LoopVmReduction, ProductsCoverEveryElement) {
  for (const Sizes& shape : shapes()) {
    std::vector<float> values(shape[0] * shape[1] * shape[2]);
    for (float& value : values) value = random.pick({-1, 1});
    const auto expected =
        reference(values, shape, 1.0, [](double total, int64_t row, auto at) { return total * at(row); });
    EXPECT_TRUE(matches(reduce<float>(Op::reduce_prod, DType::f32, values, shape, workers), expected))
        << join_text(shape);
  }
}

TEST_P(LoopVmReduction, TheFirstExtremeOrNaNWins) {
  for (const Sizes& shape : shapes()) {
    for (const bool largest : {false, true}) {
      SCOPED_TRACE(join_text(shape, largest));
      std::vector<float> values(shape[0] * shape[1] * shape[2]);
      for (float& value : values) value = random.integer(-shape[1] / 4, shape[1] / 4);
      for (size_t i = values.size() / 2; i < values.size() && random.coin(); i += 1 + values.size() / 5)
        values[i] = kNaN;
      const auto beats = [&](float a, float b) {
        return !std::isnan(b) && (std::isnan(a) || (largest ? a > b : a < b));
      };
      const auto positions = reference(values, shape, int64_t{0}, [&](int64_t best, int64_t row, auto at) {
        return beats(at(row), at(best)) ? row : best;
      });
      const auto extremes = reference(values, shape, 0.f, [&](float best, int64_t row, auto at) {
        return row == 0 || beats(at(row), best) ? at(row) : best;
      });
      EXPECT_TRUE(matches(reduce<float>(largest ? Op::reduce_max : Op::reduce_min, DType::f32, values, shape, workers),
                          extremes));
      EXPECT_TRUE(
          matches(reduce<int64_t>(largest ? Op::reduce_argmax : Op::reduce_argmin, DType::f32, values, shape, workers),
                  positions));
    }
  }
}

TEST_P(LoopVmReduction, EmptySumsAreZeroAndProductsOne) {
  EXPECT_TRUE(matches(reduce<float, float>(Op::reduce_sum, DType::f32, {}, {2, 0, 1}, workers), {0, 0}));
  EXPECT_TRUE(matches(reduce<float, float>(Op::reduce_prod, DType::f32, {}, {1, 0, 2}, workers), {1, 1}));
}

TEST_P(LoopVmReduction, BooleansAndNarrowIntegersKeepTheirType) {
  const std::vector<uint8_t> flags{0, 0, 0, 1, 1, 1};
  EXPECT_TRUE(matches(reduce<uint8_t>(Op::reduce_max, DType::boolean, flags, {3, 2, 1}, workers), {0, 1, 1}));
  EXPECT_TRUE(matches(reduce<uint8_t>(Op::reduce_min, DType::boolean, flags, {3, 2, 1}, workers), {0, 0, 1}));
  EXPECT_TRUE(matches(reduce<int64_t>(Op::reduce_argmax, DType::boolean, flags, {3, 2, 1}, workers), {0, 1, 0}));
  const std::vector<int8_t> bytes{100, 100, -5, -9};
  EXPECT_TRUE(matches(reduce<int8_t>(Op::reduce_sum, DType::i8, bytes, {2, 2, 1}, workers), {-56, -14}));
  EXPECT_TRUE(matches(reduce<int8_t>(Op::reduce_max, DType::i8, bytes, {2, 2, 1}, workers), {100, -5}));
}

TEST_P(LoopVmReduction, PositionsAreRowMajorOverSeveralExtents) {
  const std::vector<float> values{0, 9, 0, 0, 0, 0};
  LoopBuilder builder({2, 3});
  builder.load(DType::f32, values.data(), builder.address({1, 2}));
  builder.loop.reduction = loops::Reduction{Op::reduce_argmax, 0, 2};
  EXPECT_EQ(builder.run<int64_t>(1, workers), Sizes{3});
}

TEST_P(LoopVmReduction, ALongOneCanBeInterrupted) {
  LoopBuilder builder({int64_t{1} << 50});
  builder.constant(DType::f32, {.f = 1});
  builder.loop.reduction = loops::Reduction{Op::reduce_sum, 0, 1};
  workers.set_interrupt_check([] { bad_input("stopped"); });
  EXPECT_EQ(error_of([&] { builder.run<float>(1, workers); }), "stopped");
}

}  // namespace
}  // namespace boxwright::cpu::checks
