#include <csignal>

#include "job.h"

int main(int count, char** arguments) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes is then an error like a full disk.
  std::signal(SIGCHLD, SIG_DFL);  // A parent that ignores it would hide how FFmpeg has ended.
  run::Progress progress;
  try {
    const auto parsed = run::parse_options(count, arguments);
    const auto* options = std::get_if<run::Options>(&parsed);
    return options ? run::run_job(*options, progress) : std::get<int>(parsed);
  } catch (const std::exception& error) {
    progress.say(run::reason_of(error));
    return run::kRunFailed;
  }
}
