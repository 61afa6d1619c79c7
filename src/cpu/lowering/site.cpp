#include "cpu/lowering/site.h"

#include <algorithm>

namespace boxwright::cpu {

using StorageKind = loops::Storage::Kind;

int64_t Operand::count(Frame& frame, int64_t first, int64_t omitted) const {
  int64_t product = 1;
  for (int64_t axis = first; axis < std::ssize(shape) - omitted; ++axis) product *= size(frame, axis);
  return product;
}

int Lowering::add_constant(Value value, Recipe::Pack pack, std::string layout) {
  program.buffers.push_back({.kind = Buffer::Kind::constant, .index = static_cast<int>(program.recipes.size())});
  program.recipes.push_back({extract(graph, {value}, false), std::move(pack), std::move(layout)});
  return static_cast<int>(program.buffers.size()) - 1;
}

int Lowering::buffer_of(int storage) {
  if (const auto found = buffers.find(storage); found != buffers.end()) return found->second;
  auto [kind, value] = schedule.storages[storage];
  if (kind == StorageKind::constant) return buffers[storage] = add_constant(value, {}, {});

  Buffer buffer{.dtype = value.dtype()};
  if (kind == StorageKind::input) {
    buffer.kind = Buffer::Kind::input;
    buffer.index = static_cast<int>(value->attributes.integer("index"));
  } else if (kind == StorageKind::output) {
    buffer.kind = Buffer::Kind::output;
    buffer.index = static_cast<int>(std::ranges::find(schedule.outputs, storage) - schedule.outputs.begin());
    value = graph.outputs[buffer.index];
  }
  buffer.shape = program.exprs.add_all(value.shape());
  program.buffers.push_back(std::move(buffer));
  return buffers[storage] = static_cast<int>(program.buffers.size()) - 1;
}

int Site::use(int storage) { return step_.buffers.emplace_back(lowering_.buffer_of(storage)); }

Operand Site::operand(const loops::Location& location, Value value) {
  return {use(location.storage), slot(location.offset * byte_size(value.dtype())),
          lowering_.program.exprs.add_all(value.shape())};
}

Operand Site::input(size_t position) { return operand(task_.inputs[position], node.operands[position]); }

std::optional<Operand> Site::optional_input(size_t position) {
  return position < node.operands.size() ? std::optional(input(position)) : std::nullopt;
}

Operand Site::output(int position) { return operand({task_.outputs[position]}, node.result(position)); }

Operand Site::zeroed_output() {
  Operand result = output();
  lowering_.program.buffers[result.buffer].zeroed = true;
  return result;
}

Site::Packed Site::packed_input(size_t position, const Pack& pack, const std::string& layout, const Expr& floats) {
  const int storage = task_.inputs[position].storage;
  const loops::Storage& holder = lowering_.schedule.storages[storage];
  if (holder.kind == StorageKind::constant && holder.value == node.operands[position]) {
    const auto [entry, is_new] = lowering_.packed.try_emplace({storage, layout});
    const auto pack_apart = [pack](const Tensor& tensor, Workers& workers) { return pack(tensor, workers, {}); };
    if (is_new) entry->second = lowering_.add_constant(holder.value, pack_apart, layout);
    return [buffer = step_.buffers.emplace_back(entry->second)](Frame& frame) {
      return std::shared_ptr<const void>(std::shared_ptr<const void>(), frame.data(buffer));
    };
  }
  const int room = step_.buffers.emplace_back(static_cast<int>(lowering_.program.buffers.size()));
  lowering_.program.buffers.push_back({.shape = {slot(floats)}});
  return [weight = input(position), pack, room, room_size = slot(floats)](Frame& frame) {
    Tensor tensor{.data = weight.data(frame)};
    for (const Slot size : weight.shape) tensor.shape.push_back(frame.integer(size));
    tensor.strides = dense_strides(tensor.shape);
    return pack(tensor, frame.workers(),
                std::span(reinterpret_cast<float*>(frame.data(room)), frame.integer(room_size)));
  };
}

}  // namespace boxwright::cpu
