#include "runtime/memory_plan.h"

#include <algorithm>
#include <map>

#include "ir/checked.h"
#include "runtime/memory.h"

namespace boxwright {

MemoryPlan::MemoryPlan(const Program& program)
    : alignment(program.alignment), lifetimes(program.buffers.size()), conflicts(program.buffers.size()), stages(1) {
  std::map<int64_t, int> symbol_stages;  // The inputs' symbols are absent, and so of stage 0.
  for (int step = 0; step < std::ssize(program.steps); ++step) {
    for (const int buffer : program.steps[step].buffers) {
      if (lifetimes[buffer].first < 0) lifetimes[buffer].first = step;
      lifetimes[buffer].last = step;
    }
    for (const Expr& symbol : program.steps[step].defines) {
      symbol_stages[symbol->number.i] = static_cast<int>(stages.size());
      stages.emplace_back();
    }
  }
  for (const BufferView& kept : program.kept) lifetimes[kept.buffer].last = static_cast<int>(program.steps.size());
  const auto stage_of = [&](const std::vector<Slot>& slots) {
    int stage = 0;
    for (const Slot slot : slots) {
      for (const int64_t id : program.exprs.expr(slot)->symbols) stage = std::max(stage, symbol_stages[id]);
    }
    return stage;
  };

  int latest_guard = 0;
  for (const SizeCheck& check : program.checks) {
    const int stage = stage_of(joined(check.values, {check.condition}));
    stages[stage].checks.push_back(static_cast<int>(overtakes_guard.size()));
    overtakes_guard.push_back(stage < latest_guard || check.follows_inner_guards);
    if (check.is_guard) latest_guard = std::max(latest_guard, stage);
  }

  std::vector<int> temporaries;
  for (int buffer = 0; buffer < std::ssize(program.buffers); ++buffer) {
    if (program.buffers[buffer].kind != Buffer::Kind::temporary || program.buffers[buffer].is_adopted) continue;
    stages[stage_of(program.buffers[buffer].shape)].temporaries.push_back(buffer);
    for (const int other : temporaries) {
      if (lifetimes[other].last < lifetimes[buffer].first || lifetimes[buffer].last < lifetimes[other].first) continue;
      conflicts[buffer].push_back(other);
      conflicts[other].push_back(buffer);
    }
    temporaries.push_back(buffer);
  }
}

void ArenaLayout::hold(int64_t offset, int64_t bytes, int last) {
  if (bytes > 0) held_.push_back({offset, round_up(offset + bytes, plan_.alignment), last});
}

int64_t ArenaLayout::first_free_byte() const {
  int64_t end = extent_;
  for (const Held& held : held_) end = std::max(end, held.end);
  return end;
}

void ArenaLayout::place(std::vector<std::pair<int, int64_t>> requests) {
  std::ranges::stable_sort(requests, std::greater(), &std::pair<int, int64_t>::second);
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const auto& [buffer, wanted] : requests) {
    taken.clear();
    for (const int other : plan_.conflicts[buffer]) {
      if (bytes_[other] > 0) taken.emplace_back(offsets_[other], offsets_[other] + bytes_[other]);
    }
    for (const Held& held : held_) {
      if (plan_.lifetimes[buffer].first <= held.last) taken.emplace_back(held.begin, held.end);
    }
    std::ranges::sort(taken);

    const int64_t bytes = checked_add(wanted, plan_.alignment - 1) / plan_.alignment * plan_.alignment;
    int64_t offset = 0;
    for (const auto& [begin, end] : taken) {
      if (begin - offset >= bytes) break;
      offset = std::max(offset, end);
    }
    offsets_[buffer] = offset;
    bytes_[buffer] = bytes;
    extent_ = std::max(extent_, checked_add(offset, bytes));
  }
}

}  // namespace boxwright
