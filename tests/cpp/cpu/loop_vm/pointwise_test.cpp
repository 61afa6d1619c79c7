#include <array>
#include <bit>
#include <functional>
#include <numeric>

#include "cpu/loop_vm/loop_builder.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(LoopVmPointwise);

using Integers = std::vector<int64_t>;
using Bytes = std::vector<uint8_t>;

template <class Out, class In>
std::vector<Out> evaluate(Op op, DType from, DType to, const std::vector<std::vector<In>>& operands, Workers& workers) {
  const int64_t count = std::ssize(operands[0]);
  LoopBuilder builder({count});
  std::vector<loops::Register> loads(operands.size());
  for (size_t i = 0; i < loads.size(); ++i) loads[i] = builder.load(from, operands[i].data(), builder.address({1}));
  builder.compute(op, to, loads);
  return builder.run<Out>(count, workers);
}

/// Special values, a sweep over all exponents, and a dense sample of the range where the functions bend.
std::vector<float> hard_floats(testing::Random& random) {
  std::vector<float> values = random.reals(20000, -5, 5);
  values.insert(values.end(),
                {0.f,       -0.f,   kNaN,   kInfinity, -kInfinity, 0.5f,    -0.5f,   1.5f,   2.5f, 0.49999997f,
                 8388609.f, 88.72f, 88.73f, -87.4f,    -95.f,      -103.9f, -104.1f, 1e-45f, 1.f,  -1.f});
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 200003) values.push_back(std::bit_cast<float>(uint32_t(bits)));
  return values;
}

struct UnaryCase {
  Op op;
  double (*exact)(double);
  double ulps;
};

TEST_P(LoopVmPointwise, UnaryFloatOpsAreAccurateEverywhere) {
  const std::vector<float> x = hard_floats(random);
  const std::vector<double> wide(x.begin(), x.end());
  const auto sigmoid = [](double v) { return 1 / (1 + std::exp(-v)); };
  const std::vector<UnaryCase> cases{{Op::exp, std::exp, 2},
                                     {Op::expm1, std::expm1, 2},
                                     {Op::log, std::log, 2},
                                     {Op::log2, std::log2, 2},
                                     {Op::log1p, std::log1p, 2},
                                     {Op::sqrt, std::sqrt, 0.5},
                                     {Op::sin, std::sin, 2},
                                     {Op::cos, std::cos, 2},
                                     {Op::tanh, std::tanh, 2},
                                     {Op::erf, std::erf, 2},
                                     {Op::sigmoid, sigmoid, 3},
                                     {Op::floor, std::floor, 0},
                                     {Op::ceil, std::ceil, 0},
                                     {Op::round, std::rint, 0},
                                     {Op::trunc, std::trunc, 0},
                                     {Op::abs, std::fabs, 0},
                                     {Op::neg, [](double v) { return -v; }, 0}};
  for (const UnaryCase& row : cases) {
    SCOPED_TRACE(static_cast<int>(row.op));
    const auto got = evaluate<float, float>(row.op, DType::f32, DType::f32, {x}, workers);
    std::vector<double> exact(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      exact[i] = row.exact(x[i]);
      // PyTorch's sigmoid is zero once exp(-x) overflows.
      const float rounded = row.op == Op::sigmoid && std::isinf(std::exp(-x[i])) ? 0 : exact[i];
      ASSERT_EQ(std::isnan(got[i]), std::isnan(rounded)) << x[i];
      if (std::isnan(rounded)) continue;
      ASSERT_EQ(std::signbit(got[i]), std::signbit(rounded)) << x[i];
      const double ulp = std::nextafter(std::abs(rounded), kInfinity) - std::abs(rounded);
      ASSERT_TRUE(got[i] == rounded || std::abs(got[i] - exact[i]) <= row.ulps * ulp) << x[i] << " gave " << got[i];
    }
    EXPECT_TRUE(matches(evaluate<double, double>(row.op, DType::f64, DType::f64, {wide}, workers), exact));
  }
}

