#include "cpu/backend.h"

#include <algorithm>

#include "cpu/lowering/conv_steps.h"
#include "cpu/lowering/int8_steps.h"
#include "cpu/lowering/loop_steps.h"
#include "cpu/lowering/photo_steps.h"
#include "cpu/lowering/pitches.h"
#include "cpu/resource_pool.h"
#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/regions.h"
#include "lowering/region_steps.h"

namespace boxwright::cpu {
namespace {

StepFunction lower_kernel(std::span<StepBuilder> builders) {
  const Op op = builders[0].node.op;
  if (builders.size() > 1) return op == Op::int8_conv ? lower_int8_layers(builders) : lower_convolutions(builders);
#define BOXWRIGHT_LOWER(name)                                    \
  if constexpr (ops::Declaration<Op::name>::kTraits & kKernel) { \
    if (op == Op::name) return lower_##name(builders[0]);        \
  }
  BOXWRIGHT_FOR_EACH_OP(BOXWRIGHT_LOWER)
#undef BOXWRIGHT_LOWER
  fail(ErrorKind::internal, name_of(op), " is not computed by a kernel");
}

/// An empty tensor may have other axes of any length, which a kernel would count through.
StepFunction unless_nothing_results(StepFunction kernel, std::span<StepBuilder> builders) {
  std::vector<std::vector<Slot>> shapes;
  for (StepBuilder& builder : builders) {
    if (has_trait(builder.node.op, kEffect) || !builder.node.defined_symbols().empty()) return kernel;
    for (const Type& type : builder.node.types) {
      shapes.emplace_back();
      for (const Expr& size : type.shape) shapes.back().push_back(builder.slot(size));
    }
  }
  return [kernel = std::move(kernel), shapes](ExecutionFrame& frame) {
    const auto has_elements = [&](const std::vector<Slot>& shape) {
      return std::ranges::all_of(shape, [&](Slot size) { return frame.integer(size) != 0; });
    };
    if (std::ranges::any_of(shapes, has_elements)) kernel(frame);
  };
}

size_t tasks_in_step(std::span<const loops::Task> tasks) {
  if (tasks[0].loop) return 1;
  if (tasks[0].node->op == Op::int8_conv) return int8_layers_in_step(tasks);
  return ops::is_convolution(*tasks[0].node) ? convolutions_in_step(tasks) : 1;
}

void add_step(Lowering& lowering, std::span<const loops::Task> tasks, NativeLoops* native) {
  const loops::Task& first = tasks[0];
  // To a reader of a profile, the layout of a convolution's input is a detail.
  const Op op = first.node->op == Op::conv_planes ? Op::conv : first.node->op;
  Step step{.name = first.loop ? "loop" : std::string(name_of(op)), .origin = first.node->origin};
  if (!first.loop) step.defines = first.node->defined_symbols();
  std::vector<StepBuilder> builders;
  for (const loops::Task& task : tasks) builders.emplace_back(lowering, task, step);
  if (first.loop) {
    step.run = native ? native->lower(builders[0], first) : lower_to_bytecode(builders[0], first);
  } else {
    step.run = unless_nothing_results(lower_kernel(builders), builders);
  }
  lowering.program.steps.push_back(std::move(step));
}

class CpuTarget : public passes::Target {
 public:
  bool has_kernel(const Node& node) const override { return has_trait(node.op, kKernel) && node.op != Op::library; }
  bool can_fuse(passes::Fusion fusion, const Node& node) const override {
    if (fusion == passes::Fusion::planes) return reads_planes(node);
    return fusion != passes::Fusion::int8 || is_faster_in_int8(node);
  }
  bool multiplies_in_libraries() const override { return false; }
  bool waits_for_sizes() const override { return false; }
};

class CpuBackend : public Backend {
 public:
  CpuBackend(CppCompiler compiler, Native use) : compiler_(std::move(compiler)), use_(use) {}

  passes::Pipeline pipeline(passes::Purpose purpose) const override { return pipeline_for(target(), purpose); }

  Program lower(const Graph& graph, bool fold_constants, int64_t kept) const override {
    Lowering lowering(graph, fold_constants, kept, takes_pitch);
    lowering.program.device_resources = ResourcePool::shared();
    NativeLoops native(use_);
    // What folds constants runs once, and is not worth compiling.
    const bool is_native = compiler_ && fold_constants;
    for (std::span rest(lowering.schedule.tasks); !rest.empty();) {
      const size_t count = tasks_in_step(rest);
      if (!rest[0].loop && has_regions(*rest[0].node)) {
        lowering.program.steps.push_back(region_step(lowering, rest[0], *this));
      } else if (!lowering.absorb(*rest[0].node)) {
        add_step(lowering, rest.first(count), is_native ? &native : nullptr);
      }
      rest = rest.subspan(count);
    }
    native.compile(compiler_);
    return std::move(lowering).finish();
  }

 private:
  CppCompiler compiler_;
  Native use_;
};

}  // namespace

const passes::Target& target() {
  static const CpuTarget instance;
  return instance;
}

const SharedBackend& backend() {
  static const SharedBackend instance = native_backend(nullptr, Native::always);
  return instance;
}

SharedBackend native_backend(CppCompiler compiler, Native use) {
  return std::make_shared<CpuBackend>(std::move(compiler), use);
}

}  // namespace boxwright::cpu
