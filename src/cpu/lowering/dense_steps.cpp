#include "cpu/dense/conv.h"
#include "cpu/dense/matmul.h"
#include "cpu/lowering/site.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

/// What convolutions and linear layers share.
struct Layer {
  explicit Layer(Site& site)
      : x(site.input(0)),
        bias(site.input(2)),
        residual(site.attributes.flag("sparse") ? std::nullopt : site.optional_input(3)),
        out(site.output()) {
    if (site.attributes.has("clamp")) {
      settings.low = static_cast<float>(site.attributes.reals("clamp")[0]);
      settings.high = static_cast<float>(site.attributes.reals("clamp")[1]);
    }
    if (site.attributes.has("activation")) {
      settings.activation = site.attributes.text("activation") == "silu" ? Activation::silu : Activation::hard_swish;
    }
  }

  Epilogue epilogue(Frame& frame) const {
    Epilogue result = settings;
    result.bias = bias.data(frame);
    return result;
  }

  const float* residual_data(Frame& frame) const { return residual ? residual->data(frame) : nullptr; }

  Operand x;
  Operand bias;
  std::optional<Operand> residual;
  Operand out;
  Epilogue settings;
};

ConvParams conv_params(const Node& node) {
  const Attributes& attributes = node.attributes;
  const auto constant = [](const Expr& size) {
    if (!size.is_constant()) unsupported("conv: the weight's shape must be constant");
    return size->number.i;
  };
  const bool transposed = node.op == Op::conv_transpose;
  const auto axis = [&](int i) {
    return ConvAxis{.kernel = constant(node.operands[1].shape()[2 + i]),
                    .stride = attributes.integers("stride")[i],
                    .padding = attributes.integers("padding")[i],
                    .dilation = attributes.integers("dilation")[i],
                    .output_padding = transposed ? attributes.integers("output_padding")[i] : 0};
  };
  return {.in_channels = constant(node.operands[0].shape()[3]),
          .out_channels = constant(node.types[0].shape[3]),
          .y = axis(0),
          .x = axis(1),
          .groups = attributes.integer("groups"),
          .transposed = transposed};
}

std::string layout_of(const ConvParams& params) {
  const auto axis = [](const ConvAxis& a) { return Ints{a.stride, a.padding, a.dilation, a.output_padding}; };
  return join_text(params.transposed ? "conv_transpose " : "conv ", params.groups, axis(params.y), axis(params.x),
                   name_of(active_isa()));
}

void record_product(Frame& frame, const MatmulShape& shape) {
  StepRecord* record = frame.record();
  if (!record) return;
  record->detail = join_text(shape.batch * shape.m, "x", shape.k, "x", shape.n);
  record->flops = record->executed_flops =
      2 * static_cast<double>(shape.batch * shape.m * shape.n) * static_cast<double>(shape.k);
}

}  // namespace

Run lower_convolutions(std::span<Site> sites) {
  const ConvParams params = conv_params(sites[0].node);
  const auto pack = [params](const Tensor& weight, Workers& workers) {
    return pack_conv(params, static_cast<const float*>(weight.data), workers);
  };
  std::vector<Layer> layers(sites.begin(), sites.end());
  return [layers, params, weight = sites[0].packed_input(1, pack, layout_of(params))](Frame& frame) {
    std::vector<ConvImage> images;
    for (const Layer& layer : layers) {
      images.push_back({.input = layer.x.data(frame),
                        .output = layer.out.data(frame),
                        .residual = layer.residual_data(frame),
                        .n = layer.x.size(frame, 0),
                        .h = layer.x.size(frame, 1),
                        .w = layer.x.size(frame, 2)});
    }
    const auto packed = std::static_pointer_cast<const PackedConv>(weight(frame));
    conv(*packed, images, layers[0].epilogue(frame), frame.workers());
    if (StepRecord* record = frame.record()) {
      record->detail =
          join_text(conv_algorithm(*packed, images), " ", params.in_channels, ">", params.out_channels, " k",
                    params.y.kernel, " s", params.y.stride, " ", images[0].n, "x", images[0].h, "x", images[0].w);
      for (const Layer& layer : layers)
        record->flops +=
            2.0 * layer.out.count(frame) * params.in_channels / params.groups * params.y.kernel * params.x.kernel;
      record->executed_flops = record->flops;
    }
  };
}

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
