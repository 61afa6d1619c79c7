#include "lowering/region_program.h"

#include <algorithm>
#include <set>

#include "ir/ops.h"

namespace boxwright {
namespace {

void note_symbols(const Expr& e, std::set<Expr>& seen) {
  if (!seen.insert(e).second) return;
  for (const Expr& arg : e->args) note_symbols(arg, seen);
}

}  // namespace

RegionProgram::RegionProgram(const Region& region, Program program, Program& outer)
    : program_(std::move(program)), plan_(program_) {
  scope_.first_constant = std::ssize(outer.recipes);
  for (ConstantRecipe& recipe : std::exchange(program_.recipes, {})) outer.recipes.push_back(std::move(recipe));

  std::set<Expr> parts;
  for (const Expr& e : region.outer_exprs()) note_symbols(e, parts);
  for (const Expr& e : parts) {
    if (e.is_symbol()) scope_.symbols.emplace_back(outer.exprs.add(e), program_.exprs.add(e));
  }
  for (const auto& node : region.graph().nodes()) {
    if (node->op == Op::iteration) scope_.iterations.push_back(program_.exprs.add(node->as<ops::Iteration>().defines));
  }
}

ExecutionFrame RegionProgram::frame_within(ExecutionFrame& outer, int64_t iteration) const {
  return {program_, plan_, outer, scope_, iteration};
}

bool RegionProgram::wants_zeros(int64_t output) const {
  return std::ranges::any_of(program_.buffers, [&](const Buffer& buffer) {
    return buffer.kind == Buffer::Kind::output && buffer.index == output && buffer.zeroed;
  });
}

}  // namespace boxwright
