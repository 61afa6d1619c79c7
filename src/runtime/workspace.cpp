#include "runtime/workspace.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <tuple>
#include <utility>

#include "ir/error.h"

namespace boxwright {
namespace {

constexpr int kOversizedCallsKept = 16;

/// Held across a fork, so that the child never inherits it locked.
std::mutex& pool_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace

Workspace::Workspace(int threads) : process_(getpid()), workers_(std::make_unique<Workers>(threads)) {}

Workspace::~Workspace() {
  // A forked child has none of the threads, and joining them would never end.
  if (is_inherited()) std::ignore = workers_.release();
}

bool Workspace::is_inherited() const { return process_ != getpid(); }

void Arena::open(int64_t bytes) {
  const int64_t wanted = std::max(bytes, std::exchange(need_, 0));
  if (block_.data() && wanted <= block_.size()) return;
  try {
    // Pages that are never touched cost nothing, and the next image may be a little larger.
    block_.reserve(wanted + std::min<int64_t>(wanted / 4, int64_t{1} << 30));
  } catch (const Error&) {
    block_.reserve(bytes);
  }
}

void Arena::close() {
  oversized_calls_ = need_ < block_.size() / 4 ? oversized_calls_ + 1 : 0;
  if (oversized_calls_ > kOversizedCallsKept) block_ = Block();
}

std::shared_ptr<WorkspacePool> WorkspacePool::shared() {
  static std::weak_ptr<WorkspacePool> current;
  const std::lock_guard lock(pool_mutex());
  std::shared_ptr<WorkspacePool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<WorkspacePool>();
  return pool;
}

std::shared_ptr<Workspace> WorkspacePool::borrow(int threads) {
  std::unique_ptr<Workspace> workspace;
  {
    const std::lock_guard lock(pool_mutex());
    std::erase_if(idle_, [](const auto& idle) { return idle->is_inherited(); });
    if (!idle_.empty()) {
      // One with the right team if there is any; otherwise one is given a new team, so that the pool does not grow.
      auto found = std::ranges::find(idle_, threads, [](const auto& idle) { return idle->workers().size(); });
      if (found == idle_.end()) found = idle_.begin();
      workspace = std::move(*found);
      idle_.erase(found);
    }
  }
  if (workspace && workspace->workers().size() != threads) workspace->set_threads(threads);
  if (!workspace) workspace = std::make_unique<Workspace>(threads);
  return {workspace.release(), [this](Workspace* returned) {
            returned->workers().set_interrupt_check({});
            const std::lock_guard lock(pool_mutex());
            idle_.emplace_back(returned);
          }};
}

void WorkspacePool::offer(Arena arena) {
  arena.close();
  const std::lock_guard lock(pool_mutex());
  const auto size_of = [](const auto& idle) { return idle->arena.block().size(); };
  const auto smallest = std::ranges::min_element(idle_, {}, size_of);
  if (smallest != idle_.end() && size_of(*smallest) < arena.block().size()) std::swap((*smallest)->arena, arena);
}

}  // namespace boxwright
