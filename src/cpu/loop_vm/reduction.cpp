// The iteration space is seen as [groups, rows, columns], of which the rows are folded. The outputs are cut into
// patches of at most a tile. If there are few patches, the rows are cut into chunks too, whose totals are merged in
// order. Every cut depends on the sizes alone, so the result does not depend on the number of threads.
#include "cpu/loop_vm/reduction.h"

#include <algorithm>

#include "cpu/loop_vm/registers.h"

namespace boxwright::cpu::vm {
namespace {

constexpr int64_t kTasksWanted = 64;
constexpr int64_t kTilesPerPoll = 1024;

/// Adjacent outputs: several whole groups, or some columns of one.
struct Patch {
  int64_t group = 0;
  int64_t groups = 0;
  int64_t column = 0;
  int64_t columns = 0;

  int64_t size() const { return groups * columns; }
};

class Reducer {
 public:
  Reducer(const Invocation& invocation, const loops::Reduction& reduction, void* output, Workers& workers)
      : invocation_(invocation),
        fold_(invocation.code.fold),
        output_(output),
        workers_(workers),
        groups_(invocation.elements(0, reduction.first)),
        rows_(invocation.elements(reduction.first, reduction.last)),
        columns_(invocation.elements(reduction.last, invocation.code.extents.size())) {}

  void run() {
    if (groups_ == 0 || columns_ == 0) return;
    const int64_t rows = std::max<int64_t>(rows_, 1);
    tile_.columns = std::min(columns_, kTile);
    tile_.rows = std::clamp<int64_t>(kTile / columns_, 1, rows);
    tile_.groups = std::clamp<int64_t>(kTile / (rows * columns_), 1, groups_);
    patches_across_ = ceil_div(columns_, tile_.columns);

    const int64_t patches = ceil_div(groups_, tile_.groups) * patches_across_;
    const int64_t patch_work = tile_.groups * rows * tile_.columns;
    const int64_t chunks = std::min(patch_work / kTaskElements, kTasksWanted / patches);
    if (chunks > 1) return run_in_chunks(patches, chunks);

    workers_.for_ranges(patches, kTaskElements / patch_work, [&](int64_t begin, int64_t end, int worker) {
      TileMachine machine(invocation_, workers_, worker, totals_bytes());
      const Totals totals = totals_at(machine.spare());
      for (int64_t index = begin; index < end; ++index) {
        const Patch patch = patch_at(index);
        fold_rows(machine, patch, 0, rows_, totals, worker);
        finish(patch, totals);
      }
    });
  }

 private:
  void run_in_chunks(int64_t patches, int64_t chunks) {
    const int64_t chunk_rows = round_up(ceil_div(rows_, chunks), tile_.rows);
    const Block memory(patches * chunks * totals_bytes());
    const auto totals_of = [&](int64_t task) { return totals_at(memory.data() + task * totals_bytes()); };
    workers_.for_each(patches * chunks, [&](int64_t task, int worker) {
      TileMachine machine(invocation_, workers_, worker);
      const int64_t first = task % chunks * chunk_rows;
      fold_rows(machine, patch_at(task / chunks), first, std::min(rows_, first + chunk_rows), totals_of(task), worker);
    });
    for (int64_t index = 0; index < patches; ++index) {
      const Patch patch = patch_at(index);
      const Totals totals = totals_of(index * chunks);
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        fold_.merge(totals, totals_of(index * chunks + chunk), patch.size());
      }
      finish(patch, totals);
    }
  }

  void fold_rows(TileMachine& machine, const Patch& patch, int64_t first, int64_t last, Totals totals,
                 int worker) const {
    fold_.start(totals, patch.size());
    for (int64_t row = first, tiles = 1; row < last; row += tile_.rows, ++tiles) {
      const int64_t rows = std::min(tile_.rows, last - row);
      const Range range{(patch.group * rows_ + row) * columns_ + patch.column, rows * patch.size()};
      fold_.add(totals, machine.evaluate(range), {patch.groups, rows, patch.columns, row});
      if (tiles % kTilesPerPoll == 0) workers_.poll(worker);
    }
  }

  void finish(const Patch& patch, Totals totals) const {
    fold_.finish(totals, output_, patch.group * columns_ + patch.column, patch.size());
  }

  Patch patch_at(int64_t index) const {
    const int64_t group = index / patches_across_ * tile_.groups;
    const int64_t column = index % patches_across_ * tile_.columns;
    return {group, std::min(tile_.groups, groups_ - group), column, std::min(tile_.columns, columns_ - column)};
  }

  int64_t totals_bytes() const { return 2 * round_up(tile_.groups * tile_.columns * 8, kCacheLine); }

  Totals totals_at(std::byte* memory) const {
    return {memory, reinterpret_cast<int64_t*>(memory + totals_bytes() / 2)};
  }

  const Invocation& invocation_;
  const Fold& fold_;
  void* output_;
  Workers& workers_;
  int64_t groups_;
  int64_t rows_;
  int64_t columns_;
  FoldShape tile_;  // The most that one tile covers.
  int64_t patches_across_ = 1;
};

}  // namespace

void run_reduction(const Invocation& invocation, const loops::Reduction& reduction, void* output, Workers& workers) {
  Reducer(invocation, reduction, output, workers).run();
}

}  // namespace boxwright::cpu::vm
