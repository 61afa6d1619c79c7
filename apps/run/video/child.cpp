#include "video/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

namespace run {
namespace {

/// posix_spawn cannot tie a child's life to its parent's, and fork would copy the page tables of the whole model. The
/// child runs in this function's memory until it becomes the program.
[[gnu::noinline]] pid_t start_child(char* const* arguments, const std::vector<Descriptor>& descriptors,
                                    volatile int& failure) {
  const pid_t parent = getpid();
  const pid_t id = vfork();
  if (id != 0) return id;
  bool is_ready = prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent;
  for (int i = 0; i < std::ssize(descriptors); ++i) is_ready = is_ready && dup2(descriptors[i].get(), i) == i;
  if (is_ready) execvp(arguments[0], arguments);
  failure = errno;
  _exit(127);
}

}  // namespace

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) throw std::system_error(errno, std::generic_category());
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Pipe::Pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category());
  out = Descriptor(ends[0]);
  in = Descriptor(ends[1]);
}

Child::Child(const std::vector<std::string>& command, const std::vector<int>& descriptors) {
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());
  // The copies are numbered above the places that they go to, so that none is overwritten on the way.
  const Descriptor nothing(open("/dev/null", O_RDWR | O_CLOEXEC));
  std::vector<Descriptor> copies;
  copies.reserve(descriptors.size());
  for (const int each : descriptors) {
    copies.emplace_back(fcntl(each < 0 ? nothing.get() : each, F_DUPFD_CLOEXEC, static_cast<int>(descriptors.size())));
  }
  volatile int failure = 0;
  id_ = start_child(arguments.data(), copies, failure);
  if (id_ < 0) throw std::system_error(errno, std::generic_category());
  if (failure == 0) return;
  wait();
  throw std::system_error(failure, std::generic_category());
}

Child::~Child() {
  kill();
  wait();
}

void Child::kill() const {
  if (id_ > 0) ::kill(id_, SIGKILL);
}

int Child::wait() {
  int status = 0;
  while (id_ > 0 && waitpid(id_, &status, 0) < 0 && errno == EINTR) {
  }
  id_ = 0;
  return status;
}

}  // namespace run
