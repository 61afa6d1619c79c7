#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "runtime/device.h"
#include "runtime/memory_plan.h"
#include "runtime/program.h"
#include "runtime/tape.h"

namespace boxwright {

/// Where a region is to leave one of its outputs.
struct Destination {
  /// Null if it is to have memory of its own, as an adopted buffer has in any case. Zero if the buffer is `zeroed`.
  std::byte* address = nullptr;
  bool goes_to_caller = false;
};

/// Where each buffer of a program lies during one call. This is the memory plan, carried out on a device.
class BufferTable {
 public:
  BufferTable(const Program& program, const MemoryPlan& plan, const ConstantData& constants, Device& device,
              ExprValues& values);
  /// For a region. It works in the arena of `outer`, past all that that has placed.
  BufferTable(const Program& program, const MemoryPlan& plan, const BufferTable& outer, int64_t first_constant,
              ExprValues& values);

  /// Works in the tape's arena, around the kept values, which are the first `kept` inputs. Each may be overwritten
  /// after its last use, unless the tape is to `retain` them.
  void continue_from(const Tape& tape, int64_t kept, bool retain);
  /// Finds room for the temporaries whose sizes the stage has learnt.
  void place(const Stage& stage);
  /// An output is allocated for its first step, as eager does, which keeps the peak low. This does it ahead of the
  /// step, so that no kernel starts on a result that is too large.
  void open_outputs(const Step& step);
  /// Gives up the buffers whose last use was this step.
  void release_after(int step);
  /// Gives the outputs, after the last step.
  std::vector<Tensor> finish();
  /// Moves the program's kept values to `tape`, and the arena with them.
  void leave_on(Tape& tape);

  std::byte* data(int buffer) {
    std::optional<std::byte*>& address = addresses_[buffer];
    if (!address) address = locate(buffer);
    return *address;
  }
  /// It does not keep the buffer alive.
  Tensor tensor(const BufferView& view);
  /// Makes `tensor` the memory of a buffer that `is_adopted`.
  void adopt(int buffer, const Tensor& tensor);

  Ints shape_of(const std::vector<Slot>& sizes);

  bool goes_to_caller(int buffer) const;

  std::vector<Tensor> inputs;
  std::span<const Destination> destinations;  // By output. Only a region has them.

 private:
  std::byte* locate(int buffer);
  std::byte* open_output(int buffer);
  std::byte* open_temporary(int buffer);
  int64_t bytes_of(int buffer);

  const Program& program_;
  const MemoryPlan& plan_;
  std::span<const std::shared_ptr<const void>> constants_;
  Device& device_;
  ExprValues& values_;
  ArenaLayout layout_;
  std::unique_ptr<Arena> own_arena_;
  Arena* arena_ = nullptr;  // That one, a tape's, or that of the program around a region.
  int64_t base_ = 0;        // Where in the arena the layout begins.
  std::vector<Tensor> outputs_;
  std::vector<std::optional<std::byte*>> addresses_;
  /// By buffer, the memory of those outside the arena: adopted ones, and those that a later stage placed past its end.
  std::map<int, std::shared_ptr<const void>> owners_;
};

}  // namespace boxwright
