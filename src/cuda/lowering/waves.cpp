// A command's time is three times its wave, plus its phase there. Each first takes the earliest that it can. Those that
// others wait for then move as late as they can, so that their results do not lie about, and counts arrive together.
#include "cuda/lowering/waves.h"

#include <algorithm>
#include <array>
#include <limits>

namespace boxwright::cuda {
namespace {

constexpr int kPhases = 3;

int phase_of(const Command& command) { return static_cast<int>(command.what.index()); }

/// The host does its commands of one wave in order, so they may follow each other there.
int gap_between(const Command& earlier, const Command& later) {
  return phase_of(earlier) == 0 && phase_of(later) == 0 ? 0 : 1;
}

}  // namespace

std::vector<Wave> in_waves(const std::vector<Command>& commands) {
  std::vector<int> times;
  for (const Command& command : commands) {
    int time = 0;
    for (const int earlier : command.after)
      time = std::max(time, times[earlier] + gap_between(commands[earlier], command));
    times.push_back(time + (phase_of(command) - time % kPhases + kPhases) % kPhases);
  }

  constexpr int kNever = std::numeric_limits<int>::max();
  std::vector<int> deadlines(commands.size(), kNever);
  for (auto i = std::ssize(commands) - 1; i >= 0; --i) {
    if (deadlines[i] != kNever) times[i] = deadlines[i] - (deadlines[i] - phase_of(commands[i])) % kPhases;
    for (const int earlier : commands[i].after) {
      deadlines[earlier] = std::min(deadlines[earlier], times[i] - gap_between(commands[earlier], commands[i]));
    }
  }

  std::vector<Wave> waves(times.empty() ? 0 : std::ranges::max(times) / kPhases + 1);
  constexpr std::array kLists{&Wave::on_host, &Wave::sub_kernels, &Wave::readbacks};
  for (size_t i = 0; i < commands.size(); ++i)
    (waves[times[i] / kPhases].*kLists[times[i] % kPhases]).push_back(&commands[i]);
  return waves;
}

}  // namespace boxwright::cuda
