// A stored value is written straight to where it belongs: each piece of a concat or an overwrite is a loop of its own
// into part of the destination, and a view of something stored is an offset where its elements are already in order.
#include "loops/schedule.h"

#include <algorithm>

#include "ir/op_table.h"
#include "ir/ops.h"
#include "loops/fusion_plan.h"
#include "loops/indexing.h"
#include "loops/loop_builder.h"

namespace boxwright::loops {
namespace {

/// With fewer rows to fold and fewer columns after them than these, a reduction is quicker column by column.
constexpr int64_t kFewestRows = 64;
constexpr int64_t kNarrowestColumns = 16;
constexpr int64_t kMostPlanes = 4;

/// Where the elements of a value are to be written.
struct Destination {
  int storage = 0;
  Expr offset;
  Shape strides;
  Ints depth;  // How far in each axis is in memory, which is the order that loops take.
  bool is_written = false;
};

Destination dense(int storage, const Expr& offset, const Shape& shape) {
  return {storage, offset, row_major_strides(shape), axis_range(0, std::ssize(shape))};
}

/// Whether a value has no formula for one element, and is built in memory part by part.
bool is_assembled(Value value) { return value.is(Op::concat) || value.is(Op::overwrite) || value.is(Op::scatter); }

class Scheduler {
 public:
  Scheduler(const Graph& graph, Constants constants)
      : graph_(graph), folding_(constants == Constants::fold), stored_(choose_stored(graph)) {}

  Schedule run(int64_t kept) {
    for (const auto& node : graph_.nodes()) {
      if (is_constant(*node)) continue;
      if (node->op == Op::input || node->op == Op::argument) {
        locations_[node->result()] = {add_storage(Storage::Kind::input, node->result())};
      } else if (!has_trait(node->op, kInLoops)) {
        add_kernel(*node);
      } else if (stored_[node->id]) {
        store(node->result());
      }
    }
    const int64_t returned = std::ssize(graph_.outputs) - kept;
    for (const Value value : tail(graph_.outputs, returned)) keep(value);
    for (const Value output : part(graph_.outputs, 0, returned)) add_output(output);
    return std::move(schedule_);
  }

 private:
  bool is_constant(const Node& node) const {
    return node.op == Op::parameter || node.op == Op::constant || (folding_ && node.constant);
  }

  int add_storage(Storage::Kind kind, Value value) {
    schedule_.storages.push_back({kind, value});
    return static_cast<int>(schedule_.storages.size()) - 1;
  }

  void add_kernel(const Node& node) {
    Task task{.node = &node};
    for (const Value operand : node.operands) task.inputs.push_back(store(operand));
    for (const Value result : node.results()) {
      task.outputs.push_back(add_storage(Storage::Kind::temporary, result));
      locations_[result] = {task.outputs.back()};
    }
    schedule_.tasks.push_back(std::move(task));
  }

  void keep(Value value) {
    Location location = store(value);
    if (schedule_.storages[location.storage].kind != Storage::Kind::temporary) {
      location = {add_storage(Storage::Kind::temporary, value)};
      write(value, dense(location.storage, 0, value.shape()));
    }
    schedule_.kept.push_back(location);
  }

  void add_output(Value output) {
    const Location location = store(output);
    int storage = location.storage;
    const Storage holder = schedule_.storages[storage];
    // The caller may write to an output, so it shares nothing with a kept value.
    if (holder.kind != Storage::Kind::temporary ||
        std::ranges::count(schedule_.kept, storage, &Location::storage) > 0 ||
        element_count(holder.value.shape()) != element_count(output.shape())) {
      storage = add_storage(Storage::Kind::output, output);
      write(output, dense(storage, 0, output.shape()));
    }
    schedule_.storages[storage].kind = Storage::Kind::output;
    schedule_.outputs.push_back(storage);
  }

  /// Whether loops read `value` from memory, even if nothing has put it there yet.
  bool is_loaded(Value value) const {
    if (!is_constant(*value.node)) return stored_[value->id] || locations_.contains(value);
    // Folding a broadcast would trade no work for much memory.
    return !value.is(Op::scalar) && !value.is(Op::iota) && !is_affine_view(*value.node);
  }

  std::optional<Location> locate(Value value) {
    return is_loaded(value) || is_assembled(value) ? std::optional(store(value)) : std::nullopt;
  }

  Location store(Value value) {
    if (const auto found = locations_.find(value); found != locations_.end()) return found->second;
    if (is_constant(*value.node)) return locations_[value] = {add_storage(Storage::Kind::constant, value)};
    if (const auto location = alias(value)) return locations_[value] = *location;

    const int storage = add_storage(Storage::Kind::temporary, value);
    if (has_trait(value->op, kReduction)) {
      write_reduction(*value.node, storage);
    } else if (value.is(Op::reshape)) {
      write(value->operands[0], dense(storage, 0, value->operands[0].shape()));
    } else {
      write_parts(value, dense(storage, 0, value.shape()), true);
    }
    return locations_[value] = {storage};
  }

  /// Where a view already lies in memory, if it does.
  std::optional<Location> alias(Value view) {
    if (!has_trait(view->op, kView)) return std::nullopt;
    Value source = view.is(Op::reshape) ? view->operands[0] : view;
    Shape index = index_variables(source.shape());
    const Expr in_order = dot(index, row_major_strides(source.shape()));
    while (source == view || !is_loaded(source)) {
      if (!is_affine_view(*source.node)) return std::nullopt;
      index = operand_index(*source.node, index);
      source = source->operands[0];
    }
    const AffineParts gap = affine_parts(dot(index, row_major_strides(source.shape())) - in_order);
    if (!gap.strides.empty()) return std::nullopt;
    const Location base = store(source);
    return Location{base.storage, base.offset + gap.offset};
  }

