#include "lowering/lowering.h"

#include <algorithm>

#include "ir/ops.h"

namespace boxwright {

using StorageKind = loops::Storage::Kind;

Lowering::Lowering(const Graph& graph, bool fold_constants, int64_t kept, loops::TakesPitch takes_pitch)
    : schedule(loops::schedule(graph, fold_constants ? loops::Constants::fold : loops::Constants::compute, kept,
                               takes_pitch)),
      folds_constants(fold_constants),
      graph_(graph) {
  // An input that no step reads still gives its sizes.
  for (int storage = 0; storage < std::ssize(schedule.storages); ++storage) {
    if (schedule.storages[storage].kind == StorageKind::input) buffer_of(storage);
  }
}

int Lowering::add_buffer(Buffer buffer) {
  program.buffers.push_back(std::move(buffer));
  return static_cast<int>(program.buffers.size()) - 1;
}

int Lowering::add_constant(Value value, ConstantRecipe::Pack pack, std::string layout) {
  program.recipes.push_back({extract(graph_, {value}, false), std::move(pack), std::move(layout)});
  return add_buffer({.kind = Buffer::Kind::constant, .index = static_cast<int>(program.recipes.size()) - 1});
}

int Lowering::add_temporary(DType dtype, const Expr& count) {
  return add_buffer({.dtype = dtype, .shape = {program.exprs.add(count)}});
}

int Lowering::buffer_of(int storage) {
  if (const auto found = buffers_.find(storage); found != buffers_.end()) return found->second;
  auto [kind, value] = schedule.storages[storage];
  if (kind == StorageKind::constant) return buffers_[storage] = add_constant(value, {}, {});

  Buffer buffer{.dtype = value.dtype()};
  if (kind == StorageKind::input) {
    buffer.kind = Buffer::Kind::input;
    buffer.index = static_cast<int>(value->as<ops::Source>().index);
  } else if (kind == StorageKind::output) {
    buffer.kind = Buffer::Kind::output;
    buffer.index = static_cast<int>(std::ranges::find(schedule.outputs, storage) - schedule.outputs.begin());
    value = graph_.outputs[buffer.index];
  }
  buffer.shape = program.exprs.add_all(value.shape());
  return buffers_[storage] = add_buffer(std::move(buffer));
}

int Lowering::packed_buffer_of(int storage, const ConstantRecipe::Pack& pack, const std::string& layout) {
  const auto [entry, is_new] = packed_.try_emplace({storage, layout});
  if (is_new) entry->second = add_constant(schedule.storages[storage].value, pack, layout);
  return entry->second;
}

BufferView Lowering::view_of(const loops::Location& location, const Type& type) {
  return {buffer_of(location.storage), program.exprs.add(location.offset * byte_size(type.dtype)), type.dtype,
          program.exprs.add_all(type.shape)};
}

bool Lowering::absorb(const Node& node) {
  if (node.op == Op::iteration) return true;
  if (node.op == Op::given) {
    program.given.push_back(program.exprs.add(node.as<ops::Given>().defines));
    return true;
  }
  if (const auto* guard = node.attributes.find<ops::Guard>()) {
    program.checks.push_back({.condition = program.exprs.add(guard->condition), .origin = node.origin});
    return true;
  }
  const auto* require = node.attributes.find<ops::Require>();
  if (!require) return false;
  program.checks.push_back({.condition = program.exprs.add(require->condition),
                            .is_guard = false,
                            .message = require->message,
                            .values = program.exprs.add_all(require->values),
                            .origin = node.origin,
                            .follows_inner_guards = follows_inner_guards});
  return true;
}

Program Lowering::finish() && {
  for (size_t i = 0; i < schedule.kept.size(); ++i) {
    program.kept.push_back(view_of(schedule.kept[i], graph_.outputs[schedule.outputs.size() + i].type()));
  }
  return std::move(program);
}

}  // namespace boxwright
