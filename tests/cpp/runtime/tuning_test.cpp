#include "runtime/tuning.h"

#include <gtest/gtest.h>

namespace boxwright {
namespace {

size_t fastest_of(const std::vector<double>& times) {
  return fastest_candidate(times.size(), [&](size_t index) { return times[index]; });
}

TEST(Tuning, OnlyAClearWinReplacesTheDefault) {
  EXPECT_EQ(fastest_of({1, 3, 0.7, 0.9}), 2);
  EXPECT_EQ(fastest_of({1, 0.99, 2}), 0);
}

TEST(Tuning, OneLuckyRunDoesNot) {
  int runs = 0;
  EXPECT_EQ(fastest_candidate(2, [&](size_t index) { return index == 0 ? 1.0 : ++runs == 1 ? 0.1 : 1.2; }), 0);
}

TEST(Tuning, TimesOnlyWhatItHasNoValidChoiceFor) {
  const Choices known{{"kept", "default"}, {"chosen", "b"}, {"damaged", "no such thing"}};
  std::vector<std::string> timed;
  Tuning tuning(known, [&](const std::string& key) { timed.push_back(key); });
  const auto choose = [&](const std::string& key) { return tuning.choose(key, {"a", "b"}, [](size_t) {}); };
  EXPECT_EQ(choose("kept"), 0);
  EXPECT_EQ(choose("chosen"), 1);
  for (const char* key : {"damaged", "new", "new"}) choose(key);
  EXPECT_EQ(timed, (std::vector<std::string>{"damaged", "new"}));
  EXPECT_EQ(tuning.learned().size(), 2);
}

}  // namespace
}  // namespace boxwright
