#include "cpu/dense/weight_gradient.h"
#include "cpu/lowering/conv_steps.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

void record_gradient(StepRecord& record, const WeightGradient& problem, ConvAlgorithm algorithm,
                     std::span<const GradientPair> pairs) {
  const ConvParams& params = problem.params();
  const int64_t weights = params.in_channels / params.groups * params.out_channels * problem.taps();
  int64_t pixels = 0;
  for (const GradientPair& pair : pairs) pixels += pair.n * pair.out.h * pair.out.w;
  record.flops = 2 * static_cast<double>(pixels) * static_cast<double>(weights);
  record.executed_flops = 2 * problem.multiply_adds(algorithm);
  record.detail = join_text(algorithm.name, problem.is_sparse() ? " sparse " : " ", geometry_of(params), " on ",
                            pairs[0].n, "x", pairs[0].in.h, "x", pairs[0].in.w,
                            pairs.size() > 1 ? join_text(" and ", pairs.size() - 1, " more") : "");
}

}  // namespace

StepFunction lower_conv_weight_gradient(StepBuilder& builder) {
  const auto& layer = builder.node.as<ops::ConvWeightGradient>();
  const ConvParams geometry{.y = conv_axis(layer.geometry, 0, layer.kernel[0]),
                            .x = conv_axis(layer.geometry, 1, layer.kernel[1]),
                            .groups = layer.geometry.groups};
  std::vector<Operand> operands;
  for (size_t i = 0; i < builder.node.operands.size(); ++i) operands.push_back(builder.input(i));

  return [geometry, operands, out = builder.output()](ExecutionFrame& frame) {
    ConvParams params = geometry;
    params.in_channels = operands[0].last_size(frame);
    params.out_channels = operands[1].last_size(frame);
    std::vector<GradientPair> pairs;
    for (size_t i = 0; i < operands.size(); i += 2) {
      const Operand& x = operands[i];
      const Operand& gradient = operands[i + 1];
      pairs.push_back({x.data(frame), gradient.data(frame), x.size(frame, 0), x.plane(frame), gradient.plane(frame)});
    }
    const WeightGradient problem(params, pairs, workers_of(frame));
    const ConvAlgorithm algorithm = problem.cheapest_algorithm();
    problem.compute(algorithm, out.data(frame), workers_of(frame));
    if (frame.record()) record_gradient(*frame.record(), problem, algorithm, pairs);
  };
}

}  // namespace boxwright::cpu
