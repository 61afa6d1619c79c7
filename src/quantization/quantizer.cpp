#include "quantization/quantizer.h"

#include <algorithm>
#include <set>

#include "format/vocabulary.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/preconditions.h"
#include "ir/regions.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "quantization/editing.h"
#include "quantization/grids.h"

namespace boxwright::quantization {
namespace {

/// Keeps the passes to the ops that a file can hold.
class FileTarget : public passes::Target {
 public:
  bool has_kernel(const Node& node) const override { return !has_trait(node.op, kUnsaved); }
  bool can_fuse(passes::Fusion /*fusion*/, const Node& /*node*/) const override { return false; }
  bool multiplies_in_libraries() const override { return false; }
  bool waits_for_sizes() const override { return false; }
};

/// Whether the last thing that a layer with constant weights does is to add a bias that is not constant.
bool has_computed_bias(const Node& layer) {
  if (!has_trait(layer.op, kAffine) || layer.operands.size() != 3) return false;
  const auto& epilogue = layer.as<ops::Epilogue>();
  return layer.operands[1]->constant && !layer.operands[2]->constant && !epilogue.clamp && !epilogue.activation;
}

/// `graph` with its norms folded into its layers, and nothing between two of these but the activation.
Graph with_plain_layers(const Graph& graph) {
  const FileTarget target;
  passes::Pipeline pipeline = passes::pipeline_for(target, passes::Purpose::running);
  // From here on, layers would lose their identity. Loading does the rest.
  pipeline.erase(std::ranges::find(pipeline, "merge_narrow_layers", &passes::Pass::name), pipeline.end());
  const Graph result = rewrite_all_levels(passes::run_passes(pipeline, graph), passes::merge_common_nodes);
  with_preconditions(result);  // Its weights are computed from it before any model is.
  return edited(result, [](Builder& b, const Node& node, const Values& operands) -> std::optional<Values> {
    if (!has_trait(node.op, kResidual)) return std::nullopt;
    const Attributes plain =
        node.attributes.with(&ops::Precision::bfloat16, false).with(&ops::Precision::float16, false);
    if (!has_computed_bias(node)) return Values{b.add(node.op, operands, plain)};
    // A shift that each call computes was folded into the bias, which calibration has to know. Loading folds it again.
    Values unshifted = operands;
    unshifted[2] = b.full_like(operands[2], 0);
    const Value y = b.add(node.op, unshifted, plain);
    return Values{b.add(Op::add, {y, b.along(operands[2], y.rank() - 1, y.shape())})};
  });
}

OpenModel read_float_model(const std::string& path) {
  OpenModel model = OpenModel::read(path);
  for_each_node(model.saved.graph, [&](const Node& node) {
    if (format::rounds_to_grid(node))
      bad_input(path, ": the model is in int8 already; quantise the float model that it was made from");
  });
  try {
    model.with_deep_stack([&] { model.saved.graph = with_plain_layers(model.saved.graph); });
  } catch (const Error& error) {
    if (error.kind == ErrorKind::memory) throw;
    fail(ErrorKind::model_file, path, ": the file holds no valid model: ", error.what());
  }
  return model;
}

/// That of the largest tensor that the layer's weight is made from.
std::string weight_name(const LayerMap::Layer& layer, const OpenModel& model) {
  std::string name = ".constant";
  int64_t most = 0;
  const Graph weight = extract(layer.constants, {layer.constants.outputs[0]}, false);
  for (const auto& node : weight.nodes()) {
    if (node->op != Op::parameter) continue;
    const int64_t index = node->as<ops::Source>().index;
    if (const int64_t count = model.parameters[index].tensor.element_count(); count > most) {
      most = count;
      name = model.saved.weights[index].name;
    }
  }
  return name;
}

double multiply_adds_on(const Node& layer, const Tensor& x) {
  const Shape& weight = layer.operands[1].shape();
  const auto per_row = static_cast<double>(element_count(weight).as_int().value());
  int64_t rows = x.element_count() / x.shape.back();
  if (const auto* geometry = layer.attributes.find<ops::ConvGeometry>()) {
    rows = x.shape[0];
    for (int i = 0; i < 2; ++i) {
      rows *= (x.shape[1 + i] - geometry->span(weight, i).as_int().value()) / geometry->stride[i] + 1;
    }
  }
  return per_row * static_cast<double>(rows);
}

std::vector<Tensor> evaluate(const Graph& constants, const OpenModel& model, Device& device) {
  std::optional<Executable> executable;
  model.with_deep_stack([&] { executable.emplace(constants, Executable::Source::file); });
  ConstantCache cache;
  Weights weights(*executable, model.parameters, cache, device);
  weights.prepare(*executable, cache, device);
  return executable->run(device, weights.constants(), {});
}

}  // namespace

Quantizer::Quantizer(const std::string& path)
    : float_model_(read_float_model(path)),
      map_(float_model_.saved.graph),
      weights_(map_.layers.size()),
      statistics_(map_.sites.size()),
      ranges_(map_.sites.size()) {
  std::map<std::string, int> seen;
  for (const LayerMap::Layer& layer : map_.layers) {
    std::string name = weight_name(layer, float_model_);
    // Attention keeps three layers' weights in one tensor.
    if (const int count = ++seen[name]; count > 1) name += join_text("#", count);
    reports_.push_back({.name = name, .origin = layer.nodes[0]->origin, .is_last = layer.is_last});
  }
}

LoadedModel Quantizer::observing(Device& device, const Thresholds& thresholds) {
  // A site is observed just before its first reader.
  std::map<std::pair<const Node*, int>, int64_t> unobserved;
  for (const LayerMap::Site& site : map_.sites) {
    unobserved.try_emplace({site.value.node, site.value.index}, std::ssize(unobserved));
  }
  Graph graph = edited(float_model_.saved.graph, [&](Builder& b, const Node& node, const Values& operands) {
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto site = unobserved.extract({node.operands[i].node, node.operands[i].index});
      if (site) b.graph.add(Op::observe, {operands[i]}, ops::Observe{site.mapped()}, b.origin);
    }
    return std::optional<Values>();
  });
  const std::scoped_lock lock(mutex_);
  LoadedModel model(float_model_.with_graph(std::move(graph)), cache_, device, cpu::backend(), thresholds);
  model.observer = [this](int64_t site, const Tensor& x) { observe(site, x); };
  return model;
}

