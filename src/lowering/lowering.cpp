#include "lowering/lowering.h"

#include <algorithm>

namespace boxwright {

using StorageKind = loops::Storage::Kind;

Lowering::Lowering(const Graph& graph, bool fold_constants, int64_t kept)
    : schedule(loops::schedule(graph, fold_constants ? loops::Constants::fold : loops::Constants::compute, kept)),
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

int Lowering::add_constant(Value value, Recipe::Pack pack, std::string layout) {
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
    buffer.index = static_cast<int>(value->attributes.integer("index"));
  } else if (kind == StorageKind::output) {
    buffer.kind = Buffer::Kind::output;
    buffer.index = static_cast<int>(std::ranges::find(schedule.outputs, storage) - schedule.outputs.begin());
    value = graph_.outputs[buffer.index];
  }
  buffer.shape = program.exprs.add_all(value.shape());
  return buffers_[storage] = add_buffer(std::move(buffer));
}

int Lowering::packed_buffer_of(int storage, const Recipe::Pack& pack, const std::string& layout) {
  const auto [entry, is_new] = packed_.try_emplace({storage, layout});
  if (is_new) entry->second = add_constant(schedule.storages[storage].value, pack, layout);
  return entry->second;
}

bool Lowering::absorb(const Node& node) {
  if (node.op == Op::given) {
    program.given.push_back(program.exprs.add(node.attributes.expr("defines")));
    return true;
  }
  if (node.op != Op::guard && node.op != Op::require) return false;
  Check check{.condition = program.exprs.add(node.attributes.expr("condition")), .origin = node.origin};
  if (node.op == Op::require) {
    check.is_guard = false;
    check.message = node.attributes.text("message");
    check.values = program.exprs.add_all(node.attributes.exprs("values"));
  }
  program.checks.push_back(std::move(check));
  return true;
}

Program Lowering::finish() && {
  ExprTable& exprs = program.exprs;
  for (size_t i = 0; i < schedule.kept.size(); ++i) {
    const Value value = graph_.outputs[schedule.outputs.size() + i];
    program.kept.push_back({buffer_of(schedule.kept[i].storage),
                            exprs.add(schedule.kept[i].offset * byte_size(value.dtype())), value.dtype(),
                            exprs.add_all(value.shape())});
  }
  return std::move(program);
}

}  // namespace boxwright
