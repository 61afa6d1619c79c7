#include "cuda/lowering/waves.h"

#include <gtest/gtest.h>

#include <map>

#include "support/random.h"

namespace boxwright::cuda {
namespace {

Command sub_kernel(std::vector<int> after = {}) { return {.what = SubKernel(), .after = std::move(after)}; }
Command read(int of) { return {.what = Readback(), .after = {of}}; }

TEST(Waves, IndependentCountsComeBackTogetherThoughOneIsReadyEarlier) {
  const std::vector commands{sub_kernel(), read(0), sub_kernel(), sub_kernel({2}), read(3), sub_kernel({1, 4})};
  const std::vector<Wave> waves = in_waves(commands);
  ASSERT_EQ(waves.size(), 3);
  EXPECT_EQ(waves[1].sub_kernels, (std::vector{commands.data(), &commands[3]}));
  EXPECT_EQ(waves[1].readbacks, (std::vector{&commands[1], &commands[4]}));
}

TEST(Waves, EachCommandGoesOutOnceAndAfterThoseItFollows) {
  testing::Random random;
  for (int round = 0; round < 200; ++round) {
    std::vector<Command> commands(random.integer(0, 20));
    for (int i = 0; i < std::ssize(commands); ++i) {
      commands[i].what = random.pick<decltype(Command::what)>({HostCommand(), SubKernel(), Readback()});
      for (int earlier = 0; earlier < i; ++earlier) {
        if (random.integer(0, 4) == 0) commands[i].after.push_back(earlier);
      }
    }
    std::map<const Command*, int> turns;
    int turn = 0;
    for (const Wave& wave : in_waves(commands)) {
      for (const Command* command : wave.on_host) ASSERT_TRUE(turns.emplace(command, turn++).second);
      for (const auto& together : {wave.sub_kernels, wave.readbacks}) {
        for (const Command* command : together) ASSERT_TRUE(turns.emplace(command, turn).second);
        ++turn;
      }
    }
    ASSERT_EQ(turns.size(), commands.size());
    for (const Command& command : commands) {
      for (const int earlier : command.after) ASSERT_LT(turns[&commands[earlier]], turns[&command]);
    }
  }
}

}  // namespace
}  // namespace boxwright::cuda
