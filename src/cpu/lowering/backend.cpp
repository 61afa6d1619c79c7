#include "cpu/backend.h"

#include "cpu/loop_vm/compiled_loop.h"
#include "cpu/lowering/site.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cpu {
namespace {

Run lower_kernel(Site& site) {
  static const std::map<Op, Run (*)(Site&)> kKernels{
      {Op::conv, lower_conv},
      {Op::conv_transpose, lower_conv},
      {Op::linear, lower_linear},
      {Op::matmul, lower_matmul},
      {Op::max_pool, lower_pool},
      {Op::avg_pool, lower_pool},
      {Op::adaptive_avg_pool, lower_pool},
      {Op::resize_nearest, lower_resize},
      {Op::resize_bilinear, lower_resize},
      {Op::group_norm, lower_group_norm},
      {Op::layer_norm, lower_layer_norm},
      {Op::softmax, lower_softmax},
      {Op::cumsum, lower_cumsum},
      {Op::top_k, lower_top_k},
      {Op::nonzero, lower_nonzero},
      {Op::item, lower_item},
      {Op::nms, lower_nms},
      {Op::roi_align, lower_roi_align},
      {Op::paste_masks, lower_paste_masks},
  };
  const Op op = site.node.op;
  const DType dtype = site.node.operands[0].dtype();
  const bool generic = op == Op::cumsum || op == Op::top_k || op == Op::nonzero || op == Op::item;
  if (!generic && dtype != DType::f32) unsupported(name_of(op), ": the CPU has no kernel for ", dtype);
  return kKernels.at(op)(site);
}

Run lower_loop(Site& site, const loops::Task& task) {
  std::vector<Slot> arguments;
  for (const Expr& argument : task.loop->arguments) arguments.push_back(site.slot(argument));
  std::vector<int> inputs;
  for (const loops::Location& input : task.inputs) inputs.push_back(site.use(input.storage));
  const int output = site.use(task.outputs[0]);

  return [loop = CompiledLoop(task.loop->loop), arguments, inputs, output](Frame& frame) {
    std::vector<Number> numbers(arguments.size());
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = frame.number(arguments[i]);
    std::vector<const void*> addresses(inputs.size());
    for (size_t i = 0; i < addresses.size(); ++i) addresses[i] = frame.data(inputs[i]);
    loop.run(numbers, addresses, frame.data(output), frame.workers());
  };
}

void add_check(Program& program, const Node& node) {
  Check check{.condition = program.exprs.add(node.attributes.expr("condition")), .origin = node.origin};
  if (node.op == Op::require) {
    check.is_guard = false;
    check.message = node.attributes.text("message");
    check.values = program.exprs.add_all(node.attributes.exprs("values"));
  }
  program.checks.push_back(std::move(check));
}

class CpuBackend : public Backend {
 public:
  Program lower(const Graph& graph, bool fold_constants) const override {
    for (const auto& node : graph.nodes()) {
      for (const Type& type : node->types) {
        if (type.device != Device::cpu) unsupported("the CPU back end cannot hold a ", type, " tensor");
      }
    }
    const auto schedule = loops::schedule(graph, fold_constants ? loops::Constants::fold : loops::Constants::compute);
    Lowering lowering{graph, schedule};
    // An input that no step reads still gives its sizes.
    for (int storage = 0; storage < std::ssize(schedule.storages); ++storage) {
      if (schedule.storages[storage].kind == loops::Storage::Kind::input) lowering.buffer_of(storage);
    }

    for (const loops::Task& task : schedule.tasks) {
      const Node& node = *task.node;
      if (node.op == Op::guard || node.op == Op::require) {
        add_check(lowering.program, node);
        continue;
      }
      Step step{.name = task.loop ? "loop" : std::string(name_of(node.op)), .origin = node.origin};
      if (!task.loop) step.defines = node.defined_symbols();
      Site site(lowering, task, step);
      step.run = task.loop ? lower_loop(site, task) : lower_kernel(site);
      lowering.program.steps.push_back(std::move(step));
    }
    return std::move(lowering.program);
  }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace boxwright::cpu
