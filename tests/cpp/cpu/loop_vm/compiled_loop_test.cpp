#include <array>
#include <functional>
#include <numeric>

#include "cpu/loop_vm/loop_builder.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(LoopVm);

int64_t product(const Sizes& extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

/// A view with permuted, padded, reversed and, if allowed, broadcast axes, over a buffer with no room to spare.
struct RandomView {
  RandomView(testing::Random& random, const Sizes& extents, bool broadcast)
      : extents(extents), strides(extents.size()) {
    std::vector<size_t> order(extents.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (order.size() > 1 && random.coin()) std::swap(order[0], order[random.integer(1, std::ssize(order) - 1)]);
    int64_t step = random.pick({1, 1, 1, 2});
    for (const size_t d : order) {
      if (broadcast && random.integer(0, 4) == 0) continue;
      const int64_t reach = step * std::max<int64_t>(extents[d] - 1, 0);
      strides[d] = random.integer(0, 6) == 0 ? -step : step;
      offset += strides[d] < 0 ? reach : 0;
      size += reach;
      step = step * extents[d] + random.pick({0, 0, 0, 1});
    }
  }

  int64_t at(int64_t flat) const {
    int64_t element = offset;
    for (size_t d = extents.size(); d-- > 0; flat /= extents[d]) element += flat % extents[d] * strides[d];
    return element;
  }

  Sizes extents;
  Sizes strides;
  int64_t offset = 0;
  int64_t size = 1;
};

Sizes random_extents(testing::Random& random) {
  while (true) {
    Sizes extents(random.integer(0, 4));
    for (int64_t& extent : extents) extent = random.integer(0, 30) ? random.pick({1, 2, 3, 4, 7, 70, 300, 1100}) : 0;
    if (product(extents) < 90000) return extents;
  }
}

TEST_P(LoopVm, AnyLayoutsCanBeCombined) {
  for (int trial = 0; trial < 250; ++trial) {
    const Sizes extents = random_extents(random);
    const RandomView a(random, extents, true), b(random, extents, true), out(random, extents, false);
    const std::vector<float> values = random.reals(a.size);
    LoopBuilder builder(extents);
    builder.loop.store = builder.address(out.strides, out.offset);
    const auto loaded = builder.load(DType::f32, values.data(), builder.address(a.strides, a.offset));
    const bool copy = trial % 4 == 0;
    if (!copy) {
      const auto position = builder.position(builder.address(b.strides, b.offset));
      builder.compute(Op::add, DType::f32, {loaded, builder.compute(Op::cast, DType::f32, {position})});
    }
    std::vector<float> expected(out.size, 77);
    for (int64_t i = 0, count = product(extents); i < count; ++i)
      expected[out.at(i)] = values[a.at(i)] + (copy ? 0 : b.at(i));
    ASSERT_TRUE(matches(builder.run<float>(out.size, workers), expected)) << join_text(extents, a.strides, out.strides);
  }
}

TEST_P(LoopVm, TransposesInBlocks) {
  const std::vector<float> values = random.reals(70 * 300);
  LoopBuilder builder({70, 300});
  builder.load(DType::f32, values.data(), builder.address({1, 70}));
  std::vector<float> expected(values.size());
  for (size_t i = 0; i < values.size(); ++i) expected[i] = values[i % 300 * 70 + i / 300];
  EXPECT_TRUE(matches(builder.run<float>(70 * 300, workers), expected));
}

TEST_P(LoopVm, RandomProgramsSurviveHoistingAndRegisterReuse) {
  constexpr int64_t kCount = 1300;
  for (int trial = 0; trial < 100; ++trial) {
    LoopBuilder builder({kCount});
    std::vector<std::pair<loops::Register, std::vector<float>>> values;
    const std::vector<float> input = random.reals(kCount);
    values.emplace_back(builder.load(DType::f32, input.data(), builder.address({1})), input);
    for (const float constant : {0.25f, -0.5f}) {
      values.emplace_back(builder.constant(DType::f32, {.f = constant}), std::vector<float>(kCount, constant));
    }
    for (int step = 0; step < 15; ++step) {
      const auto [a, x] = values[random.integer(0, std::ssize(values) - 1)];
      const auto [b, y] = values[random.integer(0, std::ssize(values) - 1)];
      const Op op = random.pick({Op::sub, Op::mul, Op::where});
      std::vector<float> result(kCount);
      for (int64_t i = 0; i < kCount; ++i)
        result[i] = op == Op::sub ? x[i] - y[i] : op == Op::mul ? x[i] * y[i] : x[i] < y[i] ? x[i] : y[i];
      std::vector operands{a, b};
      if (op == Op::where) operands = {builder.compute(Op::lt, DType::boolean, operands), a, b};
      values.emplace_back(builder.compute(op, DType::f32, operands), result);
    }
    const auto& [result, expected] = values[random.integer(0, std::ssize(values) - 1)];
    builder.loop.result = result;
    ASSERT_TRUE(matches(builder.run<float>(kCount, workers), expected));
  }
}

TEST_P(LoopVm, TheOutputMayBeAnInput) {
  std::vector<float> values(2000, 3);
  const loops::Address dense{0, {1}};
  const loops::Loop square{{2},
                           {{.kind = LoopBuilder::Kind::load, .address = dense},
                            {.kind = LoopBuilder::Kind::compute, .op = Op::mul, .operands = {0, 0}}},
                           1,
                           dense};
  CompiledLoop(square).run(std::vector<Number>{{0}, {1}, {2000}}, std::array<const void*, 1>{values.data()},
                           values.data(), workers);
  EXPECT_EQ(values, std::vector<float>(2000, 9));
}

TEST_P(LoopVm, GathersRowsByCheckedIndices) {
  const auto gather = [&](const Sizes& indices, bool from_end) {
    const std::vector<int16_t> table{0, 1, 10, 11, -20, -21};
    LoopBuilder builder({std::ssize(indices), 2});
    const auto row = builder.index(builder.load(DType::i64, indices.data(), builder.address({1, 0})), 3, from_end);
    const auto offset = builder.compute(Op::mul, DType::i64, {row, builder.constant(DType::i64, {2})});
    builder.load(DType::i16, table.data(), builder.address({0, 1}, 0, offset));
    return builder.run<int16_t>(2 * std::ssize(indices), workers);
  };
  EXPECT_TRUE(matches(gather({2, -2, -3}, true), {-20, -21, 10, 11, 0, 1}));
  EXPECT_EQ(error_of([&] { gather({0, 3}, true); }), "index: 3 is out of range for a dimension of size 3");
  EXPECT_EQ(error_of([&] { gather({-4}, true); }), "index: -4 is out of range for a dimension of size 3");
  EXPECT_EQ(error_of([&] { gather({-1}, false); }), "index: -1 is out of range for a dimension of size 3");
}

TEST_P(LoopVm, ScattersInOrder) {
  constexpr int64_t kCount = 40000;
  const std::vector<float> values = random.reals(kCount);
  Sizes targets(kCount);
  for (int64_t& target : targets) target = random.integer(0, 8);
  for (const bool accumulate : {false, true}) {
    LoopBuilder builder({kCount});
    builder.loop.store = builder.address({0}, 1, builder.load(DType::i64, targets.data(), builder.address({1})));
    builder.loop.accumulate = accumulate;
    builder.load(DType::f32, values.data(), builder.address({1}));
    std::vector<float> expected(10, 77);
    for (int64_t i = 0; i < kCount; ++i)
      expected[1 + targets[i]] = values[i] + (accumulate ? expected[1 + targets[i]] : 0);
    EXPECT_TRUE(matches(builder.run<float>(10, workers), expected));
  }
}

TEST_P(LoopVm, AnEmptyLoopRunsNotEvenItsInvariants) {
  LoopBuilder builder({0});
  builder.index(builder.constant(DType::i64, {5}), 0);
  EXPECT_EQ(builder.run<int64_t>(1, workers), Sizes{77});
}

}  // namespace
}  // namespace boxwright::cpu::checks
