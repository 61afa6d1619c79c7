// Lifetimes are known when compiling, but sizes only in a call, and some only partway through it. So a call runs in
// stages, a new one after each step that defines a symbol, and each stage places the buffers whose sizes it learns.
#pragma once

#include <vector>

#include "runtime/program.h"

namespace boxwright {

struct Lifetime {
  int first = -1;  // Steps, inclusive.
  int last = -1;
};

struct Stage {
  std::vector<int> checks;
  std::vector<int> temporaries;
};

/// What can be worked out about a program's memory before any size is known.
struct MemoryPlan {
  explicit MemoryPlan(const Program& program);

  int64_t alignment;
  std::vector<Lifetime> lifetimes;          // By buffer.
  std::vector<std::vector<int>> conflicts;  // For each temporary, those that are alive at some time that it is.
  std::vector<Stage> stages;
  /// By check: whether it runs ahead of a guard that it follows in the program. If so its failure proves nothing
  /// about the input, as the call may belong to another program.
  std::vector<bool> overtakes_guard;
};

/// The offsets of temporaries in one call's arena.
class ArenaLayout {
 public:
  explicit ArenaLayout(const MemoryPlan& plan)
      : plan_(plan), offsets_(plan.lifetimes.size(), -1), bytes_(plan.lifetimes.size(), 0) {}

  /// Keeps a stretch of the arena as it is, up to and including step `last`.
  void hold(int64_t offset, int64_t bytes, int last);
  /// Places each (buffer, bytes), largest first, at the lowest offset where it meets nothing that it lives beside.
  void place(std::vector<std::pair<int, int64_t>> requests);

  int64_t offset(int buffer) const { return offsets_[buffer]; }
  int64_t bytes(int buffer) const { return bytes_[buffer]; }
  int64_t extent() const { return extent_; }
  /// Nothing from here on is placed or held.
  int64_t first_free_byte() const;

 private:
  struct Held {
    int64_t begin;
    int64_t end;
    int last;
  };

  const MemoryPlan& plan_;
  std::vector<Held> held_;
  std::vector<int64_t> offsets_;
  std::vector<int64_t> bytes_;
  int64_t extent_ = 0;
};

}  // namespace boxwright
