#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "cpu/loop_vm/bytecode.h"
#include "cpu/loop_vm/walk.h"
#include "ir/number.h"
#include "runtime/workers.h"

namespace boxwright::cpu::vm {

/// Elements in a task: enough to repay running the prologue and waking a thread.
constexpr int64_t kTaskElements = 16384;

/// The positions [begin, begin + count) of one extent.
struct ExtentSlice {
  int extent = 0;
  Range positions;
};

/// The elements of a load that repeats itself every few tiles or sooner, written out far enough for any tile to be read
/// in place.
struct RepeatedLoad {
  int64_t period = 0;  // 0 for any other address.
  Block elements;
};

/// What one run of a loop, or of a part of it, shares among its workers.
class Invocation {
 public:
  Invocation(const Bytecode& code, std::span<const Number> arguments, std::span<const void* const> inputs,
             std::optional<ExtentSlice> slice = std::nullopt);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;

  /// The product of extents [first, last).
  int64_t elements(size_t first, size_t last) const;

  const Bytecode& code;
  std::span<const Number> arguments;
  std::span<const void* const> inputs;
  int64_t size = 0;                          // Of the whole iteration space.
  int64_t row_length = 0;                    // All of it, if the code has no rows.
  std::vector<Walk> walks;                   // One for each address, unless the space is empty.
  std::vector<RepeatedLoad> repeated_loads;  // Likewise, unless it is too small to repay them.

 private:
  int64_t extent(size_t d) const;
  Walk merge_axes(const PartialAddress& partial);
  void find_repeated_loads();

  std::optional<ExtentSlice> slice_;
  std::vector<Axis> axes_;
};

/// The registers of one task, in its worker's scratch memory.
class TileMachine {
 public:
  /// Runs the prologue. `spare_bytes` more are set aside for the caller.
  TileMachine(const Invocation& invocation, Workers& workers, int worker, int64_t spare_bytes = 0);

  /// Runs the body on at most a tile, and returns the result. It is written to `preferred` if that saves a copy.
  const void* evaluate(Range range, void* preferred = nullptr);

  /// Runs the body on at most a tile, and stores or scatters the result.
  void write(Range range, void* output);

  /// From now on the op `load` reads nothing, and gives `tile`.
  void substitute(const TileOp& load, const void* tile) { substitute_ = {&load, tile}; }

  std::byte* spare() const { return spare_; }

 private:
  void execute(const TileOp& tile_op, Range range, void* target);
  const void* load(const TileOp& tile_op, Range range, void* target) const;
  void* storage(int name) const;
  void prepare_rows(Range range);
  template <class Action>
  void for_rows(Range range, int offsets, Action action) const;

  const Invocation& invocation_;
  Workers& workers_;
  int worker_;
  Range rows_;        // Those that the row ops last ran on.
  int64_t term_ = 0;  // Of the sum that is under way.
  std::pair<const TileOp*, const void*> substitute_;
  std::byte* spare_;
  std::byte* tiles_;
  const void** contents_;  // Where each register's tile is: its own storage, an input or the output.
};

}  // namespace boxwright::cpu::vm
