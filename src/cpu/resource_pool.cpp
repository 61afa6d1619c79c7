#include "cpu/resource_pool.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <tuple>
#include <utility>

#include "ir/error.h"
#include "runtime/poison.h"

namespace boxwright::cpu {
namespace {

constexpr int kOversizedCallsKept = 16;

int fork_depth = 0;  // It changes only in a new child, which has one thread.

/// Held across a fork, so that the child never inherits it locked.
std::mutex& pool_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                                                [] {
                                                                  ++fork_depth;
                                                                  mutex.unlock();
                                                                });
  return mutex;
}

}  // namespace

class ResourcePool::Team {
 public:
  explicit Team(int threads) : workers(std::make_unique<Workers>(threads)) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    // A forked child has none of the threads, and joining them would never end.
    if (is_inherited()) std::ignore = workers.release();
  }

  bool is_inherited() const { return fork_depth_ != fork_depth; }

  std::unique_ptr<Workers> workers;

 private:
  int fork_depth_ = fork_depth;
};

class ResourcePool::BorrowedArena : public Arena {
 public:
  BorrowedArena(std::shared_ptr<ResourcePool> pool, ArenaBlock held) : pool_(std::move(pool)), held_(std::move(held)) {
    memory = std::span(held_.block.data(), held_.block.size());
  }

  /// One that stays far too large is given back to the system.
  ~BorrowedArena() override {
    held_.needed = needed;
    if (needed >= 0) held_.oversized_calls = needed < held_.block.size() / 4 ? held_.oversized_calls + 1 : 0;
    if (held_.oversized_calls > kOversizedCallsKept) held_ = {.needed = needed};
    pool_->take_back(std::move(held_));
  }

  void set_accessible(std::span<std::byte> bytes, bool is_accessible) override {
    (is_accessible ? unpoison : poison)(bytes.data(), std::ssize(bytes));
  }

 private:
  std::shared_ptr<ResourcePool> pool_;
  ArenaBlock held_;
};

ResourcePool::ResourcePool() = default;
ResourcePool::~ResourcePool() = default;

std::shared_ptr<ResourcePool> ResourcePool::shared() {
  static std::weak_ptr<ResourcePool> current;
  const std::lock_guard lock(pool_mutex());
  std::shared_ptr<ResourcePool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<ResourcePool>();
  return pool;
}

std::shared_ptr<Workers> ResourcePool::borrow_workers(int threads) {
  std::unique_ptr<Team> team;
  {
    const std::lock_guard lock(pool_mutex());
    drop_inherited();
    if (!idle_teams_.empty()) {
      // One of the right size if there is any. Otherwise one is given new threads, so that the pool does not grow.
      auto found = std::ranges::find(idle_teams_, threads, [](const auto& idle) { return idle->workers->size(); });
      if (found == idle_teams_.end()) found = idle_teams_.begin();
      team = std::move(*found);
      idle_teams_.erase(found);
    }
  }
  if (!team) {
    team = std::make_unique<Team>(threads);
    const std::lock_guard lock(pool_mutex());
    ++teams_;
  }
  Team* lent = team.release();
  const std::shared_ptr<Team> loan(lent, [pool = shared_from_this()](Team* returned) {
    returned->workers->set_interrupt_check({});
    const std::lock_guard lock(pool_mutex());
    pool->idle_teams_.emplace_back(returned);
  });
  if (lent->workers->size() != threads) lent->workers = std::make_unique<Workers>(threads);
  return {loan, lent->workers.get()};
}

std::unique_ptr<Arena> ResourcePool::borrow_arena(int64_t bytes) {
  ArenaBlock arena;
  {
    const std::lock_guard lock(pool_mutex());
    drop_inherited();
    // Each takes its turn, so that all shrink when the calls do.
    if (!idle_arenas_.empty()) {
      arena = std::move(idle_arenas_.front());
      idle_arenas_.erase(idle_arenas_.begin());
    }
  }
  const int64_t wanted = std::max(bytes, arena.needed);
  if (!arena.block.data() || wanted > arena.block.size()) {
    try {
      // Pages that are never touched cost nothing, and the next image may be a little larger.
      arena.block.reserve(wanted + std::min<int64_t>(wanted / 4, int64_t{1} << 30));
    } catch (const Error&) {
      arena.block.reserve(bytes);
    }
  }
  return std::make_unique<BorrowedArena>(shared_from_this(), std::move(arena));
}

void ResourcePool::drop_inherited() {
  const size_t dropped = std::erase_if(idle_teams_, [](const auto& idle) { return idle->is_inherited(); });
  teams_ -= dropped;
  if (dropped > 0) idle_arenas_.clear();  // Or each page that either process writes would be copied.
}

void ResourcePool::take_back(ArenaBlock arena) {
  const std::lock_guard lock(pool_mutex());
  if (idle_arenas_.size() < std::max<size_t>(teams_, 1)) {
    idle_arenas_.push_back(std::move(arena));
    return;
  }
  const auto size_of = [](const ArenaBlock& each) { return each.block.size(); };
  const auto smallest = std::ranges::min_element(idle_arenas_, {}, size_of);
  if (size_of(*smallest) < size_of(arena)) std::swap(*smallest, arena);
}

}  // namespace boxwright::cpu
