#pragma once

#include <memory>
#include <vector>

#include "runtime/device.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Keeps the threads and the arenas of past calls for later ones, since fresh pages and threads are dear. Concurrent
/// calls each get their own. What is borrowed goes back when it is dropped, and keeps the pool alive until then.
class ResourcePool : public std::enable_shared_from_this<ResourcePool> {
 public:
  /// The pool of the whole process. It lives, with its threads and memory, for as long as someone holds it.
  static std::shared_ptr<ResourcePool> shared();

  ResourcePool();
  ~ResourcePool();

  std::shared_ptr<Workers> borrow_workers(int threads);
  /// At least `bytes`, and what its last call turned out to need if that can be had.
  std::unique_ptr<Arena> borrow_arena(int64_t bytes);

 private:
  class Team;
  class BorrowedArena;

  /// An arena's memory, and what recent calls have needed of it.
  struct ArenaBlock {
    Block block;
    int64_t needed = 0;
    int oversized_calls = 0;
  };

  /// In a forked child, gives up what the parent left. The lock must be held.
  void drop_inherited();
  void take_back(ArenaBlock arena);

  std::vector<std::unique_ptr<Team>> idle_teams_;
  std::vector<ArenaBlock> idle_arenas_;
  size_t teams_ = 0;  // Idle or not. As many calls have run at once, so no more arenas are kept.
};

}  // namespace boxwright::cpu