TEST_P(LoopVmPointwise, BinaryFloatOpsAreExact) {
  std::vector<float> a;
  std::vector<float> b;
  const auto values = {0.f, -1.f, 0.1f, 3.f, -7.5f, 1e-40f, 3e38f, kInfinity, -kInfinity, kNaN};
  for (const float value : values) {
    a.insert(a.end(), values.size(), value);
    b.insert(b.end(), values);
  }
  const auto expect = [&](Op op, auto exact) {
    using Result = std::conditional_t<std::is_same_v<decltype(exact(0.f, 0.f)), bool>, uint8_t, float>;
    std::vector<Result> expected(a.size());
    std::transform(a.begin(), a.end(), b.begin(), expected.begin(), exact);
    const DType to = sizeof(Result) == 1 ? DType::boolean : DType::f32;
    EXPECT_TRUE(matches(evaluate<Result, float>(op, DType::f32, to, {a, b}, workers), expected))
        << static_cast<int>(op);
  };
  expect(Op::add, std::plus());
  expect(Op::sub, std::minus());
  expect(Op::mul, std::multiplies());
  expect(Op::div, std::divides());
  expect(Op::eq, std::equal_to());
  expect(Op::ne, std::not_equal_to());
  expect(Op::lt, std::less());
  expect(Op::le, std::less_equal());
  expect(Op::pow, ::powf);
  expect(Op::atan2, ::atan2f);
  expect(Op::fmod, ::fmodf);
  expect(Op::minimum, [](float x, float y) { return std::isunordered(x, y) ? kNaN : std::min(x, y); });
  expect(Op::maximum, [](float x, float y) { return std::isunordered(x, y) ? kNaN : std::max(x, y); });
}

TEST_P(LoopVmPointwise, FloatDivisionsFollowPython) {
  const auto divide = [&](Op op) {
    return evaluate<float, float>(op, DType::f32, DType::f32, {{7, -7, 7, 1, 1, -1}, {2, 2, -2, 0.1, 0, kInfinity}},
                                  workers);
  };
  EXPECT_TRUE(matches(divide(Op::floor_div), {3, -4, -4, 9, kInfinity, -1}));
  EXPECT_TRUE(matches(divide(Op::trunc_div), {3, -3, -3, 10, kInfinity, 0}));
  EXPECT_TRUE(matches(divide(Op::remainder), {1, 1, -1, 0.099999987f, kNaN, kInfinity}));
}

TEST_P(LoopVmPointwise, IntegerOpsGivePyTorchsValues) {
  const auto on = [&](Op op, const std::vector<Integers>& operands) {
    return evaluate<int64_t>(op, DType::i64, DType::i64, operands, workers);
  };
  const std::vector<Integers> pairs{{7, -7, 7, -6, INT64_MIN}, {2, 2, -2, 3, -1}};
  EXPECT_EQ(on(Op::floor_div, pairs), (Integers{3, -4, -4, -2, INT64_MIN}));
  EXPECT_EQ(on(Op::floor_div, {pairs[0], {4, 4, 4, 4, 4}}), (Integers{1, -2, 1, -2, INT64_MIN / 4}));
  EXPECT_EQ(on(Op::floor_div, {pairs[0], {1, 1, 1, 1, 1}}), pairs[0]);
  EXPECT_EQ(on(Op::trunc_div, pairs), (Integers{3, -3, -3, -2, INT64_MIN}));
  EXPECT_EQ(on(Op::remainder, pairs), (Integers{1, 1, -1, 0, 0}));
  EXPECT_EQ(on(Op::fmod, pairs), (Integers{1, -1, 1, 0, 0}));
  EXPECT_EQ(on(Op::add, pairs), (Integers{9, -5, 5, -3, INT64_MAX}));
  EXPECT_EQ(on(Op::sub, pairs), (Integers{5, -9, 9, -9, INT64_MIN + 1}));
  EXPECT_EQ(on(Op::mul, pairs), (Integers{14, -14, -14, -18, INT64_MIN}));
  EXPECT_EQ(on(Op::minimum, pairs), (Integers{2, -7, -2, -6, INT64_MIN}));
  EXPECT_EQ(on(Op::bit_xor, pairs), (Integers{5, -5, -7, -7, INT64_MAX}));
  EXPECT_EQ(on(Op::abs, {pairs[0]}), (Integers{7, 7, 7, 6, INT64_MIN}));
  EXPECT_EQ(on(Op::bit_not, {pairs[1]}), (Integers{-3, -3, 1, -4, 0}));
  EXPECT_EQ(on(Op::pow, {{3, 0, 2, 1, -1, -1, 2}, {5, 0, -1, -3, -3, -2, 64}}), (Integers{243, 1, 0, 1, -1, 1, 0}));
  EXPECT_EQ(error_of([&] { on(Op::floor_div, {{1}, {0}}); }), "div: integer division by zero");
  EXPECT_EQ(error_of([&] { on(Op::fmod, {{1}, {0}}); }), "remainder: integer division by zero");
}