void Quantizer::observe(int64_t site, const Tensor& x) {
  if (x.element_count() == 0) return;
  const std::scoped_lock lock(mutex_);
  ++observations_;
  statistics_[site].add(x);
  for (const Node* reader : map_.sites[site].readers) {
    reports_[map_.uses.at(reader).layer].multiply_adds += multiply_adds_on(*reader, x);
  }
}

void Quantizer::calibrate(Device& device) {
  if (calibrated_after_ == observations_) return;
  std::ranges::transform(statistics_, ranges_.begin(),
                         [](const Statistics& seen) { return seen.is_finite() ? seen.best_range() : Range{}; });
  for (int64_t index = 0; index < std::ssize(reports_); ++index) {
    device.check_for_interrupt();
    calibrate_layer(index, device);
  }
  calibrated_after_ = observations_;
}

void Quantizer::calibrate_layer(int64_t index, Device& device) {
  const LayerMap::Layer& layer = map_.layers[index];
  LayerReport& report = reports_[index];
  report.can_be_int8 = false;
  Range range;
  int64_t rows = 0;
  std::vector<double> means(layer.nodes[0]->operands[0].shape().back().as_int().value());
  for (const Node* node : layer.nodes) {
    const int64_t site = map_.uses.at(node).site;
    if (!statistics_[site].is_finite()) return;
    range.include(ranges_[site]);
    rows += statistics_[site].rows;
    for (size_t i = 0; i < statistics_[site].channel_sums.size(); ++i) means[i] += statistics_[site].channel_sums[i];
  }
  if (!range.suits_a_grid()) return;
  // There is one bias for all inputs, and what corrects it for a large one would swamp a small one.
  const auto is_dwarfed = [&](const Node* node) { return range.dwarfs(ranges_[map_.uses.at(node).site]); };
  const bool corrects_bias = std::ranges::none_of(layer.nodes, is_dwarfed);
  for (double& mean : means) mean = corrects_bias ? mean / static_cast<double>(rows) : 0;

  const std::vector<Tensor> constants = evaluate(layer.constants, float_model_, device);
  const std::optional<Int8Weight>& weight = weights_[index] = to_int8(constants[0], constants[1], means);
  if (!weight) return;
  double error = 0;
  double squares = 0;
  for (const Node* node : layer.nodes) {
    const Statistics& seen = statistics_[map_.uses.at(node).site];
    error += seen.squared_error(range);
    squares += seen.sum_of_squares();
  }
  report.can_be_int8 = true;
  report.noise = error / squares + weight->noise;
}

