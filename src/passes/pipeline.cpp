#include "passes/pipeline.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "ir/error.h"
#include "ir/verify.h"
#include "passes/fault_hook.h"
#include "passes/passes.h"

namespace boxwright::passes {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  std::optional<Purpose> only_for;
};

constexpr auto kPipeline = std::to_array<Pass>({
    {"remove_dead_code", remove_dead_code},
    {"remove_gradient_marks", remove_gradient_marks, Purpose::running},
    // Early: the other passes, and the kernels, know no half type.
    {"widen_halves", widen_halves},
    {"simplify_views", simplify_views},
    // The passes from here on count uses, which are only right once duplicates are merged.
    {"merge_common_nodes", merge_common_nodes},
    // Before folding and fusion: they look for a layer directly under its user, with no permute between.
    {"sink_permutes", sink_permutes},
    {"simplify_views", simplify_views},
    // A trained weight would be permuted in every call, and is larger than the map.
    {"permute_linear_weights", permute_linear_weights, Purpose::running},
    // Before epilogues: a scale cannot pass a residual or a clamp.
    {"fold_norms", fold_norms},
    // Before epilogues too: siblings may differ in theirs.
    {"merge_narrow_layers", merge_narrow_layers},
    {"fuse_epilogues", fuse_epilogues, Purpose::running},
    {"fuse_differentiable_epilogues", fuse_differentiable_epilogues, Purpose::differentiating},
    {"scale_softmax", scale_softmax, Purpose::running},
    // This leaves a sigmoid with only a gather to read it, for the next pass.
    {"compare_logits", compare_logits},
    {"hoist_gathers", hoist_gathers},
    // After epilogues: an activation between two convolutions would end the chain.
    {"sparsify_convolutions", sparsify_convolutions, Purpose::running},
    {"limit_nms", limit_nms},
    {"limit_sorts", limit_sorts},
    {"limit_rounding", limit_rounding, Purpose::differentiating},
    // A head that is shared by several levels has been folded once for each.
    {"merge_common_nodes", merge_common_nodes},
    // Last: it tells a shared weight by its being one value.
    {"group_shared_layers", group_shared_layers},
});

}  // namespace

bool verification_wanted() {
  const char* setting = std::getenv("BOXWRIGHT_VERIFY");
  return setting && std::string_view(setting) == "1";
}

std::vector<std::string_view> pass_names(Purpose purpose) {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPipeline) {
    if (pass.only_for.value_or(purpose) == purpose) names.push_back(pass.name);
  }
  return names;
}

Graph run_pass(std::string_view name, const Graph& graph) {
  const auto* pass = std::ranges::find(kPipeline, name, &Pass::name);
  ensure(pass != kPipeline.end(), "no pass is named ", name);
  try {
    Graph result = pass->run(graph);
    if (const auto hook = fault_hook.load()) hook(name, graph, result);
    if (verification_wanted()) verify(result);
    return result;
  } catch (const Error& error) {
    fail(error.kind, "pass ", name, ": ", error.what());
  }
}

Graph optimise(const Graph& graph, Purpose purpose) {
  verify(graph);
  const std::vector<std::string_view> names = pass_names(purpose);
  Graph current = run_pass(names[0], graph);
  for (const std::string_view name : tail(names, 1)) current = run_pass(name, current);
  return current;
}

}  // namespace boxwright::passes
