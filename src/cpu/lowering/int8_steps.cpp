#include "cpu/lowering/int8_steps.h"

#include <algorithm>

#include "cpu/int8/conv.h"
#include "cpu/lowering/conv_steps.h"
#include "cpu/lowering/layer.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

/// A group with fewer inputs spends longer on copying its windows than on multiplying them.
constexpr int64_t kFewestInt8GroupInputs = 16;

/// A linear layer is a 1x1 convolution. There are none unless the weight's shape is constant.
std::optional<ConvParams> int8_params(const Node& node) {
  const Shape& weight = node.operands[1].shape();
  if (!std::ranges::all_of(weight, &Expr::is_constant)) return std::nullopt;
  const auto size = [&](int axis) { return weight[axis]->number.i; };
  const auto* geometry = node.attributes.find<ops::ConvGeometry>();
  if (!geometry) return ConvParams{size(1), size(0)};
  return ConvParams{size(1) * geometry->groups, size(0), conv_axis(*geometry, 0, size(2)),
                    conv_axis(*geometry, 1, size(3)), geometry->groups};
}

std::optional<int8::Grid> kernel_grid(const std::optional<ops::ByteGrid>& grid) {
  return grid ? std::optional(int8::Grid{grid->scale(), grid->zero_point()}) : std::nullopt;
}

/// One `int8_conv` or `int8_linear` node.
struct Int8Layer : Layer {
  explicit Int8Layer(StepBuilder& builder)
      : Layer(builder, builder.input_of_any_dtype(0)),
        is_linear(builder.node.op == Op::int8_linear),
        wanted(ops::is_sparse(builder.node) ? builder.optional_input(3) : std::nullopt),
        grids{kernel_grid(builder.node.as<ops::Int8Input>().x_grid).value(),
              kernel_grid(builder.node.as<ops::Int8Results>().residual_grid),
              kernel_grid(builder.node.as<ops::Int8Results>().result_grid)} {}

  int8::Conversion conversion(ExecutionFrame& frame) const {
    return {grids.input, grids.residual, grids.output, epilogue(frame)};
  }

  int8::Image image(ExecutionFrame& frame) const {
    const auto pitch = [&](const Operand& operand) {
      return operand.pitch != 0 ? operand.pitch : operand.last_size(frame);
    };
    return {.input = x.data<uint8_t>(frame),
            .output = out.data<std::byte>(frame),
            .residual = residual ? residual->data<std::byte>(frame) : nullptr,
            .n = is_linear ? 1 : x.size(frame, 0),
            .h = is_linear ? 1 : x.size(frame, 1),
            .w = is_linear ? x.rows(frame) : x.size(frame, 2),
            .wanted = wanted ? wanted->data<uint8_t>(frame) : nullptr,
            .input_pitch = pitch(x),
            .output_pitch = pitch(out),
            .residual_pitch = residual ? pitch(*residual) : 0};
  }

  bool is_linear;
  std::optional<Operand> wanted;
  int8::Conversion grids;
};

void record_int8(StepRecord& record, const ConvParams& params, const int8::Weights& weights, int8::Algorithm algorithm,
                 std::vector<int8::Image> images) {
  const int8::Image& first = images[0];
  const std::string_view name = algorithm == int8::Algorithm::winograd ? "winograd"
                                : int8::runs_depthwise(params)         ? "depthwise"
                                                                       : "direct";
  record.detail =
      join_text("int8 ", name, first.wanted ? " sparse " : " ", geometry_of(params), " on ", first.n, "x", first.h, "x",
                first.w, images.size() > 1 ? join_text(" and ", images.size() - 1, " more") : "");
  record.executed_flops = 2 * int8::multiply_adds(weights, algorithm, images);
  for (int8::Image& image : images) image.wanted = nullptr;
  record.flops = 2 * int8::multiply_adds(weights, int8::Algorithm::direct, images);
}

}  // namespace

bool is_faster_in_int8(const Node& layer) {
  const std::optional<ConvParams> params = int8_params(layer);
  if (!params) return false;
  const int64_t inputs = params->in_channels / params->groups;
  const double depth = static_cast<double>(inputs) * static_cast<double>(params->y.kernel * params->x.kernel);
  if (depth < 1 || depth > int8::kMaxDepth) return false;
  return params->groups == 1 || inputs >= kFewestInt8GroupInputs || int8::runs_depthwise(*params);
}

size_t int8_layers_in_step(std::span<const loops::Task> tasks) {
  const Node& first = *tasks[0].node;
  const auto can_join = [&](size_t index) {
    const loops::Task& next = tasks[index];
    const auto is_written = [&](const loops::Location& input) {
      return std::ranges::any_of(tasks.first(index),
                                 [&](const auto& task) { return task.outputs[0] == input.storage; });
    };
    return !next.loop && next.node->op == first.op && next.node->attributes == first.attributes &&
           next.node->operands.size() == first.operands.size() &&
           part(next.node->operands, 1, 3) == part(first.operands, 1, 3) &&
           std::ranges::none_of(next.inputs, is_written);
  };
  size_t count = 1;
  while (count < tasks.size() && can_join(count)) ++count;
  return count;
}

StepFunction lower_int8_layers(std::span<StepBuilder> builders) {
  const std::optional<ConvParams> known = int8_params(builders[0].node);
  if (!known) unsupported(name_of(builders[0].node.op), ": the weight's shape must be constant");
  const ConvParams params = *known;
  const auto pack = [params](const Tensor& weight, Workers& workers, std::span<float> /*room*/) {
    return int8::pack_weights(params, static_cast<const float*>(weight.data), workers);
  };
  const auto axis = [](const ConvAxis& a) { return Ints{a.stride, a.padding, a.dilation}; };
  const std::string layout =
      join_text("int8 ", params.groups, axis(params.y), axis(params.x), name_of(active_isa(), uses_dot_products()));
  return [params, packed = builders[0].packed_input(1, pack, layout, 0),
          layers = std::vector<Int8Layer>(builders.begin(), builders.end())](ExecutionFrame& frame) {
    const auto weights = std::static_pointer_cast<const int8::Weights>(packed(frame));
    std::vector<int8::Image> images(layers.size());
    std::ranges::transform(layers, images.begin(), [&](const Int8Layer& layer) { return layer.image(frame); });
    const int8::Algorithm algorithm = int8::cheapest_algorithm(*weights, images);
    int8::conv(*weights, algorithm, images, layers[0].conversion(frame), workers_of(frame));
    if (frame.record()) record_int8(*frame.record(), params, *weights, algorithm, images);
  };
}

StepFunction lower_int8_conv(StepBuilder& builder) { return lower_int8_layers({&builder, 1}); }
StepFunction lower_int8_linear(StepBuilder& builder) { return lower_int8_layers({&builder, 1}); }

}  // namespace boxwright::cpu
