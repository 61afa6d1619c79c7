#include "cpu/lowering/conv_steps.h"

#include <algorithm>
#include <cmath>

#include "cpu/dense/conv.h"
#include "cpu/dense/nonzero_pixels.h"
#include "cpu/lowering/layer.h"
#include "cpu/simd/isa.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cpu {
namespace {

using Tasks = std::span<const loops::Task>;

/// Every block streams a chain's weights, so they must stay in the L2 cache beside it.
constexpr int64_t kMostChainWeights = int64_t{48} << 10;

/// On maps up to this size, how the tiles happen to fit decides which algorithm is fastest.
constexpr int64_t kLargestExactSide = 32;

std::string layout_of(const ConvParams& params) {
  const auto axis = [](const ConvAxis& a) { return Ints{a.stride, a.padding, a.dilation, a.output_padding}; };
  return join_text(params.transposed ? "conv_transpose " : "conv ", params.groups, axis(params.y), axis(params.x),
                   name_of(active_isa()), params.bfloat16 ? " bfloat16" : "",
                   std::isfinite(params.most_rounding) ? join_text(" within ", params.most_rounding) : "");
}

bool is_same_layer(const Node& a, const Node& b) {
  return a.op == b.op && ops::at_any_size(a) == ops::at_any_size(b) && part(a.operands, 1, 3) == part(b.operands, 1, 3);
}

bool writes(Tasks tasks, const loops::Location& location) {
  return std::ranges::any_of(tasks, [&](const loops::Task& task) { return task.outputs[0] == location.storage; });
}

bool can_pool(Tasks pool, const loops::Task& next) {
  return is_same_layer(*pool[0].node, *next.node) &&
         std::ranges::none_of(next.inputs, [&](const loops::Location& input) { return writes(pool, input); });
}

bool can_chain(Tasks chain, const loops::Task& next) {
  const Node& first = *chain[0].node;
  const Node& node = *next.node;
  // Neither has an algorithm but the direct one.
  const bool is_depthwise = first.op == Op::conv && first.operands[1].shape()[1] == 1 && !ops::is_sparse(first);
  if ((!is_depthwise && !ops::is_pointwise_conv(first)) || !ops::is_pointwise_conv(node) ||
      is_same_layer(first, node) || node.operands[0] != chain.back().node->result()) {
    return false;
  }
  Expr weights = element_count(node.operands[1].shape());
  for (const loops::Task& link : chain) weights = weights + element_count(link.node->operands[1].shape());
  for (size_t i = 1; i < node.operands.size(); ++i) {
    const bool at_same_pixel = i == 3 && node.operands[i].is(Op::conv);
    if (writes(chain, next.inputs[i]) && !at_same_pixel) return false;
  }
  return less_equal(weights, kMostChainWeights).is_true();
}

/// One convolution node.
struct Convolution : Layer {
  /// Of the layers that share a weight, only one `packs` it.
  Convolution(StepBuilder& builder, bool packs)
      : Layer(builder),
        params(conv_params(builder.node)),
        wanted(ops::is_sparse(builder.node) ? builder.optional_input(3) : std::nullopt),
        gate(builder.node.as<ops::Epilogue>().gated ? builder.optional_input(builder.node.operands.size() - 1)
                                                    : std::nullopt),
        skips_zeros(params.transposed && builder.node.as<ops::ConvTranspose>().skips_zeros),
        weight(packs ? packed_weight(builder, params) : nullptr) {}

  std::shared_ptr<const PackedConv> packed(ExecutionFrame& frame) const {
    return std::static_pointer_cast<const PackedConv>(weight(frame));
  }

  ConvImage image(ExecutionFrame& frame) const {
    return {x.data(frame),
            out.data(frame),
            residual_data(frame),
            x.size(frame, 0),
            x.size(frame, 1),
            x.size(frame, 2),
            wanted ? wanted->data<uint8_t>(frame) : nullptr,
            out.plane(frame),
            gate ? gate->data(frame) : nullptr,
            {x.pitch, out.pitch, residual ? residual->pitch : 0}};
  }

