#include "cpu/backend.h"

#include "cpu/fault_hook.h"
#include "cpu/loop_vm/compiled_loop.h"
#include "cpu/lowering/conv_steps.h"
#include "cpu/simd/fma_peak.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cpu {
namespace {

Run lower_kernel(std::span<Site> sites) {
  Site& site = sites[0];
  static const std::map<Op, Run (*)(Site&)> kKernels{
      {Op::linear, lower_linear},
      {Op::matmul, lower_matmul},
      {Op::conv_weight_gradient, lower_weight_gradient},
      {Op::attention, lower_attention},
      {Op::max_pool, lower_pool},
      {Op::max_pool_gradient, lower_pool},
      {Op::avg_pool, lower_pool},
      {Op::adaptive_avg_pool, lower_pool},
      {Op::resize_nearest, lower_resize},
      {Op::resize_bilinear, lower_resize},
      {Op::sample_points, lower_sample_points},
      {Op::group_norm, lower_group_norm},
      {Op::layer_norm, lower_layer_norm},
      {Op::softmax, lower_softmax},
      {Op::cumsum, lower_cumsum},
      {Op::top_k, lower_top_k},
      {Op::nonzero, lower_nonzero},
      {Op::item, lower_item},
      {Op::draw, lower_draw},
      {Op::nms, lower_nms},
      {Op::roi_align, lower_roi_align},
      {Op::roi_align_gradient, lower_roi_align_gradient},
      {Op::roi_pool, lower_roi_pool},
      {Op::paste_masks, lower_paste_masks},
      {Op::paste_sampled, lower_paste_sampled},
      {Op::resized_peaks, lower_resized_peaks},
  };
  const Op op = site.node.op;
  const bool generic = op == Op::cumsum || op == Op::top_k || op == Op::nonzero || op == Op::item;
  for (size_t i = 0; i < site.node.operands.size() && !generic; ++i) {
    const DType dtype = site.node.operands[i].dtype();
    if (dtype != DType::f32 && (i == 0 || is_float(dtype)))
      unsupported(name_of(op), ": the CPU has no kernel for ", dtype);
  }
  return is_convolution(site.node) ? lower_convolutions(sites) : kKernels.at(op)(site);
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

Run with_fault_hook(Run kernel, Site& site) {
  std::vector<Type> operands;
  for (const Value operand : site.node.operands) operands.push_back(operand.type());
  const std::string signature =
      join_text(name_of(site.node.op), " ", operands, " -> ", site.node.types, " @ ", site.node.origin);
  return [kernel = std::move(kernel), signature, out = site.output(), dtype = site.node.types[0].dtype](Frame& frame) {
    kernel(frame);
    Tensor result{.data = out.data(frame), .dtype = dtype};
    for (const Slot size : out.shape) result.shape.push_back(frame.integer(size));
    result.strides = dense_strides(result.shape);
    if (const auto hook = fault_hook.load()) hook(signature, result);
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

void add_step(Lowering& lowering, std::span<const loops::Task> tasks) {
  const loops::Task& first = tasks[0];
  Step step{.name = first.loop ? "loop" : std::string(name_of(first.node->op)), .origin = first.node->origin};
  if (!first.loop) step.defines = first.node->defined_symbols();
  std::vector<Site> sites;
  for (const loops::Task& task : tasks) sites.emplace_back(lowering, task, step);
  step.run = first.loop ? lower_loop(sites[0], first) : lower_kernel(sites);
  if (fault_hook && !first.loop && !first.outputs.empty()) step.run = with_fault_hook(std::move(step.run), sites[0]);
  lowering.program.steps.push_back(std::move(step));
}

void add_kept(Lowering& lowering) {
  const loops::Schedule& schedule = lowering.schedule;
  ExprTable& exprs = lowering.program.exprs;
  for (size_t i = 0; i < schedule.kept.size(); ++i) {
    const Value value = lowering.graph.outputs[schedule.outputs.size() + i];
    lowering.program.kept.push_back({lowering.buffer_of(schedule.kept[i].storage),
                                     exprs.add(schedule.kept[i].offset * byte_size(value.dtype())), value.dtype(),
                                     exprs.add_all(value.shape())});
  }
}

class CpuBackend : public Backend {
 public:
  Program lower(const Graph& graph, bool fold_constants, int64_t kept) const override {
    for (const auto& node : graph.nodes()) {
      for (const Type& type : node->types) {
        if (type.device != Device::cpu) unsupported("the CPU back end cannot hold a ", type, " tensor");
      }
    }
    const auto schedule =
        loops::schedule(graph, fold_constants ? loops::Constants::fold : loops::Constants::compute, kept);
    Lowering lowering{graph, schedule};
    // An input that no step reads still gives its sizes.
    for (int storage = 0; storage < std::ssize(schedule.storages); ++storage) {
      if (schedule.storages[storage].kind == loops::Storage::Kind::input) lowering.buffer_of(storage);
    }

    for (std::span rest(schedule.tasks); !rest.empty();) {
      // The hook must see each result before the next layer does.
      const size_t count =
          !fault_hook && !rest[0].loop && is_convolution(*rest[0].node) ? convolutions_in_step(rest) : 1;
      const Node& node = *rest[0].node;
      if (node.op == Op::guard || node.op == Op::require) {
        add_check(lowering.program, node);
      } else if (node.op == Op::given) {
        lowering.program.given.push_back(lowering.program.exprs.add(node.attributes.expr("defines")));
      } else {
        add_step(lowering, rest.first(count));
      }
      rest = rest.subspan(count);
    }
    add_kept(lowering);
    return std::move(lowering.program);
  }

  std::string description() const override { return join_text("cpu ", name_of(active_isa())); }

  double measure_peak_flops(Workers& workers) const override { return measure_fma_peak(workers); }
};

}  // namespace

const Backend& backend() {
  static const CpuBackend instance;
  return instance;
}

}  // namespace boxwright::cpu
