#include "cpu/lowering/loop_steps.h"

#include <cmath>

#include "cpu/loop_vm/compiled_loop.h"
#include "cpu/lowering/packed_loads.h"
#include "cpu/native/native_loop.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

/// Below this many elements a loop is not timed: native code is quicker to start, and that is all that counts.
constexpr int64_t kLeastTimed = 16384;

/// What a loop is called with.
struct LoopArguments {
  struct Values {
    std::vector<Number> numbers;
    std::vector<const void*> inputs;
    void* output;
  };

  LoopArguments(StepBuilder& builder, const loops::Task& task, const std::vector<Expr>& exprs, PackedLoads loads)
      : output(builder.use(task.outputs[0])), packed(std::move(loads)) {
    for (const Expr& argument : exprs) arguments.push_back(builder.slot(argument));
    for (const loops::Location& input : task.inputs) inputs.push_back(builder.use(input.storage));
  }

  Values in(ExecutionFrame& frame) const {
    Values values{std::vector<Number>(arguments.size()), std::vector<const void*>(inputs.size()), frame.data(output)};
    for (size_t i = 0; i < arguments.size(); ++i) values.numbers[i] = frame.number(arguments[i]);
    for (size_t i = 0; i < inputs.size(); ++i) values.inputs[i] = frame.data(inputs[i]);
    packed.append_to(values.inputs, values.numbers, workers_of(frame));
    return values;
  }

  int output;
  PackedLoads packed;
  std::vector<Slot> arguments;
  std::vector<int> inputs;
};

/// A loop in both forms. A nest's arguments begin with the loop's own, so one list serves both.
struct TunedLoop {
  void operator()(ExecutionFrame& frame) const {
    const LoopArguments::Values values = bindings.in(frame);
    const auto run = [&](bool as_native) {
      if (as_native && native.run(entries->get(), values.numbers, values.inputs, values.output, workers_of(frame)))
        return;
      // After a fault, this says what it was.
      bytecode.run(values.numbers, values.inputs, values.output, workers_of(frame));
      ensure(!as_native, "native code found a fault in a loop that has none");
    };
    const int64_t work = native.work(values.numbers);
    bool is_native = work > 0;
    if (use == Native::where_faster && work >= kLeastTimed) {
      const auto key = [&] {
        return join_text(name, " bucket ", std::lround(2 * std::log2(work)), " on ", workers_of(frame).size());
      };
      is_native = can_repeat && frame.tuning() &&
                  frame.tuning()->choose(key(), {"bytecode", "native"}, [&](size_t index) { run(index == 1); }) == 1;
    }
    run(is_native);
    if (StepRecord* record = frame.record()) record->detail = is_native ? "native" : "bytecode";
  }

  LoopArguments bindings;
  CompiledLoop bytecode;
  NativeLoop native;
  std::shared_ptr<const std::shared_ptr<const void>> entries;
  Native use;
  bool can_repeat;
  std::string name;  // The same in every process.
};

std::string name_of_loop(const loops::BoundLoop& bound) {
  std::string text = to_text(bound.loop);
  for (const Expr& argument : bound.arguments) text += argument.is_constant() ? join_text(" ", argument) : " ?";
  return join_text("loop ", std::hex, std::hash<std::string>()(text));
}

}  // namespace

StepFunction lower_to_bytecode(StepBuilder& builder, const loops::Task& task) {
  loops::BoundLoop bound = task.loop.value();
  const PackedLoads packed(bound, static_cast<int>(task.inputs.size()));
  return [loop = CompiledLoop(bound.loop),
          bindings = LoopArguments(builder, task, bound.arguments, packed)](ExecutionFrame& frame) {
    const LoopArguments::Values values = bindings.in(frame);
    loop.run(values.numbers, values.inputs, values.output, workers_of(frame));
  };
}

StepFunction NativeLoops::lower(StepBuilder& builder, const loops::Task& task) {
  loops::BoundLoop bound = task.loop.value();
  const PackedLoads packed(bound, static_cast<int>(task.inputs.size()));
  const codegen::LoopNest nest(bound);
  const bool adds = bound.loop.scatter && bound.loop.scatter->accumulate;
  return TunedLoop{LoopArguments(builder, task, nest.arguments, packed),
                   CompiledLoop(bound.loop),
                   NativeLoop(nest, source_.add(nest)),
                   entries_,
                   use_,
                   !adds,
                   name_of_loop(bound)};
}

void NativeLoops::compile(const CppCompiler& compiler) {
  if (!source_.empty()) *entries_ = compiler(source_.text(), codegen::kEntriesSymbol);
}

}  // namespace boxwright::cpu
