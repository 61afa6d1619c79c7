#pragma once

#include <span>
#include <vector>

#include "codegen/nest.h"
#include "ir/number.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Shares a generated loop out among threads. How it is cut depends on the sizes alone, and so the result's bits do.
class NativeLoop {
 public:
  /// `place` is the loop's among the entries of its source.
  NativeLoop(const codegen::LoopNest& nest, int place);

  /// The number of positions; or 0 if the code does not apply, since something is empty.
  int64_t work(std::span<const Number> arguments) const;

  /// The arguments are the nest's. False if an index was out of range or a divisor zero; the output is then spoilt.
  bool run(const void* entries, std::span<const Number> arguments, std::span<const void* const> inputs, void* output,
           Workers& workers) const;

 private:
  enum class Role {
    free,     // Its positions may be done in any order, and by several threads.
    folded,   // By a reduction.
    ordered,  // Along it, a scatter may write to an element again.
    whole,    // The code always runs over all of it.
  };
  class Tiling;

  int place_;
  std::vector<loops::Argument> extents_;
  std::vector<Role> roles_;
  std::vector<loops::Argument> other_sizes_;  // Of the axes that are indexed or summed.
  bool folds_last_ = false;
  bool reduces_ = false;
  bool scatters_ = false;
  int across_ = -1;  // An extent along which a load is dense that is not so along the last.
};

}  // namespace boxwright::cpu
