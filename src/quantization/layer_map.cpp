#include "quantization/layer_map.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/regions.h"
#include "passes/byte_moves.h"

namespace boxwright::quantization {
namespace {

/// Tells values apart even if they are in different regions.
using Place = std::pair<const Node*, int>;

Place place_of(Value value) { return {value.node, value.index}; }

bool is_candidate(const Node& node) {
  if (node.op != Op::conv && node.op != Op::linear) return false;
  const Value weight = node.operands[1];
  return weight.dtype() == DType::f32 && !node.operands[0]->constant && weight->constant &&
         node.operands[2]->constant && element_count(weight.shape()) != 0;
}

bool is_activation_data(Value value) { return !beneath_views(value)->constant && !value.is(Op::expand); }

/// The last op before `value` that is not pointwise. If that is a layer, the rest may become its epilogue.
const Node* beneath_pointwise(Value value) {
  std::set<Value> pending{value};
  while (true) {
    const Value latest = pending.extract(std::prev(pending.end())).value();
    // A pyramid's lateral layer comes before the resize of what is added to it.
    if (passes::can_move_bytes(*latest.node) && !pending.empty()) continue;
    if (!has_trait(latest->op, kPointwise)) return latest.node;
    for (const Value operand : latest->operands) {
      if (is_activation_data(operand)) pending.insert(operand);
    }
    if (pending.empty()) return latest.node;
  }
}

std::set<Value> sources_of(Value value) {
  std::set<Value> sources;
  for (std::set<Value> pending{value}; !pending.empty();) {
    const Value latest = pending.extract(std::prev(pending.end())).value();
    if (passes::can_move_bytes(*latest.node)) {
      pending.insert(latest->operands.begin(), latest->operands.end());
    } else if (!latest->constant) {
      sources.insert(latest);
    }
  }
  return sources;
}

/// Whether what goes into `node` is features, however its result is used.
bool takes_features(const Node& node) {
  // Decoding has products too: the mean of a softmax for a box, and prototypes times coefficients for a mask.
  if (has_trait(node.op, kResidual))
    return node.operands[1]->constant && !beneath_views(node.operands[0]).is(Op::softmax);
  return node.op == Op::layer_norm || node.op == Op::group_norm || node.op == Op::attention;
}

/// Adds to `found` the values that reach `ends`, which are outputs of `graph`, without being taken for features.
void find_predictions(const Graph& graph, const Values& ends, std::set<Place>& found) {
  for (const Value end : ends) found.insert(place_of(end));
  const auto is_found = [&](Value value) { return found.contains(place_of(value)); };
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    if (takes_features(node) || std::ranges::none_of(node.results(), is_found)) continue;
    const auto* map = node.attributes.find<ops::Map>();
    const int64_t carried = map ? map->carried : 0;
    for (const Value operand : has_regions(node) ? part(node.operands, 0, carried) : node.operands) {
      found.insert(place_of(operand));
    }
    for (const Region& region : node.attributes.regions()) {
      Values inner_ends;
      for (const Value result : node.results()) {
        if (result.index < carried || is_found(result)) inner_ends.push_back(region.graph().outputs[result.index]);
      }
      find_predictions(region.graph(), inner_ends, found);
      for (const auto& inner : region.graph().nodes()) {
        if (inner->op != Op::argument || !is_found(inner->result())) continue;
        found.insert(place_of(node.operands[inner->as<ops::Source>().index]));
      }
    }
  }
}

class LayerFinder {
 public:
  explicit LayerFinder(LayerMap& map) : map_(map) {}

  void run(const Graph& graph) {
    find_layers(graph);
    std::set<Place> predictions;
    find_predictions(graph, graph.outputs, predictions);
    for (LayerMap::Layer& layer : map_.layers) {
      layer.is_last = std::ranges::any_of(layer.nodes, [&](const Node* node) {
        return predictions.contains(place_of(node->result())) && !feeding_.contains(node);
      });
    }
    for_each_node(graph, [&](const Node& node) {
      if (node.op != Op::add) return;
      find_residual(node, 0);
      find_residual(node, 1);
    });
  }