TEST_P(LoopVmPointwise, BooleansStayZeroOrOne) {
  const auto on = [&](Op op, const std::vector<Bytes>& operands = {{0, 0, 1, 1}, {0, 1, 0, 1}}) {
    return evaluate<uint8_t>(op, DType::boolean, DType::boolean, operands, workers);
  };
  for (const Op op : {Op::add, Op::maximum, Op::bit_or}) EXPECT_EQ(on(op), (Bytes{0, 1, 1, 1}));
  for (const Op op : {Op::mul, Op::minimum, Op::bit_and}) EXPECT_EQ(on(op), (Bytes{0, 0, 0, 1}));
  EXPECT_EQ(on(Op::lt), (Bytes{0, 1, 0, 0}));
  EXPECT_EQ(on(Op::bit_not, {{0, 1}}), (Bytes{1, 0}));
  EXPECT_EQ(on(Op::where, {{0, 1}, {1, 1}, {0, 0}}), (Bytes{0, 1}));
}

TEST_P(LoopVmPointwise, NarrowIntegersWrapAfterEveryInstruction) {
  const std::vector<std::pair<DType, int64_t>> cases{{DType::u8, 0x80},
                                                     {DType::i8, -0x80},
                                                     {DType::i16, -0x7F80},
                                                     {DType::i32, -0x7FFF7F80},
                                                     {DType::i64, 0x180008080}};
  for (const auto& [type, expected] : cases) {
    LoopBuilder builder({});
    const auto half = builder.constant(type, {0xC0004040});
    builder.compute(Op::cast, DType::i64, {builder.compute(Op::add, type, {half, half})});
    EXPECT_EQ(builder.run<int64_t>(1, workers), Integers{expected}) << type;
  }
}

TEST_P(LoopVmPointwise, CastsAreDefinedForEveryValue) {
  const std::vector<std::vector<float>> x{{-1.9f, 300.5f, 0, 1e10f, kNaN, -kInfinity}};
  EXPECT_EQ(evaluate<int64_t>(Op::cast, DType::f32, DType::i64, x, workers),
            (Integers{-1, 300, 0, 10000000000, INT64_MIN, INT64_MIN}));
  EXPECT_EQ(evaluate<int32_t>(Op::cast, DType::f32, DType::i32, x, workers),
            (std::vector<int32_t>{-1, 300, 0, INT32_MIN, INT32_MIN, INT32_MIN}));
  EXPECT_EQ(evaluate<uint8_t>(Op::cast, DType::f32, DType::u8, x, workers), (Bytes{255, 44, 0, 0, 0, 0}));
  EXPECT_EQ(evaluate<uint8_t>(Op::cast, DType::f32, DType::boolean, x, workers), (Bytes{1, 1, 0, 1, 1, 1}));
  EXPECT_TRUE(matches(evaluate<double>(Op::cast, DType::f32, DType::f64, x, workers), x[0]));
  EXPECT_TRUE(matches(evaluate<float, int8_t>(Op::cast, DType::i8, DType::f32, {{-128, 5}}, workers), {-128, 5}));
  EXPECT_TRUE(matches(evaluate<float, uint8_t>(Op::cast, DType::u8, DType::f32, {{200}}, workers), {200}));
}

