// A stored value is written straight to where it belongs: each piece of a concat or an overwrite is a loop of its own
// into part of the destination, and a view of something stored is an offset where its elements are already in order.
// Where kernels take a pitch, they read slices of the last axis in place, and write their pieces of a concat
// themselves.
#include "loops/schedule.h"

#include <algorithm>

#include "ir/indexing.h"
#include "ir/op_table.h"
#include "ir/ops.h"
#include "loops/fusion_plan.h"
#include "loops/loop_builder.h"
#include "loops/pieces.h"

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

Destination into(const Location& location, const Shape& shape) {
  return {location.storage, location.offset, location.strides(shape), axis_range(0, std::ssize(shape))};
}

/// Whether a value has no formula for one element, and is built in memory part by part.
bool is_assembled(Value value) { return value.is(Op::concat) || value.is(Op::overwrite) || value.is(Op::scatter); }

class Scheduler {
 public:
  Scheduler(const Graph& graph, Constants constants, TakesPitch takes_pitch)
      : graph_(graph),
        folding_(constants == Constants::fold),
        takes_pitch_(takes_pitch),
        stored_(choose_stored(graph)),
        pieces_(find_pieces(graph, stored_, takes_pitch)) {}

  Schedule run(int64_t kept) {
    for (const auto& node : graph_.nodes()) {
      if (is_constant(*node)) continue;
      if (const auto* require = node->attributes.find<ops::Require>()) required_.push_back(require->condition);
      if (node->op == Op::input || node->op == Op::argument) {
        locations_[node->result()] = {add_storage(Storage::Kind::input, node->result())};
      } else if (!has_trait(node->op, kInLoops)) {
        add_kernel(*node);
      } else if (stored_[node->id]) {
        place(node->result());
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
    for (int i = 0; i < std::ssize(node.operands); ++i) {
      task.inputs.push_back(takes_pitch_ && takes_pitch_(node, i) ? place(node.operands[i]) : store(node.operands[i]));
    }
    for (const Value result : node.results()) {
      const Location location = locations_[result] = home_of(result);
      task.outputs.push_back(location.storage);
      if (location.pitch != 0) task.piece = location;
    }
    schedule_.tasks.push_back(std::move(task));
  }

  /// Where a value is to be computed.
  Location home_of(Value value) {
    const auto piece = pieces_.find(value);
    const Value whole = piece != pieces_.end() ? piece->second.whole : value;
    const auto [home, is_new] = homes_.try_emplace(whole);
    if (is_new) home->second = add_storage(Storage::Kind::temporary, whole);
    if (whole == value) return {home->second};
    return {home->second, piece->second.first, whole.shape().back()->number.i};
  }

  void keep(Value value) {
    Location location = store(value);
    if (schedule_.storages[location.storage].kind != Storage::Kind::temporary) {
      location = {add_storage(Storage::Kind::temporary, value)};
      write(value, into({location.storage}, value.shape()));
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
      write(output, into({storage}, output.shape()));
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
    return is_loaded(value) || is_assembled(value) ? std::optional(place(value)) : std::nullopt;
  }

  /// Where a value lies dense, which may take a copy.
  Location store(Value value) {
    Location location = place(value);
    if (location.pitch == 0) return location;
    const auto [copy, is_new] = dense_copies_.try_emplace(value);
    if (is_new) {
      copy->second = add_storage(Storage::Kind::temporary, value);
      write(value, into({copy->second}, value.shape()));
    }
    return {copy->second};
  }

  /// Where a value lies, once it has been computed.
  Location place(Value value) {
    if (const auto found = locations_.find(value); found != locations_.end()) return found->second;
    if (is_constant(*value.node)) return locations_[value] = {add_storage(Storage::Kind::constant, value)};
    if (const auto location = alias(value)) return locations_[value] = *location;

    const Location home = home_of(value);
    if (has_trait(value->op, kReduction)) {
      write_reduction(*value.node, home.storage);
    } else if (value.is(Op::reshape)) {
      write(value->operands[0], into(home, value->operands[0].shape()));
    } else {
      write_parts(value, into(home, value.shape()), true);
    }
    return locations_[value] = home;
  }

  /// Whether a slice takes all of an axis, by a requirement. That is how sizes that must agree come to be written
  /// alike.
  bool takes_everything(Value view) const {
    const auto* slice = view->attributes.find<ops::Slice>();
    if (!slice || slice->start != 0 || slice->step != 1) return false;
    const Expr& length = view->operands[0].shape()[slice->axis];
    return std::ranges::any_of(required_, [&](const Expr& condition) {
      return condition == equal(length, slice->size) || condition == equal(slice->size, length);
    });
  }

  /// Where a view already lies in memory, if it does.
  std::optional<Location> alias(Value view) {
    if (!has_trait(view->op, kView)) return std::nullopt;
    Value whole = view;
    while (takes_everything(whole)) whole = whole->operands[0];
    if (whole != view && is_loaded(whole)) return place(whole);

    Value source = view.is(Op::reshape) ? view->operands[0] : view;
    const Shape shape = source.shape();
    const Shape variables = index_variables(shape);
    Shape index = variables;
    while (source == view || !is_loaded(source)) {
      if (!is_affine_view(*source.node)) return std::nullopt;
      index = operand_index(*source.node, index);
      source = source->operands[0];
    }
    // A constant is only made if it is read.
    const Location base = is_constant(*source.node) ? Location{} : place(source);
    const Expr address = dot(index, base.strides(source.shape()));
    const auto with_pitch = [&](int64_t pitch) -> std::optional<Location> {
      const AffineParts gap = affine_parts(address - dot(variables, Location{.pitch = pitch}.strides(shape)));
      if (!gap.strides.empty()) return std::nullopt;
      return Location{place(source).storage, base.offset + gap.offset, pitch};
    };
    if (auto dense = with_pitch(0)) return dense;
    const Expr row = base.pitch != 0 || source.rank() == 0 ? Expr(base.pitch) : source.shape().back();
    const bool keeps_rows = view.rank() > 1 && shape.size() > 1 && view.shape().back() == shape.back();
    if (!takes_pitch_ || is_constant(*source.node) || !keeps_rows || !row.is_constant() ||
        !less(shape.back(), row).is_true()) {
      return std::nullopt;
    }
    return with_pitch(row->number.i);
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
    const Ints onto = non_unit_axes(wanted);
    for (size_t i = 0; i < from.size(); ++i) {
      result.strides[onto[i]] = to.strides[from[i]];
      result.depth[onto[i]] = to.depth[from[i]];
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

  bool is_at_home(Value piece, const Destination& to) const {
    const auto found = pieces_.find(piece);
    if (found == pieces_.end()) return false;
    const auto home = homes_.find(found->second.whole);
    return home != homes_.end() && home->second == to.storage && to.offset == found->second.first;
  }

  void write_concat(const Node& node, Destination to) {
    const int64_t axis = node.as<ops::Concat>().axis;
    for (const Value piece : node.operands) {
      if (is_at_home(piece, to)) {
        place(piece);
      } else {
        write(piece, to);
      }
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
  TakesPitch takes_pitch_;
  std::vector<bool> stored_;
  std::map<Value, Piece> pieces_;
  std::vector<Expr> required_;  // So far.
  std::map<Value, Location> locations_;
  std::map<Value, int> homes_;  // Storages, like the next.
  std::map<Value, int> dense_copies_;
  Schedule schedule_;
};

}  // namespace

Shape Location::strides(Shape shape) const {
  if (pitch != 0) shape.back() = pitch;
  return row_major_strides(shape);
}

Schedule schedule(const Graph& graph, Constants constants, int64_t kept, TakesPitch takes_pitch) {
  return Scheduler(graph, constants, takes_pitch).run(kept);
}

}  // namespace boxwright::loops
