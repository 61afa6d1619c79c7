#include "quantization/half_weights.h"

#include <algorithm>
#include <cmath>

#include "ir/half_bits.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "quantization/editing.h"

namespace boxwright::quantization {
namespace {

/// A smaller matrix saves nothing, and may well be geometry, such as one that turns corners into centres.
constexpr int64_t kFewestElements = 256;

/// The axis along which layers read a tensor's output channels, if it is only ever their weight and they agree.
using OutputAxis = std::optional<int64_t>;

template <class Key>
void note_reader(std::map<Key, OutputAxis>& axes, const Key& key, OutputAxis axis) {
  OutputAxis& common = axes.try_emplace(key, axis).first->second;
  if (common != axis) common.reset();
}

/// Of the operand of a view or a cast, whose result has `axis`.
OutputAxis axis_beneath(const Node& node, int64_t axis) {
  if (node.op == Op::permute) return node.as<ops::Permute>().order[axis];
  if (node.op != Op::reshape) return axis;
  const Value x = node.operands[0];
  const bool keeps_it = axis < x.rank() && part(x.shape(), 0, axis + 1) == part(node.types[0].shape, 0, axis + 1);
  return keeps_it ? OutputAxis(axis) : std::nullopt;
}

void find_output_axes(const Graph& graph, std::map<int64_t, OutputAxis>& by_parameter) {
  std::map<Value, OutputAxis> axes;
  for (const Value output : graph.outputs) axes[output] = std::nullopt;
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    for (const Region& region : node.attributes.regions()) find_output_axes(region.graph(), by_parameter);
    if (node.op == Op::parameter) note_reader(by_parameter, node.as<ops::Source>().index, axes[node.result()]);
    const bool passes_on = has_trait(node.op, kView) || (node.op == Op::cast && is_float(node.types[0].dtype));
    for (size_t i = 0; i < node.operands.size(); ++i) {
      OutputAxis axis;
      if (has_trait(node.op, kResidual) && i == 1) axis = node.op == Op::conv_transpose ? 1 : 0;
      if (const OutputAxis outer = passes_on ? axes[node.result()] : std::nullopt) axis = axis_beneath(node, *outer);
      note_reader(axes, node.operands[i], axis);
    }
  }
}

/// Calls visit(index of the element, its channel).
template <class Visit>
void for_each_element(const Tensor& weight, int64_t axis, const Visit& visit) {
  const int64_t run = dense_strides(weight.shape)[axis];
  const int64_t count = weight.element_count();
  for (int64_t first = 0; first < count; first += run) {
    const int64_t channel = first / run % weight.shape[axis];
    for (int64_t i = first; i < first + run; ++i) visit(i, channel);
  }
}

/// Powers of two that bring each channel's largest weight to where float16 has all its digits. A norm may magnify a
/// faint output channel again, and a faint input channel may have large values. Nothing if no channel needs it.
std::optional<Tensor> channel_scales(const Tensor& weight, int64_t axis) {
  constexpr float kFaintest = 0x1p-10;  // Then the step between subnormals is far below the error of the largest.
  constexpr float kLargestHalf = 65504;
  constexpr int kLeastExponent = -126;
  std::vector<float> largest(weight.shape[axis]);
  for_each_element(weight, axis, [&](int64_t i, int64_t channel) {
    const float size = std::abs(static_cast<const float*>(weight.data)[i]);
    if (std::isfinite(size)) largest[channel] = std::max(largest[channel], size);
  });
  const auto fits = [](float size) { return size == 0 || (size >= kFaintest && size <= kLargestHalf); };
  if (std::ranges::all_of(largest, fits)) return std::nullopt;
  const Tensor scales = Tensor::allocate(DType::f32, {weight.shape[axis]});
  std::ranges::transform(largest, static_cast<float*>(scales.data), [&](float size) {
    return fits(size) ? 1 : std::ldexp(1.0F, std::max(std::ilogb(size) - 1, kLeastExponent));
  });
  return scales;
}

/// Divides `weight` by the scales that its channels along `axis` need, and adds those to the model as `name`.
std::optional<int64_t> take_out_scales(Tensor& weight, int64_t axis, OpenModel& model, const std::string& name) {
  const std::optional<Tensor> scales = channel_scales(weight, axis);
  if (!scales) return std::nullopt;
  const Tensor scaled = Tensor::allocate(DType::f32, weight.shape);
  for_each_element(weight, axis, [&](int64_t i, int64_t channel) {
    static_cast<float*>(scaled.data)[i] =
        static_cast<const float*>(weight.data)[i] / static_cast<const float*>(scales->data)[channel];
  });
  weight = scaled;
  return model.add_weight(name, {*scales});
}

Tensor as_halves(const Tensor& weight) {
  Tensor halves = Tensor::allocate(DType::f16, weight.shape);
  const auto* const first = static_cast<const float*>(weight.data);
  std::transform(first, first + weight.element_count(), static_cast<uint16_t*>(halves.data),
                 [](float each) { return to_float16(each); });
  return halves;
}

}  // namespace

OpenModel with_half_weights(const OpenModel& model) {
  std::map<int64_t, OutputAxis> axes;
  find_output_axes(model.saved.graph, axes);

  struct Stored {
    int64_t output_axis = 0;
    int64_t input_axis = 0;
    int64_t halves = 0;
    std::optional<int64_t> output_scales;
    std::optional<int64_t> input_scales;
  };
  std::map<int64_t, Stored> stored;
  OpenModel result = model.with_graph({});
  for (const auto& [index, axis] : axes) {
    Tensor weight = model.parameters[index].tensor;
    if (!axis || weight.dtype != DType::f32 || weight.element_count() < kFewestElements) continue;
    const std::string& name = model.saved.weights[index].name;
    Stored& parts = stored[index];
    parts.output_axis = *axis;
    parts.input_axis = *axis == 0 && weight.shape.size() > 1 ? 1 : 0;
    parts.output_scales = take_out_scales(weight, parts.output_axis, result, name + ".scales");
    parts.input_scales = take_out_scales(weight, parts.input_axis, result, name + ".input_scales");
    parts.halves = result.add_weight(name, {as_halves(weight)});
  }
  result.saved.graph =
      edited(model.saved.graph, [&](Builder& b, const Node& node, const Values&) -> std::optional<Values> {
        const auto found = node.op == Op::parameter ? stored.find(node.as<ops::Source>().index) : stored.end();
        if (found == stored.end()) return std::nullopt;
        const Stored& parts = found->second;
        const Value wide = add_widened(b, result, parts.halves, parts.input_scales, parts.input_axis);
        return Values{add_scaled(b, result, wide, parts.output_scales, parts.output_axis)};
      });
  return without_unused_weights(result);
}

}  // namespace boxwright::quantization
