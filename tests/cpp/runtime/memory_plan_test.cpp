#include "runtime/memory_plan.h"

#include <gtest/gtest.h>

#include "ir/error.h"
#include "support/random.h"

namespace boxwright {
namespace {

TEST(MemoryPlan, AChainNeedsOnlyTwoBuffersAtATime) {
  Program program;
  program.buffers.resize(10);
  for (int i = 0; i < 9; ++i) program.steps.push_back({.buffers = {i, i + 1}});
  const MemoryPlan plan(program);
  ArenaLayout layout(plan);
  for (int i = 0; i < 10; ++i) layout.place({{i, 1024}});
  EXPECT_EQ(layout.extent(), 2048);
}

TEST(MemoryPlan, BuffersThatLiveTogetherNeverOverlap) {
  testing::Random random;
  constexpr int kBuffers = 30;
  for (int round = 0; round < 200; ++round) {
    Program program;
    program.buffers.resize(kBuffers);
    program.steps.resize(20);
    std::vector<std::pair<int, int64_t>> requests;
    std::vector<std::pair<int64_t, int64_t>> lives;
    for (int buffer = 0; buffer < kBuffers; ++buffer) {
      const int64_t first = random.integer(0, 19);
      lives.emplace_back(first, random.integer(first, 19));
      for (const int64_t step : {first, lives.back().second}) program.steps[step].buffers.push_back(buffer);
      requests.emplace_back(buffer, random.pick<int64_t>({0, 1, 64, 100, 4000, 9000}));
    }
    const MemoryPlan plan(program);
    ArenaLayout layout(plan);
    layout.place(part(requests, 0, kBuffers / 2));
    layout.place(tail(requests, kBuffers / 2));

    for (const auto& [a, bytes] : requests) {
      ASSERT_LE(layout.offset(a) + bytes, layout.extent());
      for (const auto& [b, other_bytes] : part(requests, 0, a)) {
        const bool apart_in_time = lives[a].second < lives[b].first || lives[b].second < lives[a].first;
        const bool apart_in_space = std::min(layout.offset(a) + bytes, layout.offset(b) + other_bytes) <=
                                    std::max(layout.offset(a), layout.offset(b));
        ASSERT_TRUE(apart_in_time || apart_in_space) << a << " and " << b;
      }
    }
  }
}

TEST(MemoryPlan, AHeldStretchIsFreeOnlyAfterItsLastStep) {
  Program program;
  program.buffers.resize(4);
  program.steps = {{.buffers = {0, 1}}, {.buffers = {2}}, {.buffers = {3}}};
  const MemoryPlan plan(program);
  ArenaLayout layout(plan);
  layout.hold(132, 100, 1);  // A kept view need not start or end on a cache line.
  layout.hold(64, 0, 2);
  layout.place({{0, 128}, {1, 64}, {2, 129}, {3, 1000}});
  EXPECT_EQ(layout.offset(0), 0);
  EXPECT_EQ(layout.offset(1), 256);
  EXPECT_EQ(layout.offset(2), 256);
  EXPECT_EQ(layout.offset(3), 0);
}

TEST(Block, MoreThanTheMachineHasIsAnError) {
  try {
    const Block block(int64_t{1} << 46);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind, ErrorKind::memory);
  }
}

}  // namespace
}  // namespace boxwright