  ConvParams params;
  std::optional<Operand> wanted;
  std::optional<Operand> gate;
  bool skips_zeros;
  StepBuilder::Packed weight;
  bool is_transient = false;  // As a link of a chain.
};

/// Sizes within a factor of about 1.4 share a choice.
std::string tuning_key(const Convolution& layer, std::span<const ConvImage> images, int threads) {
  int64_t pixels = 0;
  for (const ConvImage& image : images) pixels += image.n * image.h * image.w;
  const auto side = [](int64_t size) { return size <= kLargestExactSide ? std::to_string(size) : "*"; };
  return join_text(geometry_of(layer.params), " ", side(images[0].h), "x", side(images[0].w), " bucket ",
                   std::lround(2 * std::log2(pixels + 1)), " of ", images.size(), " ", layout_of(layer.params), " on ",
                   threads);
}

bool is_sparse(std::span<const ConvImage> images) {
  return std::ranges::any_of(images, [](const ConvImage& image) { return image.wanted != nullptr; });
}

ConvAlgorithm choose(ExecutionFrame& frame, const Convolution& layer, const PackedConv& packed,
                     std::span<const ConvImage> images) {
  const ConvAlgorithm cheapest = cheapest_algorithm(packed, images);
  // A sparse layer's work changes from call to call, and only the cost model can follow that.
  if (!frame.tuning() || is_sparse(images) || multiply_adds(packed, cheapest, images) == 0) return cheapest;

  std::vector<ConvAlgorithm> candidates = all_algorithms(packed);
  std::iter_swap(candidates.begin(), std::ranges::find(candidates, cheapest.name, &ConvAlgorithm::name));
  std::vector<std::string_view> names(candidates.size());
  std::ranges::transform(candidates, names.begin(), &ConvAlgorithm::name);
  const auto run = [&](size_t index) {
    conv(packed, candidates[index], images, layer.epilogue(frame), workers_of(frame));
  };
  return candidates[frame.tuning()->choose(tuning_key(layer, images, workers_of(frame).size()), names, run)];
}

void record(ExecutionFrame& frame, const Convolution& layer, const PackedConv& packed, ConvAlgorithm algorithm,
            std::span<const ConvImage> images) {
  StepRecord* record = frame.record();
  if (!record) return;
  std::vector<ConvImage> dense(images.begin(), images.end());
  for (ConvImage& image : dense) image.wanted = nullptr;
  record->flops += 2 * multiply_adds(packed, {}, dense);
  record->executed_flops += 2 * multiply_adds(packed, algorithm, images);
  record->detail += join_text(record->detail.empty() ? "" : ", ", algorithm.name, algorithm.bfloat16 ? " bfloat16" : "",
                              layer.wanted || is_sparse(images) ? " sparse " : " ", geometry_of(layer.params), " on ",
                              images[0].n, "x", images[0].h, "x", images[0].w,
                              images.size() > 1 ? join_text(" and ", images.size() - 1, " more") : "");
}

void run_pool(ExecutionFrame& frame, const std::vector<Convolution>& layers) {
  std::vector<ConvImage> images(layers.size());
  std::ranges::transform(layers, images.begin(), [&](const Convolution& layer) { return layer.image(frame); });
  const auto packed = layers[0].packed(frame);
  const PixelMasks reached =
      layers[0].skips_zeros ? find_reached_outputs(layers[0].params, images, workers_of(frame)) : PixelMasks();
  for (size_t i = 0; i < reached.size(); ++i) images[i].wanted = reached[i].data();
  const ConvAlgorithm algorithm = choose(frame, layers[0], *packed, images);
  conv(*packed, algorithm, images, layers[0].epilogue(frame), workers_of(frame));
  if (!reached.empty()) finish_unwanted(*packed, images, layers[0].epilogue(frame), workers_of(frame));
  record(frame, layers[0], *packed, algorithm, images);
}

void run_chain(ExecutionFrame& frame, const std::vector<Convolution>& layers) {
  std::vector<std::shared_ptr<const PackedConv>> weights;
  std::vector<ChainLink> links;
  for (const Convolution& layer : layers) {
    const PackedConv& packed = *weights.emplace_back(layer.packed(frame));
    links.push_back({&packed, layer.image(frame), layer.epilogue(frame), layer.is_transient});
    if (frame.record()) record(frame, layer, packed, all_algorithms(packed)[0], {&links.back().image, 1});
  }
  conv_chain(links, workers_of(frame));
}

}  // namespace

