#pragma once

#include <sys/types.h>

#include <memory>
#include <vector>

#include "runtime/memory.h"
#include "runtime/workers.h"

namespace boxwright {

/// The threads and the arena of one call, kept for the next: fresh pages and threads are dear.
class Workspace {
 public:
  explicit Workspace(int threads);
  ~Workspace();

  Workers& workers() { return *workers_; }
  void set_threads(int threads) { workers_ = std::make_unique<Workers>(threads); }

  /// An arena of at least `bytes`, and of what recent calls turned out to need if that can be had.
  const Block& open_arena(int64_t bytes);
  /// Records what the call needed in the end. An arena that stays far too large is given back.
  void close_arena(int64_t needed);

  /// Whether this process was forked from the one that started the threads.
  bool is_inherited() const;

 private:
  pid_t process_;
  std::unique_ptr<Workers> workers_;
  Block arena_;
  int64_t shortfall_ = 0;
  int oversized_calls_ = 0;
};

/// Lends each concurrent call a workspace of its own.
class WorkspacePool {
 public:
  /// The pool of the whole process. It lives, with its threads and memory, for as long as someone holds it.
  static std::shared_ptr<WorkspacePool> shared();

  /// Goes back to the pool when it is dropped, which must be before the pool is.
  std::shared_ptr<Workspace> borrow(int threads);

 private:
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace boxwright
