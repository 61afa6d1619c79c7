#include "runtime/tape.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "support/training.h"

namespace boxwright {
namespace {

using testing::Floats;
using testing::floats_of;
using testing::vector_of;

const std::string kInput = "size s0\n%x = input() {dtype=\"float32\", index=0, shape=[s0]}\n";

/// Forward keeps both sums. Backward has temporaries of its own, before and after its last use of each.
const std::string kSquaredSums = R"(
  %c = cumsum(%v)
  %p = mul(%c, %c)
  %d = cumsum(%p)
  %q = mul(%d, %d)
  %y = cumsum(%q)
  return %y)";

class Taping : public ::testing::Test {
 protected:
  /// For a gradient of 1 at the last element of `y`, and 0 at the others.
  static Floats gradient(const testing::Training& of, const Tensor& y, Tape& tape, bool retain = false) {
    Floats last(y.element_count());
    if (!last.empty()) last.back() = 1;
    return floats_of(of.backward({}, vector_of(last), tape, retain).at(0));
  }

  testing::Training training{kInput + "%v = neg(%x)" + kSquaredSums};
  Tensor x = vector_of({1, 2});
  Floats dx{164, 120};  // Of a⁴ + (a² + (a + b)²)².
  Tape tape;
};

TEST_F(Taping, ForwardLeavesKeptValuesInTheArenaAndBackwardUsesThemUp) {
  const Tensor y = training.forward({x}, tape);
  EXPECT_EQ(floats_of(y), (Floats{1, 101}));
  ASSERT_EQ(tape.kept.size(), 2);
  EXPECT_EQ(floats_of(tape.kept[0]), (Floats{-1, -3}));
  EXPECT_EQ(floats_of(tape.kept[1]), (Floats{1, 10}));
  const std::span<std::byte> block = tape.arena->memory;
  for (const Tensor& kept : tape.kept) {
    EXPECT_GE(kept.data, block.data());
    EXPECT_LT(kept.data, block.data() + block.size());
  }

  EXPECT_FALSE(tape.is_used_up);
  EXPECT_EQ(gradient(training, y, tape), dx);
  EXPECT_TRUE(tape.is_used_up);
  EXPECT_TRUE(tape.kept.empty());
}

TEST_F(Taping, ARetainedTapeServesAgain) {
  const Tensor y = training.forward({x}, tape);
  for (const bool retain : {true, true, false}) {
    EXPECT_FALSE(tape.is_used_up);
    EXPECT_EQ(gradient(training, y, tape, retain), dx);
  }
}

TEST_F(Taping, CallsInBetweenLeaveATapeAlone) {
  const Tensor y = training.forward({x}, tape);
  for (int call = 0; call < 3; ++call) {
    Tape other;
    EXPECT_EQ(gradient(training, training.forward({vector_of({3})}, other), other), Floats{108});
  }
  EXPECT_EQ(gradient(training, y, tape), dx);
}

TEST_F(Taping, TheArenaGoesBackToThePoolAfterBackwardOrWithItsTape) {
  const auto idle_arena = [] { return cpu::CpuDevice().open_arena(0)->memory.data(); };
  Tape first;  // After which the arena is large enough for both directions.
  gradient(training, training.forward({x}, first), first);
  const Tensor y = training.forward({x}, tape);
  const std::byte* arena = tape.arena->memory.data();
  EXPECT_NE(idle_arena(), arena);
  gradient(training, y, tape);
  EXPECT_EQ(idle_arena(), arena);
  {
    Tape dropped;
    training.forward({x}, dropped);
    arena = dropped.arena->memory.data();
    EXPECT_NE(idle_arena(), arena);
  }
  EXPECT_EQ(idle_arena(), arena);
}

TEST_F(Taping, WritingToAnOutputDoesNotReachWhatIsKept) {
  const testing::Training softmax(kInput + "%y = softmax(%x)\nreturn %y");
  const Tensor y = softmax.forward({vector_of({3, 3})}, tape);
  std::fill_n(static_cast<float*>(y.data), 2, 7.0F);
  EXPECT_EQ(gradient(softmax, y, tape), (Floats{-0.25, 0.25}));
}

/// As the fixture's graph, on the elements that are not zero.
const std::string kLate = kInput + R"(
  %mask = cast(%x) {dtype="bool"}
  size s1 <= s0
  %positions = nonzero(%mask) {defines=s1}
  %v = gather(%x, %positions) {from_end=0})" +
                          kSquaredSums;

TEST_F(Taping, BackwardIsGivenTheSizesThatTheDataDecided) {
  const testing::Training late(kLate);
  EXPECT_EQ(gradient(late, late.forward({vector_of({0, 1, 0, 2})}, tape), tape), (Floats{0, dx[0], 0, dx[1]}));
  Tape empty;
  EXPECT_EQ(gradient(late, late.forward({vector_of({0, 0, 0})}, empty), empty), Floats(3));
}

TEST_F(Taping, ALateValueHasABlockOfItsOwnUntilTheArenaHasGrown) {
  const testing::Training late(kLate);
  const Tensor many = vector_of(Floats(4000, 1e-3F));
  const auto has_owner = [](const Tensor& kept) { return kept.owner != nullptr; };
  const Tensor y = late.forward({many}, tape);
  ASSERT_TRUE(std::ranges::any_of(tape.kept, has_owner));
  const std::weak_ptr<const void> block = std::ranges::find_if(tape.kept, has_owner)->owner;
  const Floats first = gradient(late, y, tape, true);
  EXPECT_FALSE(block.expired());
  EXPECT_EQ(gradient(late, y, tape), first);
  EXPECT_TRUE(block.expired());

  Tape next;
  late.forward({many}, next);
  EXPECT_TRUE(std::ranges::none_of(next.kept, has_owner));
  EXPECT_EQ(gradient(late, y, next), first);
}

}  // namespace
}  // namespace boxwright
