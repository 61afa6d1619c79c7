#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/attributes.h"
#include "ir/op.h"
#include "ir/type.h"

namespace boxwright {

struct Node;

/// One result of a node.
struct Value {
  const Node* node = nullptr;
  int index = 0;

  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int64_t rank() const { return std::ssize(shape()); }
  bool is(Op op) const;
  const Node* operator->() const { return node; }

  bool operator==(const Value&) const = default;
  /// In graph order, so that a map of values is walked the same way in every run.
  std::strong_ordering operator<=>(const Value& other) const;
};

using Values = std::vector<Value>;

struct Node {
  Op op = Op::input;
  Values operands;
  Attributes attributes;
  std::vector<Type> types;  // Of the results.
  std::string origin;       // The module and source line that it came from.
  Ints symbols;             // The ids of those in its attributes and types, its own included.
  bool constant = false;    // Whether its results depend on parameters and constants alone.
  int id = 0;               // Its place in the graph.

  /// Its attributes, or a group of them: `node.as<ops::Slice>().axis`. Another op's are an internal error.
  template <class Fields>
  const Fields& as() const {
    return attributes.as<Fields>();
  }

  Value result(int index = 0) const { return {this, index}; }
  Values results() const;

  /// The symbols whose values this node gives at run time, such as an input's sizes.
  std::vector<Expr> defined_symbols() const;
};

inline const Type& Value::type() const { return node->types[index]; }
inline bool Value::is(Op op) const { return node->op == op; }
inline std::strong_ordering Value::operator<=>(const Value& other) const {
  return std::pair(node->id, index) <=> std::pair(other.node->id, other.index);
}

/// Nodes in the order that they run. A node never changes: a pass builds a new graph.
class Graph {
 public:
  Graph() = default;
  Graph(Graph&&) = default;
  Graph& operator=(Graph&&) = default;

  /// Appends a node, with the types that the op's rule gives. Operands that break the rule are an internal error.
  const Node& add(Op op, Values operands, Attributes attributes = {}, std::string origin = {});
  /// Appends a copy of another graph's node, on operands of the same types.
  const Node& add_copy(const Node& node, Values operands);

  const std::vector<std::unique_ptr<const Node>>& nodes() const { return nodes_; }

  /// How often each value is an operand or an output.
  std::map<Value, int> use_counts() const;

  Values outputs;

 private:
  const Node& append(Node node);

  std::vector<std::unique_ptr<const Node>> nodes_;
};

/// Whether it runs even if nothing uses it: it is an effect, or a region of it holds one.
bool has_effects(const Node& node);

/// A graph of copies of `nodes`, in that order.
Graph copy_nodes(const std::vector<const Node*>& nodes, const Values& outputs);

/// A graph of just `outputs`, what they need and, if `keep_effects`, the effects and inputs.
Graph extract(const Graph& graph, const Values& outputs, bool keep_effects);

/// The first value up a chain of views that is not one.
Value beneath_views(Value value);

/// The value of every element, if `value` is one scalar seen through views.
std::optional<Expr> uniform_value(Value value);

}  // namespace boxwright