std::vector<LayerReport> Quantizer::layers(Device& device) {
  const std::scoped_lock lock(mutex_);
  calibrate(device);
  return reports_;
}

OpenModel Quantizer::with_int8(const Ints& chosen, Device& device) {
  calibrate(device);
  OpenModel model = float_model_.with_graph({});
  struct Indices {
    int64_t numbers, scales, bias;
  };
  std::map<int64_t, Indices> added;
  std::vector<bool> in_int8(reports_.size());
  for (const int64_t index : std::set(chosen.begin(), chosen.end())) {
    if (index < 0 || index >= std::ssize(reports_)) bad_input("the model has no layer ", index);
    if (!reports_[index].can_be_int8) continue;
    // A later calibration may put other numbers at the same address.
    const auto add = [&](const char* suffix, const Tensor& tensor) {
      return model.add_weight(reports_[index].name + suffix, {tensor, calibrated_after_});
    };
    const Int8Weight& weight = weights_[index].value();
    added[index] = {add(".int8", weight.numbers), add(".int8_scales", weight.scales), add(".int8_bias", weight.bias)};
    in_int8[index] = true;
  }

  const Grids grids = assign_grids(map_, in_int8, ranges_);
  const auto edit = [&](Builder& b, const Node& node, Values operands) -> std::optional<Values> {
    const auto found = grids.lower_bound({&node, 0});
    if (found == grids.end() || found->first.first != &node) return std::nullopt;
    const ops::ByteGrid& grid = found->second;
    if (node.op == Op::add) {
      Value& residual = operands[found->first.second];
      residual = b.add(Op::round_to_grid, {residual}, ops::RoundToGrid{{grid}});
      return Values{b.add(Op::add, operands)};
    }
    const auto& [numbers, scales, bias] = added.at(map_.uses.at(&node).layer);
    operands = {operands[0], add_widened(b, model, numbers, scales, 0), add_parameter(b, model, bias)};
    return Values{b.add(node.op, operands, node.attributes.with(&ops::Int8Input::x_grid, grid))};
  };
  model.saved.graph = edited(float_model_.saved.graph, edit);
  return model;
}

LoadedModel Quantizer::model(const Ints& chosen, Device& device, const Thresholds& thresholds) {
  const std::scoped_lock lock(mutex_);
  return {with_int8(chosen, device), cache_, device, cpu::backend(), thresholds};
}

void Quantizer::write(const std::string& path, const Ints& chosen, const std::map<std::string, std::string>& properties,
                      Device& device) {
  const std::scoped_lock lock(mutex_);
  OpenModel model = without_unused_weights(with_int8(chosen, device));
  for (const auto& [name, value] : properties) model.saved.properties[name] = value;
  format::write_model(path, model.saved);
}

}  // namespace boxwright::quantization
