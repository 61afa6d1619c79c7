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

TEST_P(LoopVm, CopiesOfBytesKeepEveryBit) {
  for (int trial = 0; trial < 60; ++trial) {
    const Sizes extents = random_extents(random);
    const RandomView from(random, extents, true), to(random, extents, false);
    std::vector<uint8_t> bytes(from.size);
    for (uint8_t& byte : bytes) byte = random.integer(0, 255);
    LoopBuilder builder(extents);
    builder.loop.store = builder.address(to.strides, to.offset);
    builder.load(random.pick({DType::u8, DType::i8}), bytes.data(), builder.address(from.strides, from.offset));
    std::vector<uint8_t> expected(to.size, 77);
    for (int64_t i = 0, count = product(extents); i < count; ++i) expected[to.at(i)] = bytes[from.at(i)];
    ASSERT_EQ(builder.run<uint8_t>(to.size, workers), expected) << join_text(extents, from.strides, to.strides);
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

template <class T>
void check_transposes(DType type, Workers& workers) {
  for (const Sizes& extents :
       {Sizes{1, 70, 300}, {3, 49, 256}, {3, 256, 49}, {2, 5, 4001}, {2, 3001, 9}, {90, 17, 18}}) {
    const int64_t rows = extents[1], columns = extents[2];
    std::vector<T> values(product(extents));
    std::iota(values.begin(), values.end(), T{0});
    LoopBuilder builder(extents);
    const auto turned = builder.load(type, values.data(), builder.address({rows * columns, 1, rows}));
    builder.compute(Op::sub, type, {turned, builder.load(type, values.data(), builder.address({0, 1, 0}))});
    std::vector<T> expected(values.size());
    for (int64_t i = 0; i < std::ssize(values); ++i)
      expected[i] = values[i - i % (rows * columns) + i % columns * rows];
    EXPECT_TRUE(matches(builder.run<T>(std::ssize(values), workers), expected)) << join_text(extents);

    builder.loop.result = turned;
    for (int64_t i = 0; i < std::ssize(values); ++i) expected[i] += values[i / columns % rows];
    EXPECT_TRUE(matches(builder.run<T>(std::ssize(values), workers), expected)) << join_text(extents);
  }
}

TEST_P(LoopVm, TransposesInBlocks) {
  check_transposes<float>(DType::f32, workers);
  check_transposes<int32_t>(DType::i32, workers);
}

TEST_P(LoopVm, RandomProgramsSurviveHoistingAndRegisterReuse) {
  for (int trial = 0; trial < 100; ++trial) {
    const Sizes extents{random.pick({1, 2, 70}), random.pick({1, 3, 30}), random.pick({1, 5, 9, 19})};
    const int64_t count = product(extents);
    LoopBuilder builder(extents);
    std::vector<std::pair<loops::Register, std::vector<float>>> values;
    const std::vector<float> input = random.reals(count);
    for (const Sizes& strides : {Sizes{1, 0, 0}, {extents[1], 1, 0}, {extents[1] * extents[2], extents[2], 1}}) {
      std::vector<float> seen(count);
      for (int64_t i = 0; i < count; ++i) seen[i] = input[i / (count / extents[0] / strides[0])];
      values.emplace_back(builder.load(DType::f32, input.data(), builder.address(strides)), seen);
    }
    for (const float constant : {0.25f, -0.5f}) {
      values.emplace_back(builder.constant(DType::f32, {.f = constant}), std::vector<float>(count, constant));
    }
    for (int step = 0; step < 15; ++step) {
      const auto [a, x] = values[random.integer(0, std::ssize(values) - 1)];
      const auto [b, y] = values[random.integer(0, std::ssize(values) - 1)];
      const Op op = random.pick({Op::sub, Op::mul, Op::where});
      std::vector<float> result(count);
      for (int64_t i = 0; i < count; ++i)
        result[i] = op == Op::sub ? x[i] - y[i] : op == Op::mul ? x[i] * y[i] : x[i] < y[i] ? x[i] : y[i];
      std::vector operands{a, b};
      if (op == Op::where) operands = {builder.compute(Op::lt, DType::boolean, operands), a, b};
      values.emplace_back(builder.compute(op, DType::f32, operands), result);
    }
    const auto& [result, expected] = values[random.integer(0, std::ssize(values) - 1)];
    builder.loop.result = result;
    ASSERT_TRUE(matches(builder.run<float>(count, workers), expected));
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
    builder.loop.scatter = loops::Scatter{accumulate};
    builder.load(DType::f32, values.data(), builder.address({1}));
    std::vector<float> expected(10, 77);
    for (int64_t i = 0; i < kCount; ++i)
      expected[1 + targets[i]] = values[i] + (accumulate ? expected[1 + targets[i]] : 0);
    EXPECT_TRUE(matches(builder.run<float>(10, workers), expected));
  }
}

Sizes random_rows(testing::Random& random, int64_t count, int64_t limit) {
  Sizes rows(count);
  for (int64_t& row : rows) row = random.integer(0, limit - 1);
  return rows;
}

/// The offset of row rows[i0] of a table, in a loop over two extents.
loops::Register row_offset(LoopBuilder& builder, const Sizes& rows, int64_t limit, int64_t stride) {
  const auto row = builder.index(builder.load(DType::i64, rows.data(), builder.address({1, 0})), limit);
  return builder.compute(Op::mul, DType::i64, {row, builder.constant(DType::i64, {stride})});
}

TEST_P(LoopVm, GathersRowsOfAnyLengthAndStep) {
  for (const int64_t length : {1, 7, 8, 91, 512, 1100}) {
    for (const int64_t step : {0, 1, 2}) {
      Sizes rows = random_rows(random, 40000 / length, 9);
      std::vector<int32_t> table(length * 2 * 9 + 1);
      std::iota(table.begin(), table.end(), -50);
      LoopBuilder builder({std::ssize(rows), length});
      builder.load(DType::i32, table.data(), builder.address({0, step}, 1, row_offset(builder, rows, 9, 2 * length)));
      std::vector<int32_t> expected(rows.size() * length);
      for (int64_t i = 0; i < std::ssize(expected); ++i)
        expected[i] = table[1 + rows[i / length] * 2 * length + i % length * step];
      ASSERT_TRUE(matches(builder.run<int32_t>(std::ssize(expected), workers), expected)) << length << " " << step;

      rows.back() = 9;
      EXPECT_EQ(error_of([&] { builder.run<int32_t>(std::ssize(expected), workers); }),
                "index: 9 is out of range for a dimension of size 9");
    }
  }
}

TEST_P(LoopVm, ScattersRowsInOrderOnAnyNumberOfThreads) {
  for (const int64_t length : {1, 7, 91, 256, 700, 1601}) {
    for (const bool accumulate : {false, true}) {
      const Sizes rows = random_rows(random, 90000 / length, 9);
      const std::vector<float> values = random.reals(std::ssize(rows) * length);
      LoopBuilder builder({std::ssize(rows), length});
      builder.loop.store = builder.address({0, 1}, 2, row_offset(builder, rows, 9, length));
      builder.loop.scatter = loops::Scatter{accumulate, {1}};
      builder.load(DType::f32, values.data(), builder.address({length, 1}));
      std::vector<float> expected(9 * length + 3, 77);
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        float& target = expected[2 + rows[i / length] * length + i % length];
        target = values[i] + (accumulate ? target : 0);
      }
      ASSERT_TRUE(matches(builder.run<float>(std::ssize(expected), workers), expected)) << length;
    }
  }
}

TEST_P(LoopVm, ScattersInPartsOfAMiddleExtent) {
  const Sizes extents{30, 13, 200};
  const Sizes targets = random_rows(random, 30 * 200, 5);
  const std::vector<float> values = random.reals(product(extents));
  for (const bool indirect : {false, true}) {
    LoopBuilder builder(extents);
    builder.loop.store = builder.address({0, 5, 0});
    if (indirect) builder.loop.store.indirect = builder.load(DType::i64, targets.data(), builder.address({200, 0, 1}));
    builder.loop.scatter = loops::Scatter{true, {1}};
    builder.load(DType::f32, values.data(), builder.address({13 * 200, 200, 1}));
    std::vector<float> expected(13 * 5, 77);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      expected[i / 200 % 13 * 5 + (indirect ? targets[i / 2600 * 200 + i % 200] : 0)] += values[i];
    EXPECT_TRUE(matches(builder.run<float>(std::ssize(expected), workers), expected));
  }
}

TEST_P(LoopVm, ASumInsideTheBodyKeepsWhatWasComputedBeforeIt) {
  for (const int64_t terms : {0, 1, 6}) {
    for (const int64_t length : {3, 300}) {
      const int64_t count = 5 * length;
      const std::vector<float> gains = random.reals(5), first = random.reals(count), x = random.reals(terms * count);
      LoopBuilder builder({5, length});
      const auto times = [&](auto a, auto b) { return builder.compute(Op::mul, DType::f32, {a, b}); };
      const auto counter = builder.counter();
      const auto row_gain = builder.load(DType::f32, gains.data(), builder.address({1, 0}));
      const auto gain = times(times(row_gain, row_gain), builder.load(DType::f32, first.data(), builder.loop.store));
      const auto plane = builder.compute(Op::mul, DType::i64, {counter, builder.constant(DType::i64, {count})});
      const auto term = times(gain, builder.load(DType::f32, x.data(), builder.address({length, 1}, 0, plane)));
      times(builder.sum(times(term, term), counter, terms), row_gain);

      std::vector<float> expected(count);
      for (int64_t i = 0; i < count; ++i) {
        double total = 0;
        for (int64_t t = 0; t < terms; ++t) {
          const float scaled = gains[i / length] * gains[i / length] * first[i] * x[t * count + i];
          total += scaled * scaled;
        }
        expected[i] = static_cast<float>(total) * gains[i / length];
      }
      EXPECT_TRUE(matches(builder.run<float>(count, workers), expected)) << terms << " " << length;
    }
  }
}

TEST_P(LoopVm, AnEmptyLoopRunsNotEvenItsInvariants) {
  LoopBuilder builder({0});
  builder.index(builder.constant(DType::i64, {5}), 0);
  EXPECT_EQ(builder.run<int64_t>(1, workers), Sizes{77});
}

}  // namespace
}  // namespace boxwright::cpu::checks
