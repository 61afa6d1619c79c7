#include "ir/regions.h"

#include <algorithm>
#include <map>

#include "ir/op_table.h"
#include "ir/ops/control.h"

namespace boxwright {
namespace {

/// Tells values apart even if they are of different graphs.
using ValueKey = std::pair<const Node*, int>;

ValueKey key_of(Value value) { return {value.node, value.index}; }

/// Copies a trace into a graph of its own. What it reads from outside is added to `operands`.
class RegionMaker : public Builder {
 public:
  explicit RegionMaker(Values& operands) : operands_(operands) {}

  void carry(int64_t index, Value placeholder) {
    copies_[key_of(placeholder)] = add_argument(*this, index, placeholder.type());
    ++carried_;
  }

  Region finish(const std::vector<const Node*>& nodes, const Values& results) {
    for (const Node* node : nodes) {
      if (node->op != Op::argument) copy(*node);
    }
    const Values outputs = inside(results);
    return Region(extract(graph, outputs, true));
  }

 private:
  /// A weight can only be folded where it is known to be one, and a broadcast is better not stored.
  static bool is_copied_in(const Node& node) {
    return node.constant || node.op == Op::scalar || node.op == Op::iota || node.op == Op::expand ||
           uniform_value(node.result());
  }

  void copy(const Node& node) {
    const Values operands = inside(node.operands);
    for (const Value result : graph.add_copy(node, operands).results()) copies_[{&node, result.index}] = result;
  }

  void capture(Value value) {
    const int64_t index = std::find(operands_.begin() + carried_, operands_.end(), value) - operands_.begin();
    if (index == std::ssize(operands_)) operands_.push_back(value);
    copies_[key_of(value)] = add_argument(*this, index, value.type());
  }

  Values inside(Values values) {
    for (Value& value : values) {
      if (!copies_.contains(key_of(value))) is_copied_in(*value.node) ? copy(*value.node) : capture(value);
      value = copies_.at(key_of(value));
    }
    return values;
  }

