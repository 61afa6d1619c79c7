#include "cpu/dense/matmul.h"
#include "cpu/dense/strip_kernels.h"
#include "cpu/kernels/attention.h"
#include "cpu/lowering/layer.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

void record_product(ExecutionFrame& frame, const MatmulShape& shape, bool bfloat16 = false) {
  StepRecord* record = frame.record();
  if (!record) return;
  record->detail = join_text(bfloat16 ? "bfloat16 " : "", shape.batch * shape.m, "x", shape.k, "x", shape.n);
  record->flops = record->executed_flops =
      2 * static_cast<double>(shape.batch * shape.m * shape.n) * static_cast<double>(shape.k);
}

AttentionBias bias_of(const Operand& bias, ExecutionFrame& frame) {
  const auto stride = [&](int64_t axis) { return bias.size(frame, axis) == 1 ? 0 : bias.count(frame, axis + 1); };
  return {bias.data(frame), stride(0), stride(1), stride(2)};
}

}  // namespace

StepFunction lower_linear(StepBuilder& builder) {
  const bool bfloat16 = builder.node.as<ops::Precision>().bfloat16;
  const auto pack = [bfloat16](const Tensor& weight, Workers& workers, std::span<float> room) {
    const int64_t depth = weight.shape[1];
    return pack_matrix(static_cast<const float*>(weight.data), depth, weight.shape[0], 1, depth, workers, bfloat16,
                       room);
  };
  const std::string layout = join_text("matrix ", name_of(active_isa()), bfloat16 ? " bfloat16" : "");
  const Shape& shape = builder.node.operands[1].shape();
  const Expr floats = (shape[0] + strip_kernels().lanes) * shape[1];
  return [layer = Layer(builder), weight = builder.packed_input(1, pack, layout, floats)](ExecutionFrame& frame) {
    const auto packed = std::static_pointer_cast<const PackedMatrix>(weight(frame));
    matmul(layer.x.data(frame), *packed, layer.out.data(frame), layer.x.rows(frame), layer.epilogue(frame),
           workers_of(frame), layer.residual_data(frame));
    record_product(frame, {1, layer.x.rows(frame), layer.x.last_size(frame), layer.out.last_size(frame)},
                   multiplies_in_bfloat16(*packed));
  };
}

StepFunction lower_matmul(StepBuilder& builder) {
  return [a = builder.input(0), b = builder.input(1), out = builder.output()](ExecutionFrame& frame) {
    const MatmulShape shape{a.size(frame, 0), a.size(frame, 1), a.size(frame, 2), b.size(frame, 2)};
    batched_matmul(a.data(frame), b.data(frame), out.data(frame), shape, {}, workers_of(frame));
    record_product(frame, shape);
  };
}

StepFunction lower_library(StepBuilder&) { fail(ErrorKind::internal, "library: the CPU calls no library"); }

StepFunction lower_attention(StepBuilder& builder) {
  const auto& attributes = builder.node.as<ops::Attention>();
  return [query = builder.input(0), key = builder.input(1), value = builder.input(2), bias = builder.optional_input(3),
          out = builder.output(), scale = builder.slot(attributes.scale), causal = attributes.causal,
          blind_zeros = attributes.blind_zeros](ExecutionFrame& frame) {
    const Attention problem{.batch = query.size(frame, 0),
                            .heads = query.size(frame, 2),
                            .key_heads = key.size(frame, 2),
                            .queries = query.size(frame, 1),
                            .keys = key.size(frame, 1),
                            .depth = query.last_size(frame),
                            .value_depth = value.last_size(frame),
                            .query = query.data(frame),
                            .key = key.data(frame),
                            .value = value.data(frame),
                            .bias = bias ? bias_of(*bias, frame) : AttentionBias{},
                            .scale = static_cast<float>(frame.number(scale).f),
                            .causal = causal,
                            .blind_zeros = blind_zeros};
    attention(problem, out.data(frame), workers_of(frame));
    record_product(frame,
                   {problem.batch * problem.heads, problem.queries, problem.depth + problem.value_depth, problem.keys});
  };
}

}  // namespace boxwright::cpu
