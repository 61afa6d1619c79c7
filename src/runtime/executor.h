#pragma once

#include <vector>

#include "runtime/memory_plan.h"
#include "runtime/program.h"
#include "runtime/workspace.h"

namespace boxwright {

/// One call of a program: the values of its sizes and the addresses of its buffers, as its steps see them.
class Frame {
 public:
  Frame(const Program& program, const MemoryPlan& plan, const ConstantData& constants, Workspace& workspace);

  /// Runs every step, and returns the output buffers. A frame runs once.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  Number number(Slot slot) { return values_.number(slot); }
  int64_t integer(Slot slot) { return values_.integer(slot); }

  /// Gives the step's symbol its value. Buffers whose sizes depend on it exist from then on.
  void define(Slot symbol, Number value);

  std::byte* data(int buffer);
  Workers& workers() { return workspace_.workers(); }

 private:
  void bind_inputs(const std::vector<Tensor>& inputs);
  void begin_stage();
  void check(int index);
  Ints shape_of(const Buffer& buffer);

  const Program& program_;
  const MemoryPlan& plan_;
  const ConstantData& constants_;
  Workspace& workspace_;
  ExprValues values_;
  Placement placement_;
  int stage_ = 0;
  const Block* arena_ = nullptr;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<std::byte*> addresses_;
  std::map<int, Block> overflow_;  // Late buffers that the arena has no room for. The next call's arena will.
};

}  // namespace boxwright