 private:
  void find_layers(const Graph& graph) {
    for (const auto& node : graph.nodes()) {
      for (const Region& region : node->attributes.regions()) find_layers(region.graph());
      if (node->constant) number_constant(*node);
      if (!is_candidate(*node)) continue;
      const Values constants = part(node->operands, 1, 3);
      const auto* geometry = node->attributes.find<ops::ConvGeometry>();
      const auto [entry, is_new] = layers_.try_emplace(joined(numbers_of(constants), {geometry ? geometry->groups : 1}),
                                                       std::ssize(map_.layers));
      if (is_new) map_.layers.push_back({extract(graph, constants, false)});
      map_.layers[entry->second].nodes.push_back(node.get());
      const int64_t site = site_of(node->operands[0]);
      map_.sites[site].readers.push_back(node.get());
      map_.uses[node.get()] = {entry->second, site};
    }
  }

  /// A region has its own copy of a weight, so constants that are computed alike get one number.
  void number_constant(const Node& node) {
    const std::tuple recipe(node.op, node.attributes, numbers_of(node.operands));
    constants_[&node] = recipes_.try_emplace(recipe, std::ssize(recipes_)).first->second;
  }

  Ints numbers_of(const Values& constants) const {
    Ints numbers;
    for (const Value each : constants) numbers.insert(numbers.end(), {constants_.at(each.node), each.index});
    return numbers;
  }

  std::optional<int64_t> maker_of(Value value) const {
    const auto use = map_.uses.find(beneath_pointwise(value));
    return use == map_.uses.end() ? std::nullopt : std::optional(use->second.layer);
  }

  int64_t site_of(Value value) {
    const auto [site, is_new] = sites_.try_emplace(place_of(value), std::ssize(map_.sites));
    if (!is_new) return site->second;
    Ints sources;
    for (const Value source : sources_of(value)) {
      const auto [entry, is_new_source] = sources_.try_emplace(place_of(source), std::ssize(map_.makers));
      if (is_new_source) map_.makers.push_back(maker_of(source));
      sources.push_back(entry->second);
      // A decoder that refines its boxes hands them to layers again, after a sigmoid.
      if (!source.is(Op::sigmoid)) feeding_.insert(beneath_pointwise(source));
    }
    map_.sites.push_back({value, sources});
    return site->second;
  }

  /// Only what layers give and take anyway is worth rounding.
  void find_residual(const Node& add, size_t position) {
    const Value residual = add.operands[position];
    const Value other = add.operands[1 - position];
    const auto layer = maker_of(other);
    if (!layer || residual.dtype() != DType::f32 || !is_activation_data(residual)) return;
    const std::set<Value> sources = sources_of(residual);
    const auto lies_between_layers = [&](Value source) {
      const auto entry = sources_.find(place_of(source));
      return entry != sources_.end() && map_.makers[entry->second] &&
             beneath_pointwise(source) != beneath_pointwise(other);
    };
    if (sources_.contains(place_of(other)) || !std::ranges::all_of(sources, lies_between_layers)) return;
    map_.residuals.push_back({&add, position, *layer, site_of(residual)});
  }

  LayerMap& map_;
  std::map<std::tuple<Op, Attributes, Ints>, int64_t> recipes_;
  std::map<const Node*, int64_t> constants_;
  std::map<Ints, int64_t> layers_;
  std::map<Place, int64_t> sites_;
  std::map<Place, int64_t> sources_;
  std::set<const Node*> feeding_;  // The nodes whose results become a layer's input.
};

}  // namespace

LayerMap::LayerMap(const Graph& graph) { LayerFinder(*this).run(graph); }

}  // namespace boxwright::quantization