ConvParams conv_params(const Node& node) {
  const auto& geometry = node.as<ops::ConvGeometry>();
  const auto& precision = node.as<ops::Precision>();
  const auto constant = [](const Expr& size) {
    if (!size.is_constant()) unsupported("conv: the weight's shape must be constant");
    return size->number.i;
  };
  const Shape& weight = node.operands[1].shape();
  ConvParams params{.in_channels = constant(node.operands[0].shape()[node.op == Op::conv_planes ? 1 : 3]),
                    .out_channels = constant(node.types[0].shape[3]),
                    .y = conv_axis(geometry, 0, constant(weight[2])),
                    .x = conv_axis(geometry, 1, constant(weight[3])),
                    .groups = geometry.groups,
                    .transposed = node.op == Op::conv_transpose,
                    .bfloat16 = precision.bfloat16,
                    .most_rounding = precision.most_rounding.value_or(HUGE_VAL)};
  if (params.transposed) {
    params.y.output_padding = node.as<ops::ConvTranspose>().output_padding[0];
    params.x.output_padding = node.as<ops::ConvTranspose>().output_padding[1];
  }
  return params;
}

StepBuilder::Packed packed_weight(StepBuilder& builder, const ConvParams& params) {
  const auto pack = [params](const Tensor& weight, Workers& workers, std::span<float> room) {
    return pack_conv(params, static_cast<const float*>(weight.data), workers, room);
  };
  return builder.packed_input(1, pack, layout_of(params), packed_floats(params));
}

ConvAxis conv_axis(const ops::ConvGeometry& geometry, int axis, int64_t kernel) {
  return {.kernel = kernel,
          .stride = geometry.stride[axis],
          .padding = geometry.padding[axis],
          .dilation = geometry.dilation[axis]};
}

std::string geometry_of(const ConvParams& params) {
  return join_text(params.in_channels, ">", params.out_channels, " ", params.y.kernel, "x", params.x.kernel, "/",
                   params.y.stride);
}

size_t convolutions_in_step(Tasks tasks) {
  const auto longest = [&](bool (*can_join)(Tasks, const loops::Task&)) {
    size_t count = 1;
    while (count < tasks.size() && !tasks[count].loop && can_join(tasks.first(count), tasks[count])) ++count;
    return count;
  };
  return std::max(longest(can_pool), longest(can_chain));
}

StepFunction lower_convolutions(std::span<StepBuilder> builders) {
  const bool is_pool = is_same_layer(builders.front().node, builders.back().node);
  std::vector<Convolution> layers;
  for (StepBuilder& builder : builders) {
    layers.emplace_back(builder, !is_pool || layers.empty()).is_transient =
        !is_pool && builder.is_read_only_by(builders);
  }
  return
      [layers = std::move(layers), run = is_pool ? run_pool : run_chain](ExecutionFrame& frame) { run(frame, layers); };
}

StepFunction lower_conv(StepBuilder& builder) { return lower_convolutions({&builder, 1}); }
StepFunction lower_conv_transpose(StepBuilder& builder) { return lower_convolutions({&builder, 1}); }

}  // namespace boxwright::cpu
