#pragma once

#include <functional>
#include <map>
#include <vector>

#include "runtime/device.h"
#include "runtime/memory_plan.h"
#include "runtime/program.h"
#include "runtime/tape.h"
#include "runtime/tuning.h"
#include "runtime/workspace.h"

namespace boxwright {

/// What a step did in one call.
struct StepRecord {
  std::string name;
  std::string origin;
  std::string detail;  // Such as the algorithm and the sizes.
  double start = 0;    // In seconds, from the start of the call.
  double seconds = 0;
  double flops = 0;           // As the op is defined.
  double executed_flops = 0;  // Fewer, with a fast algorithm.
};

/// Fills `result` from the host's generator. `arguments` are constants.
using Draw = std::function<void(const std::string& distribution, const Shape& arguments, const Tensor& result)>;

/// Gives a dense tensor for an output on the host, as `Tensor::allocate` does.
using AllocateOutput = std::function<Tensor(DType dtype, Ints shape, Block::Use use)>;

/// What a call may do besides computing. Each is optional.
struct Instruments {
  Tuning* tuning = nullptr;
  std::vector<StepRecord>* profile = nullptr;
  Draw draw;
  Device* device = nullptr;  // For a program that runs on one. Each buffer then comes from it, and not from the arena.
  AllocateOutput allocate_output = Tensor::allocate;
};

/// One call of a program: the values of its sizes and the addresses of its buffers, as its steps see them.
class Frame {
 public:
  Frame(const Program& program, const MemoryPlan& plan, const ConstantData& constants, Workspace& workspace,
        Instruments instruments = {});

  /// Runs every step, and returns the output buffers. A frame runs once.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// As `run`, and leaves the program's kept values on `tape`.
  std::vector<Tensor> run_forward(const std::vector<Tensor>& inputs, Tape& tape);
  /// As `run`, with the tape's values ahead of `inputs`. Unless it is to `retain` them, the tape is used up.
  std::vector<Tensor> run_backward(const std::vector<Tensor>& inputs, Tape& tape, bool retain);

  Number number(Slot slot) { return values_.number(slot); }
  int64_t integer(Slot slot) { return values_.integer(slot); }

  /// Gives the step's symbol its value. Buffers whose sizes depend on it exist from then on.
  void define(Slot symbol, Number value);

  std::byte* data(int buffer);
  /// On a device: lets `tensor` be a buffer that nothing has used yet.
  void adopt(int buffer, const Tensor& tensor);
  Device& device() const;
  Workers& workers() { return workspace_.workers(); }

  void draw(const std::string& distribution, const Shape& arguments, const Tensor& result) const;
  /// Null unless algorithms are chosen by timing.
  Tuning* tuning() const { return instruments_.tuning; }
  /// The running step's record, for it to add to, or null unless the call is profiled.
  StepRecord* record() const { return instruments_.profile ? &instruments_.profile->back() : nullptr; }

 private:
  void run_step(const Step& step);
  void run_steps();
  void bind(Slot symbol, Number value);
  void bind_inputs(std::vector<Tensor> inputs);
  void begin_stage();
  void place(const Stage& stage);
  void check(int index);
  Ints shape_of(const std::vector<Slot>& sizes);

  const Program& program_;
  const MemoryPlan& plan_;
  const ConstantData& constants_;
  Workspace& workspace_;
  Instruments instruments_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  ExprValues values_;
  Placement placement_;
  int stage_ = 0;
  Arena* arena_ = nullptr;
  std::map<int64_t, Number> symbols_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::vector<std::byte*> addresses_;
  // By buffer: late ones that the arena has no room for, as the next call's will, and kept ones that were late.
  // On a device, all temporaries.
  std::map<int, std::shared_ptr<const void>> overflow_;
};

}  // namespace boxwright