struct HalfFormat {
  DType dtype;
  int mantissa_bits;
  int bias;

  int infinity() const { return (2 * bias + 1) << mantissa_bits; }

  /// From the definition. The pattern of infinity gives the power of two that follows the largest value.
  double magnitude(int bits) const {
    const int exponent = bits >> mantissa_bits;
    const int mantissa = bits % (1 << mantissa_bits) + (exponent > 0 ? 1 << mantissa_bits : 0);
    return std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  }
};

constexpr std::array<HalfFormat, 2> kHalfFormats{{{DType::f16, 10, 15}, {DType::bf16, 7, 127}}};
constexpr int kHalfSign = 0x8000;

TEST_P(LoopVmPointwise, EveryHalfValueWidensExactly) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const HalfFormat format : kHalfFormats) {
    const auto wide = evaluate<float, uint16_t>(Op::cast, format.dtype, DType::f32, {all}, workers);
    for (const int bits : all) {
      const int rest = bits % kHalfSign;
      ASSERT_EQ(std::signbit(wide[bits]), bits >= kHalfSign) << bits;
      ASSERT_EQ(std::isnan(wide[bits]), rest > format.infinity()) << bits;
      if (rest > format.infinity()) continue;
      ASSERT_EQ(std::abs(wide[bits]), rest == format.infinity() ? HUGE_VAL : format.magnitude(rest)) << bits;
    }
  }
}

TEST_P(LoopVmPointwise, NarrowingIsRightOnBothSidesOfEveryTie) {
  for (const HalfFormat format : kHalfFormats) {
    std::vector<float> x;
    std::vector<uint16_t> expected;
    const auto add = [&](float value, int bits) {
      x.insert(x.end(), {value, -value});
      expected.insert(expected.end(), {static_cast<uint16_t>(bits), static_cast<uint16_t>(bits + kHalfSign)});
    };
    for (int bits = 0; bits < format.infinity(); ++bits) {
      const auto tie = static_cast<float>((format.magnitude(bits) + format.magnitude(bits + 1)) / 2);
      add(static_cast<float>(format.magnitude(bits)), bits);
      add(std::nextafter(tie, 0.f), bits);
      add(tie, bits + bits % 2);
      add(std::nextafter(tie, kInfinity), bits + 1);
    }
    add(std::numeric_limits<float>::denorm_min(), 0);
    add(std::numeric_limits<float>::max(), format.infinity());
    add(kInfinity, format.infinity());
    const auto narrow = evaluate<uint16_t, float>(Op::cast, DType::f32, format.dtype, {x}, workers);
    for (size_t i = 0; i < x.size(); ++i) ASSERT_EQ(narrow[i], expected[i]) << format.dtype << " " << x[i];

    std::vector<float> nans;
    for (const uint32_t bits : {0x7F800001U, 0x7FC00000U, 0x7FFFFFFFU, 0xFF800001U, 0xFFFFFFFFU}) {
      nans.push_back(std::bit_cast<float>(bits));
    }
    for (const int bits : evaluate<uint16_t, float>(Op::cast, DType::f32, format.dtype, {nans}, workers)) {
      EXPECT_GT(bits % kHalfSign, format.infinity());
    }
  }
}

TEST_P(LoopVmPointwise, NothingIsComputedInAHalfType) {
  EXPECT_EQ(error_of([&] { evaluate<uint16_t, uint16_t>(Op::neg, DType::f16, DType::f16, {{1}}, workers); },
                     ErrorKind::internal),
            "loop: cannot compute in float16");
}

}  // namespace
}  // namespace boxwright::cpu::checks
