#include "api/differentiated.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "autodiff/control.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "ir/regions.h"
#include "loops/fusion_plan.h"
#include "passes/passes.h"
#include "passes/pipeline.h"

namespace boxwright {
namespace {

/// By node id: whether running `graph` puts the node's results in memory.
std::vector<bool> stored_nodes(const Graph& graph) {
  std::vector<bool> stored = loops::choose_stored(graph);
  for (const auto& node : graph.nodes()) {
    const bool is_assembled = node->op == Op::concat || node->op == Op::overwrite || node->op == Op::scatter;
    if (is_assembled || !has_trait(node->op, kInLoops)) stored[node->id] = true;
  }
  return stored;
}

}  // namespace

Differentiated::Differentiated(const Graph& graph, Request request)
    : Differentiated(std::move(request), autodiff::with_parameters_outside(graph)) {}

Differentiated::Differentiated(Request request, const Graph& graph)
    : request_(std::move(request)),
      graph_(run_passes(request_.backend->pipeline(passes::Purpose::differentiating),
                        autodiff::without_idle_detaches(graph, {request_.inputs}, request_.wanted))),
      problem_{graph_,
               {request_.inputs},
               request_.wanted,
               stored_nodes(graph_),
               autodiff::connected_sources(graph, {request_.inputs}, request_.wanted)},
      saved_(autodiff::choose_saved(problem_, request_.outputs)) {}

Differentiated::Half Differentiated::forward() const {
  const Derived derived = derive_forward();
  const Graph graph = run_passes(request_.backend->pipeline(passes::Purpose::finishing), derived.graph);
  return {Executable::of_optimised(graph, std::ssize(saved_.kept), request_.backend), derived.sources};
}

Differentiated::Half Differentiated::backward(const Ints& outputs) const {
  const Derived derived = derive_backward(outputs);
  const Graph graph = run_passes(request_.backend->pipeline(passes::Purpose::running), derived.graph);
  return {Executable::of_optimised(graph, 0, request_.backend), derived.sources, derived.reached};
}

Differentiated::Derived Differentiated::derive_forward() const {
  Ints sources = axis_range(0, request_.inputs);
  const Graph graph = with_varying_inputs(graph_, joined(graph_.outputs, saved_.kept), sources);
  return {rewrite_all_levels(graph, passes::remove_gradient_marks), sources};
}

Differentiated::Derived Differentiated::derive_backward(const Ints& outputs) const {
  const autodiff::Backward derived = autodiff::derive_backward(problem_, saved_, outputs);
  Ints sources;
  std::ranges::copy_if(saved_.sources, std::back_inserter(sources), [&](int64_t i) { return i < request_.inputs; });
  Graph graph = with_varying_inputs(derived.graph, derived.graph.outputs, sources);
  return {std::move(graph), sources, derived.reached};
}

/// A copy of `graph` that gives `outputs`. Each varying parameter becomes a further input, and is added to `sources`.
/// The passes fold into parameters only, so forward has been through them by now.
Graph Differentiated::with_varying_inputs(const Graph& graph, const Values& outputs, Ints& sources) const {
  int64_t inputs = std::ranges::count_if(graph.nodes(), [](const auto& node) { return node->op == Op::input; });
  Graph result;
  const auto translated = [&](Values values) {
    for (Value& value : values) value.node = result.nodes()[value->id].get();
    return values;
  };
  for (const auto& node : graph.nodes()) {
    if (node->op == Op::parameter && std::ranges::count(request_.varying, problem_.sources.number_of(*node)) > 0) {
      sources.push_back(problem_.sources.number_of(*node));
      result.add(Op::input, {}, ops::Input{{inputs++, node->types[0].dtype, node->types[0].shape}}, node->origin);
    } else {
      result.add_copy(*node, translated(node->operands));
    }
  }
  result.outputs = translated(outputs);
  return result;
}

}  // namespace boxwright
