// The micro-kernels of reductions, as built for the active instruction set.
#pragma once

#include <cstdint>

#include "ir/dtype.h"
#include "ir/op.h"

namespace boxwright::cpu::vm {

/// The running results of some outputs. Each array has eight bytes for each output.
struct Totals {
  void* values = nullptr;
  int64_t* positions = nullptr;  // Used by argmax and argmin only.
};

/// A tile seen as [groups, rows, columns]. Its rows are folded, leaving [groups, columns].
struct FoldShape {
  int64_t groups = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t first_row = 0;  // The position of row 0 in the whole reduction.
};

struct Fold {
  void (*start)(Totals totals, int64_t count) = nullptr;
  void (*add)(Totals totals, const void* tile, FoldShape shape) = nullptr;
  void (*merge)(Totals totals, Totals later, int64_t count) = nullptr;
  void (*finish)(Totals totals, void* output, int64_t first, int64_t count) = nullptr;
};

Fold fold_of(Op op, DType type);

}  // namespace boxwright::cpu::vm
