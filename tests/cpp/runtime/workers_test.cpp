#include "runtime/workers.h"

#include <gtest/gtest.h>

#include <array>
#include <stdexcept>

namespace boxwright {
namespace {

TEST(Workers, EveryTaskRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    Workers workers(threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 37);
      workers.for_ranges(std::ssize(runs), 3, [&](int64_t begin, int64_t end, int worker) {
        for (int64_t i = begin; i < end; ++i) runs[i] += worker < threads ? 1 : 100;
      });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(Workers, AllTakePart) {
  Workers workers(3);
  std::atomic<int> arrived = 0;
  workers.for_each(3, [&](int64_t, int) {
    for (++arrived; arrived < 3;) std::this_thread::yield();
  });
  EXPECT_EQ(arrived, 3);
}

TEST(Workers, OthersFinishTheStretchOfAWorkerThatIsHeldUp) {
  Workers workers(2);
  std::atomic<int> done = 0;
  workers.for_each(10, [&](int64_t index, int) {
    while (index == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

TEST(Workers, EachStartsOnItsOwnStretch) {
  Workers workers(2);
  std::array<std::atomic<int64_t>, 2> firsts{-1, -1};
  workers.for_each(10, [&](int64_t index, int worker) {
    if (firsts[worker] < 0) firsts[worker] = index;
    while (firsts[1 - worker] < 0) std::this_thread::yield();
  });
  EXPECT_EQ(firsts[0], 0);
  EXPECT_EQ(firsts[1], 5);
}

TEST(Workers, AFailureReachesTheCallerAndTheTeamGoesOn) {
  Workers workers(3);
  const auto failing = [](int64_t index, int) {
    if (index == 5) throw std::range_error("five");
  };
  EXPECT_THROW(workers.for_each(int64_t{1} << 60, failing), std::range_error);
  std::atomic<int> count = 0;
  workers.for_each(10, [&](int64_t, int) { ++count; });
  EXPECT_EQ(count, 10);
}

TEST(Workers, AnInterruptStopsTasksThatPoll) {
  Workers workers(3);
  workers.set_interrupt_check([] { throw std::range_error("stop"); });
  const auto endless = [&](int64_t, int worker) {
    while (true) workers.poll(worker);
  };
  EXPECT_THROW(workers.for_each(2, endless), std::range_error);
}

}  // namespace
}  // namespace boxwright
