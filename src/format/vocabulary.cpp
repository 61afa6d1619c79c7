#include "format/vocabulary.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::format {
namespace {

/// An op that is not listed has no attributes. Entries may be added, but never removed or given another meaning.
bool allows(Op op, std::string_view attribute) {
  static const std::map<Op, std::set<std::string_view>> kAttributes{
      {Op::input, {"dtype", "index", "shape"}},
      {Op::parameter, {"dtype", "index", "shape"}},
      {Op::constant, {"data", "dtype", "shape"}},
      {Op::scalar, {"dtype", "value"}},
      {Op::iota, {"size"}},
      {Op::cast, {"dtype", "implicit"}},
      {Op::reshape, {"shape"}},
      {Op::permute, {"order"}},
      {Op::expand, {"shape"}},
      {Op::slice, {"axis", "size", "start", "step"}},
      {Op::concat, {"axis"}},
      {Op::overwrite, {"starts", "steps"}},
      {Op::gather, {"from_end"}},
      {Op::scatter, {"accumulate", "from_end"}},
      {Op::conv, {"dilation", "groups", "padding", "stride"}},
      {Op::conv_transpose, {"dilation", "groups", "output_padding", "padding", "stride"}},
      {Op::attention, {"blind_zeros", "causal", "scale"}},
      {Op::max_pool, {"dilation", "kernel", "padding", "size", "stride"}},
      {Op::avg_pool, {"count_padding", "dilation", "divisor", "kernel", "padding", "size", "stride"}},
      {Op::adaptive_avg_pool, {"size"}},
      {Op::resize_nearest, {"exact", "scales", "size"}},
      {Op::resize_bilinear, {"align_corners", "scales", "size"}},
      {Op::group_norm, {"epsilon", "groups"}},
      {Op::layer_norm, {"epsilon"}},
      {Op::top_k, {"k", "largest"}},
      {Op::nonzero, {"defines"}},
      {Op::nms, {"defines", "threshold"}},
      {Op::roi_align, {"aligned", "position_sensitive", "sampling", "scales", "size"}},
      {Op::roi_pool, {"position_sensitive", "scale", "size"}},
      {Op::paste_masks, {"size"}},
      {Op::paste_sampled, {"size", "threshold"}},
      {Op::item, {"defines"}},
      {Op::guard, {"condition"}},
      {Op::require, {"condition", "message", "values"}},
  };
  if (has_trait(op, kReduction)) return attribute == "axes" || attribute == "ascending";
  return kAttributes.contains(op) && kAttributes.at(op).contains(attribute);
}

}  // namespace

void check_vocabulary(const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    if (has_trait(node->op, kUnsaved)) bad_input("a saved model cannot hold ", name_of(node->op));
    for (const auto& attribute : node->attributes.items()) {
      if (!allows(node->op, attribute.first)) bad_input(name_of(node->op), " has no attribute '", attribute.first, "'");
    }
    if (has_trait(node->op, kResidual) && node->operands.size() != 3) bad_input(name_of(node->op), " takes 3 operands");
  }
}

}  // namespace boxwright::format