  LoopBuilder start_loop(const Shape& shape, const Ints& order) {
    return {shape, order, [this](Value value) { return locate(value); }};
  }

  void write(Value value, const Destination& to) { write_parts(value, to, !is_loaded(value)); }

  void write_parts(Value value, const Destination& to, bool computing) {
    const Node& node = *value.node;
    if (computing && value.is(Op::concat)) return write_concat(node, to);
    if (computing && value.is(Op::overwrite)) return write_overwrite(node, to);
    if (computing && value.is(Op::scatter)) return write_scatter(node, to);
    if (computing && value.is(Op::permute)) return write_permuted(node, to);
    if (computing && value.is(Op::reshape) && differ_only_in_unit_axes(value.shape(), node.operands[0].shape())) {
      return write(node.operands[0], with_unit_axes_of(node.operands[0].shape(), value.shape(), to));
    }

    Ints order = axis_range(0, value.rank());
    std::ranges::stable_sort(order, {}, [&](int64_t axis) { return to.depth[axis]; });
    LoopBuilder loop = start_loop(value.shape(), order);
    const Register result = computing ? loop.compute(value, loop.index()) : loop.read(value, loop.index());
    schedule_.tasks.push_back(loop.store(node, result, to.storage, to.offset + dot(loop.index(), to.strides)));
    schedule_.tasks.back().overwrites = to.is_written;
  }

  static Destination with_unit_axes_of(const Shape& wanted, const Shape& shape, const Destination& to) {
    Destination result{to.storage, to.offset, Shape(wanted.size(), 0), Ints(wanted.size(), 0), to.is_written};
    const Ints from = non_unit_axes(shape);
    const Ints into = non_unit_axes(wanted);
    for (size_t i = 0; i < from.size(); ++i) {
      result.strides[into[i]] = to.strides[from[i]];
      result.depth[into[i]] = to.depth[from[i]];
    }
    return result;
  }

  void write_permuted(const Node& node, const Destination& to) {
    const Value source = node.operands[0];
    const Ints back = inverse_order(node.as<ops::Permute>().order);
    Destination inner{to.storage, to.offset, permuted(to.strides, back), permuted(to.depth, back), to.is_written};
    // Interleaving a few planes, such as a photo's colours, is quicker plane by plane than pixel by pixel.
    const Expr& run = source.shape()[std::ranges::max_element(inner.depth) - inner.depth.begin()];
    if (less_equal(run, kMostPlanes).is_true()) inner.depth = axis_range(0, source.rank());
    write(source, inner);
  }

  void write_concat(const Node& node, Destination to) {
    const int64_t axis = node.as<ops::Concat>().axis;
    for (const Value piece : node.operands) {
      write(piece, to);
      to.offset = to.offset + piece.shape()[axis] * to.strides[axis];
    }
  }

  void write_overwrite(const Node& node, Destination to) {
    write(node.operands[0], to);
    to.offset = to.offset + dot(node.as<ops::Overwrite>().starts, to.strides);
    for (size_t axis = 0; axis < to.strides.size(); ++axis) {
      to.strides[axis] = to.strides[axis] * node.as<ops::Overwrite>().steps[axis];
    }
    to.is_written = true;
    write(node.operands[1], to);
  }

  void write_scatter(const Node& node, const Destination& to) {
    write(node.operands[0], to);
    const Value values = node.operands[1];
    LoopBuilder loop = start_loop(values.shape(), axis_range(0, values.rank()));
    const Register result = loop.read(values, loop.index());
    const Shape target = loop.selected_index(node, tail(node.operands, 2), loop.index());
    schedule_.tasks.push_back(loop.scatter(node, result, {to.storage, to.offset}, to.strides, target));
    schedule_.tasks.back().overwrites = true;
  }

  void write_reduction(const Node& node, int storage) {
    const Value x = node.operands[0];
    const Ints axes = node.as<ops::Reduce>().axes;
    Ints inner = axis_range(axes.empty() ? x.rank() : axes.back() + 1, x.rank());
    const auto fewer = [&](const Ints& some, int64_t limit) {
      return less(element_count(permuted(x.shape(), some)), limit).is_true();
    };
    if (fewer(axes, kFewestRows) && fewer(inner, kNarrowestColumns)) inner.clear();
    Ints outer = axis_range(0, x.rank() - std::ssize(inner));
    std::erase_if(outer, [&](int64_t axis) { return std::ranges::binary_search(axes, axis); });

    LoopBuilder loop = start_loop(x.shape(), joined(joined(outer, axes), inner));
    const auto first = static_cast<int>(outer.size());
    const Reduction reduction{node.op, first, first + static_cast<int>(axes.size())};
    const Register result = loop.read(x, loop.index());
    schedule_.tasks.push_back(loop.reduce(node, result, storage, reduction));
  }

  const Graph& graph_;
  bool folding_;
  std::vector<bool> stored_;
  std::map<Value, Location> locations_;
  Schedule schedule_;
};

}  // namespace

Schedule schedule(const Graph& graph, Constants constants, int64_t kept) {
  return Scheduler(graph, constants).run(kept);
}

}  // namespace boxwright::loops
