#include "runtime/work_stealing.h"

#include <gtest/gtest.h>

#include <stdexcept>

namespace boxwright {
namespace {

TEST(WorkStealing, EveryTaskRunsOnce) {
  for (const int threads : {1, 2, 5}) {
    Workers workers(threads);
    for (int round = 0; round < 1000; ++round) {
      std::vector<int> runs(round % 37);
      for_each_with_stealing(workers, std::ssize(runs), [&](int64_t index, int) { ++runs[index]; });
      ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
    }
  }
}

TEST(WorkStealing, OthersFinishTheShareOfAWorkerThatIsHeldUp) {
  Workers workers(2);
  std::atomic<int> done = 0;
  for_each_with_stealing(workers, 10, [&](int64_t index, int) {
    while (index == 0 && done < 9) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 10);
}

TEST(WorkStealing, AFailureCancelsTheRest) {
  Workers workers(3);
  const auto failing = [](int64_t index, int) {
    if (index == 5) throw std::range_error("five");
  };
  EXPECT_THROW(for_each_with_stealing(workers, int64_t{1} << 50, failing), std::range_error);
}

}  // namespace
}  // namespace boxwright
