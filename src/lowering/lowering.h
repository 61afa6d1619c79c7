// What every back end does on the way from a schedule to a program.
#pragma once

#include <map>
#include <string>

#include "loops/schedule.h"
#include "runtime/program.h"

namespace boxwright {

class Lowering {
 public:
  /// The arguments are those of `Backend::lower` and `loops::schedule`. The graph must outlive this.
  Lowering(const Graph& graph, bool fold_constants, int64_t kept, loops::TakesPitch takes_pitch = nullptr);

  /// The buffer that holds a storage. It is made on first use, so a weight that is only ever read packed is not kept
  /// as it is too.
  int buffer_of(int storage);
  /// A buffer for what `pack` makes of a constant storage.
  int packed_buffer_of(int storage, const ConstantRecipe::Pack& pack, const std::string& layout);
  /// A tensor of this type, which lies there.
  BufferView view_of(const loops::Location& location, const Type& type);
  int add_temporary(DType dtype, const Expr& count);

  /// Takes a node that needs no step: a guard, a requirement or a symbol from outside. False for any other.
  bool absorb(const Node& node);

  Program finish() &&;

  const loops::Schedule schedule;
  const bool folds_constants;
  Program program;
  bool follows_inner_guards = false;  // Whether a region so far has a guard.

 private:
  int add_buffer(Buffer buffer);
  int add_constant(Value value, ConstantRecipe::Pack pack, std::string layout);

  const Graph& graph_;
  std::map<int, int> buffers_;                         // By storage.
  std::map<std::pair<int, std::string>, int> packed_;  // By storage and layout.
};

}  // namespace boxwright
