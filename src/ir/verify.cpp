#include "ir/verify.h"

#include <set>

#include "ir/error.h"
#include "ir/op_table.h"
#include "ir/ops.h"

namespace boxwright {

void verify(const Graph& graph) {
  std::set<const Node*> seen;
  std::set<int64_t> symbols;
  std::set<int64_t> inputs;
  const auto is_defined = [&](Value value) {
    return seen.contains(value.node) && value.index >= 0 && value.index < std::ssize(value->types);
  };

  for (const auto& node : graph.nodes()) {
    try {
      for (const Value operand : node->operands) ensure(is_defined(operand), "an operand is not defined before it");
      ensure(infer_types(*node) == node->types, "has types ", node->types, ", but its rule gives ", infer_types(*node));
      if (node->op == Op::input) ensure(inputs.insert(node->as<ops::Source>().index).second, "repeats an index");
      for (const Expr& symbol : node->defined_symbols()) {
        // Inputs may share a size; the executor checks that they do.
        ensure(symbols.insert(symbol->number.i).second || node->op == Op::input, "defines ", symbol, " again");
      }
      for (const int64_t id : node->symbols) ensure(symbols.contains(id), "s", id, " is not defined before it");
    } catch (const Error& error) {
      fail(ErrorKind::internal, "invalid graph: node ", node->id, " (", name_of(node->op), "): ", error.what());
    }
    seen.insert(node.get());
  }
  for (const Value output : graph.outputs) ensure(is_defined(output), "invalid graph: an output is not defined");
}

}  // namespace boxwright
