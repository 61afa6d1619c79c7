#include "ir/graph.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/regions.h"

namespace boxwright {
namespace {

Ints symbols_in(const Node& node) {
  std::set<int64_t> ids;
  const auto note = [&](const std::vector<Expr>& exprs) {
    for (const Expr& e : exprs) ids.insert(e->symbols.begin(), e->symbols.end());
  };
  note(node.attributes.all_exprs());
  for (const Type& type : node.types) note(type.shape);
  for (const Expr& symbol : node.defined_symbols()) {
    if (symbol->bound) note({*symbol->bound});
  }
  return {ids.begin(), ids.end()};
}

/// Marks, by id, the nodes that `roots` need: through operands, and through the symbols that others define.
std::vector<bool> nodes_needed_by(const Graph& graph, const std::vector<const Node*>& roots) {
  std::vector<bool> needed(graph.nodes().size());
  for (const Node* root : roots) needed[root->id] = true;
  std::set<int64_t> symbols;
  for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) {
    const Node& node = **at;
    for (const Expr& symbol : symbols.empty() ? Shape{} : node.defined_symbols()) {
      if (symbols.contains(symbol->number.i)) needed[node.id] = true;
    }
    if (!needed[node.id]) continue;
    for (const Value operand : node.operands) needed[operand->id] = true;
    for (const int64_t id : node.symbols) symbols.insert(id);
  }
  return needed;
}

}  // namespace

Values Node::results() const {
  Values values(types.size());
  for (int i = 0; i < std::ssize(types); ++i) values[i] = result(i);
  return values;
}

const Node& Graph::add(Op op, Values operands, Attributes attributes, std::string origin) {
  if (!attributes.schema()) attributes = read_attributes(op, {});
  Node node{
      .op = op, .operands = std::move(operands), .attributes = std::move(attributes), .origin = std::move(origin)};
  node.types = infer_types(node);
  node.symbols = symbols_in(node);
  return append(std::move(node));
}

const Node& Graph::add_copy(const Node& node, Values operands) {
  Node copy = node;
  copy.operands = std::move(operands);
  return append(std::move(copy));
}

const Node& Graph::append(Node node) {
  node.id = static_cast<int>(nodes_.size());
  const bool is_given = node.op == Op::input || node.op == Op::argument;
  node.constant = !is_given && !has_regions(node) && !has_trait(node.op, kEffect) && node.symbols.empty() &&
                  std::ranges::all_of(node.operands, [](Value operand) { return operand->constant; });
  return *nodes_.emplace_back(std::make_unique<const Node>(std::move(node)));
}

std::map<Value, int> Graph::use_counts() const {
  std::map<Value, int> counts;
  for (const auto& node : nodes_) {
    for (const Value operand : node->operands) ++counts[operand];
  }
  for (const Value output : outputs) ++counts[output];
  return counts;
}

bool has_effects(const Node& node) {
  return has_trait(node.op, kEffect) || std::ranges::any_of(node.attributes.regions(), &Region::has_effects);
}

Graph extract(const Graph& graph, const Values& outputs, bool keep_effects) {
  std::vector<const Node*> roots;
  for (const Value output : outputs) roots.push_back(output.node);
  for (const auto& node : graph.nodes()) {
    if (keep_effects && (has_effects(*node) || node->op == Op::input)) roots.push_back(node.get());
  }
  const std::vector<bool> needed = nodes_needed_by(graph, roots);

  std::vector<const Node*> kept;
  for (const auto& node : graph.nodes()) {
    if (needed[node->id]) kept.push_back(node.get());
  }
  return copy_nodes(kept, outputs);
}

Graph copy_nodes(const std::vector<const Node*>& nodes, const Values& outputs) {
  Graph result;
  std::unordered_map<const Node*, const Node*> copies;
  const auto translated = [&](Values values) {
    for (Value& value : values) value.node = copies.at(value.node);
    return values;
  };
  for (const Node* node : nodes) copies[node] = &result.add_copy(*node, translated(node->operands));
  result.outputs = translated(outputs);
  return result;
}

Value beneath_views(Value value) {
  while (has_trait(value->op, kView)) value = value->operands[0];
  return value;
}

std::optional<Expr> uniform_value(Value value) {
  const Value source = beneath_views(value);
  return source.is(Op::scalar) ? std::optional(source->as<ops::Scalar>().value) : std::nullopt;
}

}  // namespace boxwright
