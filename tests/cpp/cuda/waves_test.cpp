#include "cuda/lowering/waves.h"

#include <gtest/gtest.h>

#include <map>

#include "support/random.h"

namespace boxwright::cuda {
namespace {

Work part(std::vector<int> after = {}) { return {.what = Part(), .after = std::move(after)}; }
Work read(int of) { return {.what = Read(), .after = {of}}; }

TEST(Waves, IndependentCountsComeBackTogetherThoughOneIsReadyEarlier) {
  const std::vector works{part(), read(0), part(), part({2}), read(3), part({1, 4})};
  const std::vector<Wave> waves = in_waves(works);
  ASSERT_EQ(waves.size(), 3);
  EXPECT_EQ(waves[1].parts, (std::vector{works.data(), &works[3]}));
  EXPECT_EQ(waves[1].reads, (std::vector{&works[1], &works[4]}));
}

TEST(Waves, EachWorkGoesOutOnceAndAfterThoseItFollows) {
  testing::Random random;
  for (int round = 0; round < 200; ++round) {
    std::vector<Work> works(random.integer(0, 20));
    for (int i = 0; i < std::ssize(works); ++i) {
      works[i].what = random.pick<decltype(Work::what)>({HostWork(), Part(), Read()});
      for (int earlier = 0; earlier < i; ++earlier) {
        if (random.integer(0, 4) == 0) works[i].after.push_back(earlier);
      }
    }
    std::map<const Work*, int> turns;
    int turn = 0;
    for (const Wave& wave : in_waves(works)) {
      for (const Work* work : wave.on_host) ASSERT_TRUE(turns.emplace(work, turn++).second);
      for (const auto& together : {wave.parts, wave.reads}) {
        for (const Work* work : together) ASSERT_TRUE(turns.emplace(work, turn).second);
        ++turn;
      }
    }
    ASSERT_EQ(turns.size(), works.size());
    for (const Work& work : works) {
      for (const int earlier : work.after) ASSERT_LT(turns[&works[earlier]], turns[&work]);
    }
  }
}

}  // namespace
}  // namespace boxwright::cuda
