#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "job.h"

namespace {

/// A file or a pipe would otherwise get the number of a closed stream, and messages would go into the results. Each
/// stand-in is opened in the wrong direction, so that using it is still an error.
void fill_closed_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace

int main(int count, char** arguments) {
  fill_closed_standard_streams();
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
