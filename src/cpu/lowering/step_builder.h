#pragma once

#include <functional>
#include <span>

#include "cpu/device.h"
#include "cpu/kernels/images.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "lowering/lowering.h"
#include "runtime/executor.h"

namespace boxwright::cpu {

inline Workers& workers_of(Device& device) { return static_cast<CpuDevice&>(device).workers(); }
inline Workers& workers_of(ExecutionFrame& frame) { return workers_of(frame.device()); }

/// A tensor as a step finds it at run time.
struct Operand : BufferView {
  template <class T = float>
  T* data(ExecutionFrame& frame) const {
    return reinterpret_cast<T*>(frame.data(buffer) + frame.integer(byte_offset));
  }

  int64_t size(ExecutionFrame& frame, int64_t axis) const { return frame.integer(shape[axis]); }
  int64_t last_size(ExecutionFrame& frame) const { return frame.integer(shape.back()); }
  /// The product of the sizes of the axes from `first` on, less the last `omitted`.
  int64_t count(ExecutionFrame& frame, int64_t first = 0, int64_t omitted = 0) const;
  /// The product of all sizes but the last.
  int64_t rows(ExecutionFrame& frame) const { return count(frame, 0, 1); }
  /// Of an [n, h, w, ...] tensor.
  Plane plane(ExecutionFrame& frame) const { return {size(frame, 1), size(frame, 2)}; }

  int64_t pitch = 0;  // As in `loops::Location`. It is 0 unless the kernel `takes_pitch`.
};

/// One task being turned into a step. It notes the buffers that the step asks for.
class StepBuilder {
 public:
  /// Gives a weight in a kernel's own layout.
  using Packed = std::function<std::shared_ptr<const void>(ExecutionFrame&)>;
  /// Makes that layout, in `room` unless it is too small.
  using Pack = std::function<std::shared_ptr<const void>(const Tensor&, Workers&, std::span<float> room)>;

  StepBuilder(Lowering& lowering, const loops::Task& task, Step& step)
      : node(*task.node), lowering_(lowering), task_(task), step_(step) {}

  ExprTable& exprs() { return lowering_.program.exprs; }
  Slot slot(const Expr& e) { return exprs().add(e); }

  /// Refuses floats other than float32, and a first operand that is not of those.
  Operand input(size_t position);
  Operand input_of_any_dtype(size_t position);
  std::optional<Operand> optional_input(size_t position);
  Operand output(int position = 0);
  Operand zeroed_output();

  /// Packs an operand ahead of time if it is constant, and otherwise in every call, with room for `floats` in the
  /// arena.
  Packed packed_input(size_t position, const Pack& pack, const std::string& layout, const Expr& floats);

  /// Whether nothing reads the result but the tasks of these builders.
  bool is_read_only_by(std::span<const StepBuilder> readers) const;

  /// The buffer that holds a storage, as one that this step uses.
  int use(int storage);

  const Node& node;

 private:
  Operand operand(const loops::Location& location, Value value);

  Lowering& lowering_;
  const loops::Task& task_;
  Step& step_;
};

/// lower(T{}), for the element type T of the first operand.
template <class Lower>
StepFunction by_element_type(StepBuilder& builder, Lower lower) {
  switch (const DType dtype = builder.node.operands[0].dtype()) {
    case DType::f32:
      return lower(float{});
    case DType::f64:
      return lower(double{});
    case DType::i64:
      return lower(int64_t{});
    default:
      unsupported(name_of(builder.node.op), ": the CPU has no kernel for ", dtype);
  }
}

// Each op with the trait kKernel has a function lower_<op>, in any file of the back end. Without it, nothing links.
#define BOXWRIGHT_LOWER(name) StepFunction lower_##name(StepBuilder& builder);
BOXWRIGHT_FOR_EACH_OP(BOXWRIGHT_LOWER)
#undef BOXWRIGHT_LOWER

}  // namespace boxwright::cpu
