// A capture gives a region every value that the code after it might read. This walks backwards, since what one region
// no longer needs may leave another's results unused.
#include <algorithm>
#include <set>

#include "ir/ops.h"
#include "ir/regions.h"
#include "passes/passes.h"

namespace boxwright::passes {
namespace {

struct Trimmed {
  Ints results;  // Those that stay.
  Attributes attributes;
};

class ResultDropper {
 public:
  explicit ResultDropper(const Graph& graph) : graph_(graph), used_(graph.outputs.begin(), graph.outputs.end()) {
    for (auto at = graph.nodes().rbegin(); at != graph.nodes().rend(); ++at) visit(**at);
  }

  Graph run() const {
    Builder b;
    b.graph.outputs = append_graph(b, graph_, [&](const Node& node, const Values& operands) -> std::optional<Values> {
      if (!needed_.contains(&node)) return Values(node.types.size());
      if (!has_regions(node)) return std::nullopt;
      const auto& [kept, attributes] = trimmed_.at(&node);
      const Values found = add_with_regions(b, node.op, operands, attributes);
      Values results(node.types.size());
      for (size_t i = 0; i < kept.size(); ++i) results[kept[i]] = found[i];
      return results;
    });
    return std::move(b.graph);
  }

 private:
  bool is_used(const Expr& symbol) const { return symbols_.contains(symbol->number.i); }

  void visit(const Node& node) {
    const bool is_needed = node.op == Op::input || has_effects(node) ||
                           std::ranges::any_of(node.results(), [&](Value each) { return used_.contains(each); }) ||
                           std::ranges::any_of(node.defined_symbols(), [&](const Expr& e) { return is_used(e); });
    if (!is_needed) return;
    needed_.insert(&node);
    if (has_regions(node)) {
      use_operands(node, (trimmed_[&node] = trim(node)).attributes);
    } else {
      used_.insert(node.operands.begin(), node.operands.end());
    }
    symbols_.insert(node.symbols.begin(), node.symbols.end());
  }

  Trimmed trim(const Node& node) const {
    const auto* map = node.attributes.find<ops::Map>();
    Ints kept = axis_range(0, std::ssize(node.types));
    std::erase_if(kept, [&](int64_t i) {
      return i >= (map ? map->carried : 0) && !used_.contains(node.result(static_cast<int>(i)));
    });
    // A symbol is only known as the size of a result.
    for (const Expr& symbol : node.defined_symbols()) {
      const auto has_it = [&](int64_t i) { return std::ranges::count(node.types[i].shape, symbol) > 0; };
      if (!is_used(symbol) || std::ranges::any_of(kept, has_it)) continue;
      const Ints all = axis_range(0, std::ssize(node.types));
      kept.push_back(*std::ranges::find_if(all, has_it));
    }
    const Attributes attributes = with_regions(node, [&](const Graph& region) {
      return drop_unused_results(extract(region, permuted(region.outputs, kept), true));
    });
    return {kept, with_symbols_of(node, attributes)};
  }

  void use_operands(const Node& node, const Attributes& attributes) {
    const auto* map = attributes.find<ops::Map>();
    used_.insert(node.operands.begin(), node.operands.begin() + (map ? map->carried : 0));
    for (const Region& region : attributes.regions()) {
      for (const auto& inner : region.graph().nodes()) {
        if (inner->op == Op::argument) used_.insert(node.operands[inner->as<ops::Source>().index]);
      }
    }
  }

  const Graph& graph_;
  std::set<Value> used_;
  std::set<int64_t> symbols_;
  std::set<const Node*> needed_;
  std::map<const Node*, Trimmed> trimmed_;
};

}  // namespace

Graph drop_unused_results(const Graph& graph) { return ResultDropper(graph).run(); }

}  // namespace boxwright::passes
