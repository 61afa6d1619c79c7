#include "cpu/lowering/step_builder.h"

#include <algorithm>

#include "ir/op_table.h"

namespace boxwright::cpu {

using StorageKind = loops::Storage::Kind;

int64_t Operand::count(ExecutionFrame& frame, int64_t first, int64_t omitted) const {
  int64_t product = 1;
  for (int64_t axis = first; axis < std::ssize(shape) - omitted; ++axis) product *= size(frame, axis);
  return product;
}

int StepBuilder::use(int storage) { return step_.buffers.emplace_back(lowering_.buffer_of(storage)); }

Operand StepBuilder::operand(const loops::Location& location, Value value) {
  const BufferView view = lowering_.view_of(location, value.type());
  step_.buffers.push_back(view.buffer);
  return {view, location.pitch};
}

Operand StepBuilder::input(size_t position) {
  const DType dtype = node.operands[position].dtype();
  if (dtype != DType::f32 && (position == 0 || is_float(dtype))) {
    unsupported(name_of(node.op), ": the CPU has no kernel for ", dtype);
  }
  return input_of_any_dtype(position);
}

Operand StepBuilder::input_of_any_dtype(size_t position) {
  return operand(task_.inputs[position], node.operands[position]);
}

std::optional<Operand> StepBuilder::optional_input(size_t position) {
  return position < node.operands.size() ? std::optional(input(position)) : std::nullopt;
}

Operand StepBuilder::output(int position) {
  return operand(task_.piece.value_or(loops::Location{task_.outputs[position]}), node.result(position));
}

bool StepBuilder::is_read_only_by(std::span<const StepBuilder> readers) const {
  const loops::Schedule& schedule = lowering_.schedule;
  const int storage = task_.outputs[0];
  const auto holds_it = [&](const std::vector<loops::Location>& locations) {
    return std::ranges::count(locations, storage, &loops::Location::storage) > 0;
  };
  const auto is_other_reader = [&](const loops::Task& task) {
    return holds_it(task.inputs) &&
           std::ranges::none_of(readers, [&](const StepBuilder& reader) { return &reader.task_ == &task; });
  };
  return !task_.piece && schedule.storages[storage].kind == StorageKind::temporary && !holds_it(schedule.kept) &&
         std::ranges::none_of(schedule.tasks, is_other_reader);
}

Operand StepBuilder::zeroed_output() {
  Operand result = output();
  lowering_.program.buffers[result.buffer].zeroed = true;
  return result;
}

StepBuilder::Packed StepBuilder::packed_input(size_t position, const Pack& pack, const std::string& layout,
                                              const Expr& floats) {
  const int storage = task_.inputs[position].storage;
  const loops::Storage& holder = lowering_.schedule.storages[storage];
  if (holder.kind == StorageKind::constant && holder.value == node.operands[position]) {
    const auto pack_apart = [pack](const Tensor& tensor, Device& device) {
      return pack(tensor, workers_of(device), {});
    };
    return [buffer = step_.buffers.emplace_back(lowering_.packed_buffer_of(storage, pack_apart, layout))](
               ExecutionFrame& frame) {
      return std::shared_ptr<const void>(std::shared_ptr<const void>(), frame.data(buffer));
    };
  }
  const int room = step_.buffers.emplace_back(lowering_.add_temporary(DType::f32, floats));
  return [weight = input(position), pack, room, room_size = slot(floats)](ExecutionFrame& frame) {
    return pack(frame.tensor(weight), workers_of(frame),
                std::span(reinterpret_cast<float*>(frame.data(room)), frame.integer(room_size)));
  };
}

}  // namespace boxwright::cpu
