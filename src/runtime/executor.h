#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <vector>

#include "runtime/buffer_table.h"
#include "runtime/tuning.h"

namespace boxwright {

/// What a step did in one call.
struct StepRecord {
  std::string name;
  std::string origin;
  std::string detail;         // Such as the algorithm and the sizes.
  double start = 0;           // In seconds, from the start of the call.
  double seconds = 0;         // Without those of its regions' steps, which have records of their own.
  double flops = 0;           // As the op is defined.
  double executed_flops = 0;  // Fewer, with a fast algorithm.
  int depth = 0;              // How many regions it is within.
};

/// Fills `result` from the caller's generator. `arguments` are constants.
using Draw = std::function<void(const std::string& distribution, const Shape& arguments, const Tensor& result)>;

/// What a call may do besides computing. Each is optional.
struct RunOptions {
  Tuning* tuning = nullptr;
  std::vector<StepRecord>* profile = nullptr;
  Draw draw;
  std::function<void(int64_t number, const Tensor&)> observe;  // Sees the operand of each `observe` node.
};

/// What a region's program takes from the program around it.
struct InnerScope {
  std::vector<std::pair<Slot, Slot>> symbols;  // In the outer program's table, and in its own.
  std::vector<Slot> iterations;                // Its symbols for the number of the iteration.
  int64_t first_constant = 0;                  // Where its constants begin among the outer program's.
};

/// One call of a program on a device: it runs the steps, and gives them the values of sizes and their buffers.
class ExecutionFrame {
 public:
  ExecutionFrame(const Program& program, const MemoryPlan& plan, const ConstantData& constants, Device& device,
                 RunOptions options = {});
  /// For one run of a region, within the running step of `outer`.
  ExecutionFrame(const Program& program, const MemoryPlan& plan, ExecutionFrame& outer, const InnerScope& scope,
                 int64_t iteration);

  /// Runs every step, and returns the output buffers. A frame runs once.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// As `run`, and leaves the program's kept values on `tape`.
  std::vector<Tensor> run_forward(const std::vector<Tensor>& inputs, Tape& tape);
  /// As `run`, with the tape's values ahead of `inputs`. Unless it is to `retain` them, the tape is used up.
  std::vector<Tensor> run_backward(const std::vector<Tensor>& inputs, Tape& tape, bool retain);
  /// As `run`, for a region, on its node's operands. An output that is not at its destination has memory of its own.
  std::vector<Tensor> run_region(std::vector<Tensor> arguments, std::span<const Destination> destinations);
  bool is_of_region() const { return depth_ > 0; }

  Number number(Slot slot) { return values_.number(slot); }
  int64_t integer(Slot slot) { return values_.integer(slot); }
  Ints shape(const std::vector<Slot>& sizes) { return buffers_.shape_of(sizes); }

  /// Gives the step's symbol its value. Buffers whose sizes depend on it exist from then on.
  void define(Slot symbol, Number value);

  std::byte* data(int buffer) { return buffers_.data(buffer); }
  /// It is valid until the step ends.
  Tensor tensor(const BufferView& view) { return buffers_.tensor(view); }
  /// Makes `tensor` the memory of a buffer that `is_adopted`.
  void adopt(int buffer, const Tensor& tensor) { buffers_.adopt(buffer, tensor); }
  bool goes_to_caller(int buffer) const { return buffers_.goes_to_caller(buffer); }

  /// It is the one that the program was made for, so a back end's steps may cast it to their own kind.
  Device& device() const { return device_; }

  void draw(const std::string& distribution, const Shape& arguments, const Tensor& result) const;
  void observe(int64_t number, const Tensor& x) const {
    if (options_.observe) options_.observe(number, x);
  }
  /// Null unless algorithms are chosen by timing.
  Tuning* tuning() const { return options_.tuning; }
  /// The running step's record, for it to add to, or null unless the call is profiled.
  StepRecord* record() const { return options_.profile ? &(*options_.profile)[record_] : nullptr; }

 private:
  void bind(Slot symbol, Number value);
  void bind_inputs(std::vector<Tensor> inputs);
  std::vector<Tensor> run_steps();
  void run_step(const Step& step);
  void begin_stage();
  void check(int index);

  const Program& program_;
  const MemoryPlan& plan_;
  Device& device_;
  RunOptions options_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  ExprValues values_;
  BufferTable buffers_;
  int stage_ = 0;
  size_t record_ = 0;
  int depth_ = 0;
  std::map<int64_t, Number> symbols_;  // By id, for a tape.
};

}  // namespace boxwright
