#include "import/tensors.h"

#include <algorithm>

#include "ir/error.h"

namespace boxwright::import {
namespace {

/// The axes that a view leaves alone at either end lie where they did. Those between lie where their source began.
Ints reshaped_order(const Ints& order, const Shape& from, const Shape& to) {
  Ints sources = non_unit_axes(from);
  Ints pieces = non_unit_axes(to);
  const Ints places = inverse_order(order);
  Ints depths(to.size(), -1);
  while (!sources.empty() && !pieces.empty() && from[sources.back()] == to[pieces.back()]) {
    depths[pieces.back()] = places[sources.back()];
    sources.pop_back();
    pieces.pop_back();
  }
  size_t source = 0;
  for (size_t i = 0; i < pieces.size() && !sources.empty(); ++i) {
    depths[pieces[i]] = places[sources[source]];
    if (source == i && source + 1 < sources.size() && from[sources[source]] == to[pieces[i]]) ++source;
  }
  Ints axes = axis_range(0, std::ssize(to));
  std::ranges::stable_sort(axes, {}, [&](int64_t axis) { return depths[axis]; });
  return axes;
}

}  // namespace

Value Tensors::create(Value contents, bool contiguous) {
  const int64_t index = std::ssize(storages_);
  storages_.push_back({.contents = contents, .contiguous = contiguous, .family = index});
  return views.add(Op::parameter, {}, {{"index", index}, {"dtype", contents.dtype()}, {"shape", contents.shape()}});
}

Value Tensors::create_result(Value contents, bool contiguous, const Ints& order) {
  const Value tensor = create(contents, contiguous);
  storages_.back().order = order;
  storages_.back().allocated = true;
  return tensor;
}

Value Tensors::create_maybe_alias(Value contents, Value source, bool contiguous, const Ints& order) {
  const Value tensor = create(contents, contiguous);
  storages_.back().order = order;
  storages_.back().family = storages_[storage_of(source)].family;
  return tensor;
}

int64_t Tensors::storage_of(Value tensor) const {
  return tensor.is(Op::parameter) ? tensor->attributes.integer("index") : storage_of(tensor->operands[0]);
}

bool Tensors::is_contiguous(Value tensor) const {
  if (non_unit_axes(tensor.shape()).empty()) return true;
  if (tensor.is(Op::parameter)) return storages_[storage_of(tensor)].contiguous;
  const Value source = tensor->operands[0];
  if (tensor.is(Op::slice)) {
    const bool leading = non_unit_axes(part(source.shape(), 0, tensor->attributes.integer("axis"))).empty();
    return leading && tensor->attributes.integer("step") == 1 && is_contiguous(source);
  }
  return (tensor.is(Op::reshape) || tensor.is(Op::detach)) && is_contiguous(source);
}

Ints Tensors::memory_order(Value tensor) const {
  if (tensor.is(Op::parameter)) {
    const Ints& order = storages_[storage_of(tensor)].order;
    return std::ssize(order) == tensor.rank() ? order : axis_range(0, tensor.rank());
  }
  const Value source = tensor->operands[0];
  Ints inner = memory_order(source);
  if (tensor.is(Op::permute)) return permuted(inverse_order(tensor->attributes.integers("order")), inner);
  return tensor.is(Op::reshape) ? reshaped_order(inner, source.shape(), tensor.shape()) : inner;
}

bool Tensors::starts_its_memory(Value tensor) const {
  return tensor.is(Op::parameter)
             ? storages_[storage_of(tensor)].allocated
             : (tensor.is(Op::reshape) || tensor.is(Op::detach)) && starts_its_memory(tensor->operands[0]);
}

bool Tensors::was_written(Value tensor) const {
  const Storage& storage = storages_[storage_of(tensor)];
  return storage.version > 0 || storage.uncertain;
}

Value Tensors::read(Value tensor) {
  const Storage& storage = storages_[storage_of(tensor)];
  if (storage.uncertain) {
    unsupported("a tensor is used after an in-place write to the result or source of reshape(), flatten() or ",
                "contiguous(), which share memory for some strides and not for others, or of diagonal(), unfold() or ",
                "as_strided(); use view() or clone()");
  }
  if (tensor.is(Op::parameter)) return storage.contents;
  if (const auto found = reads_.find(tensor); found != reads_.end() && found->second.first == storage.version) {
    return found->second.second;
  }
  const Value contents = builder_.add(tensor->op, {read(tensor->operands[0])}, tensor->attributes);
  reads_.insert_or_assign(tensor, std::pair(storage.version, contents));
  return contents;
}

void Tensors::write(Value tensor, Value contents) {
  ensure(contents.type() == tensor.type(), "cannot write ", contents.type(), " to ", tensor.type());
  if (tensor.is(Op::parameter)) {
    Storage& written = storages_[storage_of(tensor)];
    for (Storage& other : storages_) other.uncertain |= other.family == written.family && &other != &written;
    written.contents = contents;
    ++written.version;
    return;
  }

  const Value source = tensor->operands[0];
  // The elements change, and the source keeps its history.
  if (tensor.is(Op::detach)) return write(source, builder_.add(Op::detach, {contents, read(source)}));
  if (tensor.is(Op::reshape)) return write(source, builder_.reshape(contents, source.shape()));
  if (tensor.is(Op::permute)) {
    return write(source, builder_.permute(contents, inverse_order(tensor->attributes.integers("order"))));
  }
  if (tensor.is(Op::expand)) unsupported("an in-place write to an expanded tensor; clone() it first");

  const int64_t axis = tensor->attributes.integer("axis");
  Shape starts(tensor.rank(), 0);
  Ints steps(tensor.rank(), 1);
  starts[axis] = tensor->attributes.expr("start");
  steps[axis] = tensor->attributes.integer("step");
  write(source, builder_.add(Op::overwrite, {read(source), contents}, {{"starts", starts}, {"steps", steps}}));
}

}  // namespace boxwright::import
