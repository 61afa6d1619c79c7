#include "ir/verify.h"

#include <set>

#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/ops.h"

namespace boxwright {
namespace {

/// `owner` is the node whose region it would be in, if any.
bool may_stand_in(Op op, const Node* owner) {
  if (op == Op::input || op == Op::given) return owner == nullptr;
  if (op == Op::iteration) return owner != nullptr && owner->op == Op::map;
  return op != Op::argument || owner != nullptr;
}

/// `symbols` are those of the graphs around it, and are left as they were.
void verify_within(const Node* owner, const Graph& graph, std::set<int64_t>& symbols) {
  std::set<const Node*> seen;
  std::set<int64_t> inputs;
  Ints own_symbols;
  const auto is_defined = [&](Value value) {
    return seen.contains(value.node) && value.index >= 0 && value.index < std::ssize(value->types);
  };

  for (const auto& node : graph.nodes()) {
    try {
      ensure(may_stand_in(node->op, owner), owner ? "cannot be in this region" : "can only be in a region");
      for (const Value operand : node->operands) ensure(is_defined(operand), "an operand is not defined before it");
      ensure(infer_types(*node) == node->types, "has types ", node->types, ", but its rule gives ", infer_types(*node));
      if (node->op == Op::input) ensure(inputs.insert(node->as<ops::Source>().index).second, "repeats an index");
      for (const Region& region : node->attributes.regions()) verify_within(node.get(), region.graph(), symbols);
      for (const Expr& symbol : node->defined_symbols()) {
        // Inputs may share a size; the executor checks that they do.
        ensure(symbols.insert(symbol->number.i).second || node->op == Op::input, "defines ", symbol, " again");
        own_symbols.push_back(symbol->number.i);
      }
      for (const int64_t id : node->symbols) ensure(symbols.contains(id), "s", id, " is not defined before it");
    } catch (const Error& error) {
      fail(ErrorKind::internal, "node ", node->id, " (", name_of(node->op), "): ", error.what());
    }
    seen.insert(node.get());
  }
  for (const Value output : graph.outputs) ensure(is_defined(output), "an output is not defined");
  for (const int64_t id : own_symbols) symbols.erase(id);
}

}  // namespace

void verify(const Graph& graph) {
  std::set<int64_t> symbols;
  try {
    verify_within(nullptr, graph, symbols);
  } catch (const Error& error) {
    fail(ErrorKind::internal, "invalid graph: ", error.what());
  }
}

}  // namespace boxwright
