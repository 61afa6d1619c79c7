#pragma once

#include <sys/types.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/memory.h"
#include "runtime/workers.h"

namespace boxwright {

/// The memory of a call's temporaries, sized by what recent calls needed.
class Arena {
 public:
  /// At least `bytes`, and what recent calls turned out to need if that can be had. Growing drops the contents.
  void open(int64_t bytes);
  /// Records what a call needed in the end, so that the next has room.
  void note_need(int64_t bytes) { need_ = std::max(need_, bytes); }
  /// After a call whose contents are no longer needed. An arena that stays far too large is given back.
  void close();

  const Block& block() const { return block_; }

 private:
  Block block_;
  int64_t need_ = 0;
  int oversized_calls_ = 0;
};

/// The threads and the arena of one call, kept for the next: fresh pages and threads are dear.
class Workspace {
 public:
  explicit Workspace(int threads);
  ~Workspace();

  Workers& workers() { return *workers_; }
  void set_threads(int threads) { workers_ = std::make_unique<Workers>(threads); }

  /// Whether this process was forked from the one that started the threads.
  bool is_inherited() const;

  Arena arena;

 private:
  pid_t process_;
  std::unique_ptr<Workers> workers_;
};

/// Lends each concurrent call a workspace of its own.
class WorkspacePool {
 public:
  /// The pool of the whole process. It lives, with its threads and memory, for as long as someone holds it.
  static std::shared_ptr<WorkspacePool> shared();

  /// Goes back to the pool when it is dropped, which must be before the pool is.
  std::shared_ptr<Workspace> borrow(int threads);
  /// Takes back an arena that left its workspace, if an idle one has a smaller arena.
  void offer(Arena arena);

 private:
  std::vector<std::unique_ptr<Workspace>> idle_;
};

}  // namespace boxwright
