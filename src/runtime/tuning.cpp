#include "runtime/tuning.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace boxwright {
namespace {

constexpr std::string_view kDefault = "default";
constexpr int kRounds = 3;
constexpr int kConfirmingRounds = 5;
constexpr double kHopeless = 1.5;  // Times the best so far.
constexpr double kClearWin = 0.96;

}  // namespace

size_t fastest_candidate(size_t count, FunctionRef<double(size_t)> seconds) {
  // The least of several alternating runs is the time that a busy machine disturbs least.
  std::vector<double> least(count, HUGE_VAL);
  for (int round = 0; round < kRounds; ++round) {
    const double bar = std::ranges::min(least) * kHopeless;
    for (size_t i = 0; i < count; ++i) {
      if (round < 2 || least[i] <= bar) least[i] = std::min(least[i], seconds(i));
    }
  }
  const size_t best = std::ranges::min_element(least) - least.begin();
  if (least[best] > least[0] * kClearWin) return 0;

  // The best of many is often just the luckiest, so it must win again, head to head.
  int wins = 0;
  for (int round = 0; round < kConfirmingRounds; ++round) {
    const double standard = seconds(0);
    wins += static_cast<int>(seconds(best) < standard * kClearWin);
  }
  return wins >= kConfirmingRounds - 1 ? best : 0;
}

size_t Tuning::choose(const std::string& key, const std::vector<std::string_view>& candidates,
                      FunctionRef<void(size_t)> run) {
  if (candidates.size() == 1) return 0;
  for (const Choices* choices : {static_cast<const Choices*>(&learned_), &known_}) {
    const auto choice = choices->find(key);
    if (choice == choices->end()) continue;
    if (choice->second == kDefault) return 0;
    const auto found = std::ranges::find(candidates, choice->second);
    if (found != candidates.end()) return found - candidates.begin();
  }

  if (progress_) progress_(key);
  const size_t best = fastest_candidate(candidates.size(), [&](size_t index) {
    const auto start = std::chrono::steady_clock::now();
    run(index);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  });
  learned_[key] = best == 0 ? kDefault : candidates[best];
  return best;
}

}  // namespace boxwright
