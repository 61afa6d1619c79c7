#include "cpu/dense/matmul.h"
#include "cpu/lowering/layer.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

void record_product(Frame& frame, const MatmulShape& shape) {
  StepRecord* record = frame.record();
  if (!record) return;
  record->detail = join_text(shape.batch * shape.m, "x", shape.k, "x", shape.n);
  record->flops = record->executed_flops =
      2 * static_cast<double>(shape.batch * shape.m * shape.n) * static_cast<double>(shape.k);
}

}  // namespace

Run lower_linear(Site& site) {
  const auto pack = [](const Tensor& weight, Workers& workers) {
    const int64_t depth = weight.shape[1];
    return pack_matrix(static_cast<const float*>(weight.data), depth, weight.shape[0], 1, depth, workers);
  };
  const std::string layout = join_text("matrix ", name_of(active_isa()));
  return [layer = Layer(site), weight = site.packed_input(1, pack, layout)](Frame& frame) {
    matmul(layer.x.data(frame), *static_cast<const PackedMatrix*>(weight(frame).get()), layer.out.data(frame),
           layer.x.rows(frame), layer.epilogue(frame), frame.workers(), layer.residual_data(frame));
    record_product(frame, {1, layer.x.rows(frame), layer.x.last_size(frame), layer.out.last_size(frame)});
  };
}

Run lower_matmul(Site& site) {
  return [a = site.input(0), b = site.input(1), out = site.output()](Frame& frame) {
    const MatmulShape shape{a.size(frame, 0), a.size(frame, 1), a.size(frame, 2), b.size(frame, 2)};
    batched_matmul(a.data(frame), b.data(frame), out.data(frame), shape, {}, frame.workers());
    record_product(frame, shape);
  };
}

}  // namespace boxwright::cpu
