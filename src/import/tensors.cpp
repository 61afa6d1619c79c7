#include "import/tensors.h"

#include <algorithm>

#include "ir/error.h"
#include "ir/ops.h"

namespace boxwright::import {

Value Tensors::create(Value contents, bool contiguous) {
  const int64_t index = std::ssize(memory_.storages);
  memory_.storages.push_back({.contents = contents, .contiguous = contiguous, .families = {index}});
  return views.add(Op::parameter, {}, ops::Parameter{{index, contents.dtype(), contents.shape()}});
}

Value Tensors::create_result(Value contents, bool contiguous) {
  const Value tensor = create(contents, contiguous);
  memory_.storages.back().allocated = true;
  return tensor;
}

Value Tensors::create_maybe_alias(Value contents, Value source, bool contiguous) {
  const Value tensor = create(contents, contiguous);
  memory_.storages.back().families = memory_.storages[storage_of(source)].families;
  return tensor;
}

int64_t Tensors::storage_of(Value tensor) const {
  return tensor.is(Op::parameter) ? tensor->as<ops::Source>().index : storage_of(tensor->operands[0]);
}

bool Tensors::is_contiguous(Value tensor) const {
  if (non_unit_axes(tensor.shape()).empty()) return true;
  if (tensor.is(Op::parameter)) return memory_.storages[storage_of(tensor)].contiguous;
  const Value source = tensor->operands[0];
  if (tensor.is(Op::slice)) {
    const auto& slice = tensor->as<ops::Slice>();
    return non_unit_axes(part(source.shape(), 0, slice.axis)).empty() && slice.step == 1 && is_contiguous(source);
  }
  return (tensor.is(Op::reshape) || tensor.is(Op::detach)) && is_contiguous(source);
}

bool Tensors::starts_its_memory(Value tensor) const {
  return tensor.is(Op::parameter)
             ? memory_.storages[storage_of(tensor)].allocated
             : (tensor.is(Op::reshape) || tensor.is(Op::detach)) && starts_its_memory(tensor->operands[0]);
}

bool Tensors::was_written(Value tensor) const {
  const Storage& storage = memory_.storages[storage_of(tensor)];
  return storage.version > 0 || storage.uncertain;
}

bool Tensors::are_related(const Storage& a, const Storage& b) {
  return std::ranges::find_first_of(a.families, b.families) != a.families.end();
}

void Tensors::go_back_to(const Memory& memory) {
  const auto later = std::ranges::copy(memory.storages, memory_.storages.begin()).out;
  for (auto at = later; at != memory_.storages.end(); ++at) at->expired = !at->contents->constant;
  memory_.reads = memory.reads;
}

Value Tensors::read(Value tensor) {
  const Storage& storage = memory_.storages[storage_of(tensor)];
  if (storage.expired) unsupported("a tensor from within a branch or a loop is used after it");
  if (storage.uncertain) {
    unsupported("a tensor is used after an in-place write to the result or source of reshape(), flatten() or ",
                "contiguous(), which share memory for some strides and not for others, or of diagonal(), unfold() or ",
                "as_strided(), or to a tensor that only some branches copy; use view() or clone()");
  }
  if (tensor.is(Op::parameter)) return storage.contents;
  if (const auto found = memory_.reads.find(tensor);
      found != memory_.reads.end() && found->second.first == storage.version) {
    return found->second.second;
  }
  const Value contents = builder_.add(tensor->op, {read(tensor->operands[0])}, tensor->attributes);
  memory_.reads.insert_or_assign(tensor, std::pair(storage.version, contents));
  return contents;
}

void Tensors::write(Value tensor, Value contents) {
  ensure(contents.type() == tensor.type(), "cannot write ", contents.type(), " to ", tensor.type());
  if (tensor.is(Op::parameter)) {
    Storage& written = memory_.storages[storage_of(tensor)];
    if (written.read_only)
      unsupported("an in-place write to a tensor that a loop has kept or handed on; clone() it first");
    for (Storage& other : memory_.storages) other.uncertain |= &other != &written && are_related(other, written);
    written.contents = contents;
    ++written.version;
    return;
  }

  const Value source = tensor->operands[0];
  // The elements change, and the source keeps its history.
  if (tensor.is(Op::detach)) return write(source, builder_.add(Op::detach, {contents, read(source)}));
  if (tensor.is(Op::reshape)) return write(source, builder_.reshape(contents, source.shape()));
  if (tensor.is(Op::permute)) {
    return write(source, builder_.permute(contents, inverse_order(tensor->as<ops::Permute>().order)));
  }
  if (tensor.is(Op::expand)) unsupported("an in-place write to an expanded tensor; clone() it first");

  const auto place = ops::Overwrite::of(tensor->as<ops::Slice>(), tensor.rank());
  write(source, builder_.add(Op::overwrite, {read(source), contents}, place));
}

}  // namespace boxwright::import
