#pragma once

#include <functional>
#include <span>

#include "cpu/kernels/images.h"
#include "lowering/lowering.h"
#include "runtime/executor.h"

namespace boxwright::cpu {

/// A dense tensor as a step finds it at run time.
struct Operand {
  template <class T = float>
  T* data(Frame& frame) const {
    return reinterpret_cast<T*>(frame.data(buffer) + frame.integer(byte_offset));
  }

  int64_t size(Frame& frame, int64_t axis) const { return frame.integer(shape[axis]); }
  int64_t last_size(Frame& frame) const { return frame.integer(shape.back()); }
  /// The product of the sizes of the axes from `first` on, less the last `omitted`.
  int64_t count(Frame& frame, int64_t first = 0, int64_t omitted = 0) const;
  /// The product of all sizes but the last.
  int64_t rows(Frame& frame) const { return count(frame, 0, 1); }
  /// Of an [n, h, w, ...] tensor.
  Plane plane(Frame& frame) const { return {size(frame, 1), size(frame, 2)}; }

  int buffer = 0;
  Slot byte_offset = 0;
  std::vector<Slot> shape;
};

using RunStep = std::function<void(Frame&)>;

/// One task being turned into a step. It notes the buffers that the step asks for.
class Site {
 public:
  /// Gives a weight in a kernel's own layout.
  using Packed = std::function<std::shared_ptr<const void>(Frame&)>;
  /// Makes that layout, in `room` unless it is too small.
  using Pack = std::function<std::shared_ptr<const void>(const Tensor&, Workers&, std::span<float> room)>;

  Site(Lowering& lowering, const loops::Task& task, Step& step)
      : node(*task.node), attributes(node.attributes), lowering_(lowering), task_(task), step_(step) {}

  Slot slot(const Expr& e) { return lowering_.program.exprs.add(e); }

  Operand input(size_t position);
  std::optional<Operand> optional_input(size_t position);
  Operand output(int position = 0);
  Operand zeroed_output();

  /// Packs an operand ahead of time if it is constant, and otherwise in every call, with room for `floats` in the
  /// arena.
  Packed packed_input(size_t position, const Pack& pack, const std::string& layout, const Expr& floats);

  /// The buffer that holds a storage, as one that this step uses.
  int use(int storage);

  const Node& node;
  const Attributes& attributes;

 private:
  Operand operand(const loops::Location& location, Value value);

  Lowering& lowering_;
  const loops::Task& task_;
  Step& step_;
};

// One for each op that has a kernel of its own, but for the convolutions.
RunStep lower_linear(Site& site);
RunStep lower_matmul(Site& site);
RunStep lower_weight_gradient(Site& site);
RunStep lower_attention(Site& site);
RunStep lower_pool(Site& site);
RunStep lower_resize(Site& site);
RunStep lower_sample_points(Site& site);
RunStep lower_group_norm(Site& site);
RunStep lower_layer_norm(Site& site);
RunStep lower_softmax(Site& site);
RunStep lower_cumsum(Site& site);
RunStep lower_top_k(Site& site);
RunStep lower_nonzero(Site& site);
RunStep lower_item(Site& site);
RunStep lower_draw(Site& site);
RunStep lower_nms(Site& site);
RunStep lower_roi_align(Site& site);
RunStep lower_roi_align_gradient(Site& site);
RunStep lower_roi_pool(Site& site);
RunStep lower_paste_masks(Site& site);
RunStep lower_paste_sampled(Site& site);
RunStep lower_resized_peaks(Site& site);

}  // namespace boxwright::cpu
