#include "cpu/lowering/photo_steps.h"

#include <algorithm>

#include "cpu/dense/planar_conv.h"
#include "cpu/kernels/blend_bytes.h"
#include "cpu/lowering/conv_steps.h"
#include "cpu/lowering/layer.h"

namespace boxwright::cpu {

bool reads_planes(const Node& conv) {
  const Shape& weight = conv.operands[1].shape();
  if (!std::ranges::all_of(weight, &Expr::is_constant)) return false;
  const ConvParams params = conv_params(conv);
  // The 7x7 stem has a Winograd form, which needs the whole image.
  const auto fits = [](const ConvAxis& axis) {
    return axis.kernel != 7 && axis.dilation == 1 && axis.padding < axis.kernel;
  };
  return params.in_channels >= 1 && params.in_channels <= kMostPlanes && fits(params.y) && fits(params.x);
}

StepFunction lower_conv_planes(StepBuilder& builder) {
  ConvParams params = conv_params(builder.node);
  const Plane padding{std::exchange(params.y.padding, 0), std::exchange(params.x.padding, 0)};
  return [x = builder.input_of_any_dtype(0), bias = builder.input(2), levels = builder.optional_input(3),
          out = builder.output(), weight = packed_weight(builder, params), settings = settings_of(builder.node), params,
          padding](ExecutionFrame& frame) {
    Epilogue epilogue = settings;
    epilogue.bias = bias.data(frame);
    const PlanarImage image{x.data<std::byte>(frame),
                            levels ? levels->data(frame) : nullptr,
                            x.size(frame, 0),
                            {x.size(frame, 2), x.size(frame, 3)},
                            padding,
                            out.data(frame)};
    planar_conv(*std::static_pointer_cast<const PackedConv>(weight(frame)), image, epilogue, workers_of(frame));
    if (StepRecord* record = frame.record()) {
      const int64_t window = params.in_channels * params.y.kernel * params.x.kernel;
      record->flops = record->executed_flops = 2 * static_cast<double>(out.count(frame) * window);
      record->detail = join_text(levels ? "bytes " : "planes ", geometry_of(params), " on ", image.n, "x", image.size.h,
                                 "x", image.size.w);
    }
  };
}

StepFunction lower_blend_bytes(StepBuilder& builder) {
  std::vector<Operand> operands;
  for (size_t i = 0; i < builder.node.operands.size(); ++i) operands.push_back(builder.input_of_any_dtype(i));
  return [operands, out = builder.output()](ExecutionFrame& frame) {
    const auto taps = [&](size_t first) {
      const Operand& places = operands[first];
      return BlendTaps{std::span(places.data<int32_t>(frame), places.count(frame)),
                       operands[first + 1].data<int32_t>(frame)};
    };
    const Operand& x = operands[0];
    blend_bytes(x.data<uint8_t>(frame), x.size(frame, 0), x.plane(frame), taps(1), taps(3), out.data<uint8_t>(frame),
                workers_of(frame));
  };
}

}  // namespace boxwright::cpu
