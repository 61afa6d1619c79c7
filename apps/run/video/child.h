#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

namespace run {

/// Closes a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes the result of a call that opens one, and throws errno if that failed.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

struct Pipe {
  Pipe();

  Descriptor out;  // What is written to `in` is read here.
  Descriptor in;
};

/// Another program. It is killed with this object, and also if the thread that started it ends, by whatever signal.
class Child {
 public:
  /// `descriptors` become its own from 0 on, with /dev/null for a negative one. Throws errno if it cannot be started.
  Child(const std::vector<std::string>& command, const std::vector<int>& descriptors);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  /// Any thread may call this, though not during `wait`.
  void kill() const;

  /// Gives the status as waitpid does.
  int wait();

 private:
  pid_t id_ = 0;
};

}  // namespace run