  Values& operands_;
  int64_t carried_ = 0;
  std::map<ValueKey, Value> copies_;
};

std::vector<Shape> inner_sizes_of(const Attributes& attributes) {
  const auto* branch = attributes.find<ops::If>();
  return branch ? branch->inner_sizes() : attributes.as<ops::Map>().inner_sizes();
}

Values add_with_new_sizes(Builder& b, Op op, const Values& operands, const Attributes& attributes,
                          const NewSize& new_size) {
  Shape symbols(inner_sizes_of(attributes).size());
  std::ranges::generate(symbols, new_size);
  return add_with_regions(b, op, operands, attributes.with(&ops::NewSizes::defines, symbols));
}

Attributes with_each_region(Op op, const Attributes& attributes, const GraphRewrite& rewrite) {
  AttributesByName given;
  for (const NamedAttribute& each : attributes.named()) {
    if (!each.value) continue;
    const auto* region = std::get_if<Region>(&*each.value);
    given.emplace(each.name, region ? Region(rewrite(region->graph())) : *each.value);
  }
  return read_attributes(op, std::move(given));
}

/// `places` has the new index of each argument, by the old one.
Graph with_arguments_at(const Graph& graph, const std::map<int64_t, int64_t>& places) {
  Builder b;
  b.graph.outputs = append_graph(b, graph, [&](const Node& node, const Values&) -> std::optional<Values> {
    if (node.op != Op::argument) return std::nullopt;
    return Values{add_argument(b, places.at(node.as<ops::Source>().index), node.types[0])};
  });
  return std::move(b.graph);
}

}  // namespace

Values add_if(Builder& b, const Expr& condition, const Trace& then, const Trace& otherwise, const NewSize& new_size) {
  ensure(then.results.size() == otherwise.results.size(), "the sides of a branch differ in the number of results");
  for (size_t i = 0; i < then.results.size(); ++i) {
    const Type& first = then.results[i].type();
    const Type& second = otherwise.results[i].type();
    if (first.dtype != second.dtype || first.shape.size() != second.shape.size()) {
      unsupported("a tensor is ", first, " on one side of a branch, but ", second, " on the other");
    }
  }
  Values operands;
  const ops::If branch{convert(condition, ExprType::boolean), RegionMaker(operands).finish(then.nodes, then.results),
                       RegionMaker(operands).finish(otherwise.nodes, otherwise.results)};
  return add_with_new_sizes(b, Op::if_, operands, branch, new_size);
}

// No two have one index, or they would count as the same node.
Value add_placeholder(Builder& b, Type type) {
  return b.add(Op::argument, {}, ops::Argument{{std::ssize(b.graph.nodes()), type.dtype, std::move(type.shape)}});
}

Values add_map(Builder& b, const Expr& count, const Expr& index, const Trace& body, const std::vector<Carried>& carried,
               const NewSize& new_size) {
  Values operands;
  Values results;
  RegionMaker maker(operands);
  maker.graph.add(Op::iteration, {}, ops::Iteration{index}, b.origin);
  for (const auto& [initial, before, after] : carried) {
    if (before.type() != initial.type() || after.type() != initial.type()) {
      unsupported("a tensor is ", initial.type(), " before an iteration of a loop, but ", after.type(), " after it");
    }
    maker.carry(std::ssize(operands), before);
    operands.push_back(initial);
    results.push_back(after);
  }
  const Region region = maker.finish(body.nodes, joined(results, body.results));
  for (const Value piece : body.results) {
    const auto is_outer = [&](const Expr& size) { return region.is_outer(size); };
    if (piece.rank() == 0 || !std::ranges::all_of(tail(piece.shape(), 1), is_outer)) {
      unsupported("a loop can collect only tensors that differ in their first dimension alone, not ", piece.type());
    }
  }
  return add_with_new_sizes(b, Op::map, operands, ops::Map{count, std::ssize(carried), region}, new_size);
}

Values add_with_regions(Builder& b, Op op, const Values& operands, const Attributes& attributes) {
  const auto* map = attributes.find<ops::Map>();
  std::map<int64_t, int64_t> places;
  for (const int64_t index : axis_range(0, map ? map->carried : 0)) places[index];
  for (const Region& region : attributes.regions()) {
    for (const auto& node : region.graph().nodes()) {
      if (node->op == Op::argument) places[node->as<ops::Source>().index];
    }
  }
  if (places.size() == operands.size()) return b.graph.add(op, operands, attributes, b.origin).results();

  Values read;
  for (auto& [index, place] : places) {
    place = std::ssize(read);
    read.push_back(operands.at(index));
  }
  const auto renumbered = [&](const Graph& graph) { return with_arguments_at(graph, places); };
  return b.graph.add(op, read, with_each_region(op, attributes, renumbered), b.origin).results();
}

Attributes with_symbols_of(const Node& node, const Attributes& changed) {
  const std::vector<Shape> known = inner_sizes_of(node.attributes);
  Shape symbols;
  for (const Shape& size : inner_sizes_of(changed)) {
    symbols.push_back(node.as<ops::NewSizes>().defines.at(std::ranges::find(known, size) - known.begin()));
  }
  return changed.with(&ops::NewSizes::defines, symbols);
}

Value add_argument(Builder& b, int64_t index, const Type& type) {
  return b.add(Op::argument, {}, ops::Argument{{index, type.dtype, type.shape}});
}

Values append_graph(Builder& b, const Graph& graph, const Replacement& replacement) {
  std::vector<Values> results;
  const auto translated = [&](Values values) {
    for (Value& value : values) value = results[value->id].at(value.index);
    return values;
  };
  const std::string origin = b.origin;
  for (const auto& node : graph.nodes()) {
    b.origin = node->origin;
    const Values operands = translated(node->operands);
    const std::optional<Values> replaced = replacement(*node, operands);
    results.push_back(replaced ? *replaced : b.graph.add_copy(*node, operands).results());
  }
  b.origin = origin;
  return translated(graph.outputs);
}

Attributes with_regions(const Node& node, const GraphRewrite& rewrite) {
  return with_each_region(node.op, node.attributes, rewrite);
}

Graph rewrite_all_levels(const Graph& graph, const GraphRewrite& rewrite) {
  if (std::ranges::none_of(graph.nodes(), [](const auto& node) { return has_regions(*node); })) return rewrite(graph);
  const auto inner = [&](const Graph& region) { return rewrite_all_levels(region, rewrite); };
  Builder b;
  b.graph.outputs = append_graph(b, graph, [&](const Node& node, const Values& operands) -> std::optional<Values> {
    if (!has_regions(node)) return std::nullopt;
    const Values results = add_with_regions(b, node.op, operands, with_regions(node, inner));
    ensure(std::ranges::equal(results, node.types, {}, &Value::type), "the results of a region changed their types");
    return results;
  });
  return rewrite(b.graph);
}

void for_each_node(const Graph& graph, const std::function<void(const Node&)>& visit) {
  for (const auto& node : graph.nodes()) {
    visit(*node);
    for (const Region& region : node->attributes.regions()) for_each_node(region.graph(), visit);
  }
}

bool has_regions(const Node& node) { return node.op == Op::if_ || node.op == Op::map; }

}  // namespace boxwright
