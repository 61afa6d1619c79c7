#include "cpu/loop_vm/machine.h"

#include <algorithm>
#include <array>

#include "cpu/loop_vm/registers.h"
#include "ir/error.h"

namespace boxwright::cpu::vm {
namespace {

// The extra line keeps registers from sharing cache sets.
constexpr int64_t kRegisterBytes = kTile * 8 + kCacheLine;
constexpr int64_t kTermsPerPoll = 1024;

}  // namespace

Invocation::Invocation(const Bytecode& code, std::span<const Number> arguments, std::span<const void* const> inputs,
                       std::optional<ExtentSlice> slice)
    : code(code), arguments(arguments), inputs(inputs), slice_(slice) {
  size = elements(0, code.extents.size());
  if (size == 0) return;
  row_length = elements(code.row_extents, code.extents.size());
  axes_.reserve(code.addresses.size() * std::max<size_t>(code.extents.size(), 2));  // The walks point into it.
  walks.reserve(code.addresses.size());
  for (const PartialAddress& partial : code.addresses) walks.push_back(merge_axes(partial));
  if (size >= kTaskElements) find_repeated_loads();
}

void Invocation::find_repeated_loads() {
  repeated_loads.resize(walks.size());
  for (const TileOp& tile_op : code.body) {
    if (tile_op.kind != TileOp::Kind::load) continue;
    const Walk& walk = walks[tile_op.address];
    const Axis outermost = walk.axes.back().extent > 1 ? walk.axes.back() : walk.axes[0];
    const int64_t period = size / outermost.extent;
    if (outermost.stride != 0 || period > 4 * kTile) continue;
    RepeatedLoad& repeated = repeated_loads[tile_op.address];
    repeated.period = period;
    repeated.elements = Block((period + kTile) * tile_op.transfer->held_bytes);
    tile_op.transfer->load(repeated.elements.data(), inputs[tile_op.source], walk, {0, period + kTile});
  }
}

int64_t Invocation::extent(size_t d) const {
  return slice_ && slice_->extent == d ? slice_->positions.count : arguments[code.extents[d]].i;
}

int64_t Invocation::elements(size_t first, size_t last) const {
  int64_t product = 1;
  bool overflow = false;
  for (size_t d = first; d < last; ++d) {
    if (extent(d) <= 0) return 0;
    overflow |= __builtin_mul_overflow(product, extent(d), &product);
  }
  if (overflow) bad_input("loop: the number of elements does not fit in 64 bits");
  return product;
}

Walk Invocation::merge_axes(const PartialAddress& partial) {
  const size_t first = axes_.size();
  int64_t offset = partial.first == 0 ? arguments[partial.address.offset].i : 0;
  for (int d = partial.last; d-- > partial.first;) {
    const Axis axis{extent(d), arguments[partial.address.strides[d]].i};
    if (slice_ && slice_->extent == d) offset += slice_->positions.begin * axis.stride;
    if (axis.extent == 1) continue;
    if (axes_.size() > first && axis.stride == axes_.back().extent * axes_.back().stride) {
      axes_.back().extent *= axis.extent;
    } else {
      axes_.push_back(axis);
    }
  }
  while (axes_.size() < first + 2) axes_.push_back({1, 1});
  return {offset, std::span(axes_).subspan(first)};
}

TileMachine::TileMachine(const Invocation& invocation, Workers& workers, int worker, int64_t spare_bytes)
    : invocation_(invocation), workers_(workers), worker_(worker) {
  const int64_t registers = invocation.code.registers;
  spare_bytes = round_up(spare_bytes, kCacheLine);
  spare_ = workers.scratch<std::byte>(worker, spare_bytes + registers * (kRegisterBytes + int64_t{sizeof(void*)}));
  tiles_ = spare_ + spare_bytes;
  contents_ = reinterpret_cast<const void**>(tiles_ + registers * kRegisterBytes);
  if (invocation.size == 0) return;
  for (const TileOp& tile_op : invocation.code.prologue)
    execute(tile_op, {0, std::min(kTile, invocation.size)}, storage(tile_op.target));
}

void* TileMachine::storage(int name) const { return tiles_ + name * kRegisterBytes; }

/// Runs the row ops if `range` reaches rows that they have not seen, and then on enough to last for many tiles.
void TileMachine::prepare_rows(Range range) {
  const int64_t length = invocation_.row_length;
  if (range.begin >= rows_.begin * length && range.begin + range.count <= (rows_.begin + rows_.count) * length) return;
  rows_.begin = range.begin / length;
  rows_.count = std::min({kTaskElements / length + 2, kTile, invocation_.size / length - rows_.begin});
  for (const TileOp& tile_op : invocation_.code.row_ops) execute(tile_op, rows_, storage(tile_op.target));
}

/// Calls action(position in `range`, the row's element of register `offsets`, columns) for each row of `range`.
template <class Action>
void TileMachine::for_rows(Range range, int offsets, Action action) const {
  const int64_t length = invocation_.row_length;
  const int64_t* offset = static_cast<const int64_t*>(contents_[offsets]) + (range.begin / length - rows_.begin);
  for (int64_t done = 0, column = range.begin % length; done < range.count; column = 0) {
    const int64_t count = std::min(length - column, range.count - done);
    action(done, *offset++, Range{column, count});
    done += count;
  }
}

const void* TileMachine::evaluate(Range range, void* preferred) {
  const Bytecode& code = invocation_.code;
  if (code.row_extents > 0) prepare_rows(range);
  for (auto tile_op = code.body.begin(); tile_op != code.body.end(); ++tile_op) {
    const bool is_result = tile_op + 1 == code.body.end() && tile_op->target == code.result;
    execute(*tile_op, range, is_result && preferred ? preferred : storage(tile_op->target));
    if (tile_op->span == 0) continue;
    const bool finished = term_ >= invocation_.arguments[tile_op->source].i;
    if (tile_op->kind == TileOp::Kind::open_sum && finished) {
      tile_op += tile_op->span;
    } else if (tile_op->kind == TileOp::Kind::close_sum && !finished) {
      tile_op -= tile_op->span;
    }
  }
  return contents_[code.result];
}

void TileMachine::write(Range range, void* output) {
  const Bytecode& code = invocation_.code;
  const Transfer& transfer = *code.output;
  const bool adds = code.scatter && code.scatter->accumulate;
  if (!code.store_address) {
    const void* values = evaluate(range);
    const auto* offsets = static_cast<const int64_t*>(contents_[code.store_offsets.value()]);
    return (adds ? transfer.scatter_add : transfer.scatter)(values, output, offsets, range.count);
  }

  const Walk& walk = invocation_.walks[*code.store_address];
  const auto store = adds ? transfer.add : transfer.store;
  if (code.store_offsets) {
    const auto* values = static_cast<const std::byte*>(evaluate(range));
    return for_rows(range, *code.store_offsets, [&](int64_t done, int64_t offset, Range columns) {
      store(values + done * transfer.held_bytes, output, {offset + walk.offset, walk.axes}, columns);
    });
  }

  const auto start = transfer.verbatim && !adds ? walk.dense_start(range) : std::nullopt;
  if (!start) return store(evaluate(range), output, walk, range);
  void* destination = static_cast<std::byte*>(output) + *start * transfer.bytes;
  const void* result = evaluate(range, destination);
  // Not memcpy: between buffers that are aligned alike, glibc copies a tile backwards, which defeats prefetching.
  if (result != destination) store(result, output, walk, range);
}

/// Gives where the tile is, which is `target` only if it has to be copied.
const void* TileMachine::load(const TileOp& tile_op, Range range, void* target) const {
  if (&tile_op == substitute_.first) return substitute_.second;
  const Transfer& transfer = *tile_op.transfer;
  const Walk& walk = invocation_.walks[tile_op.address];
  const auto* input = static_cast<const std::byte*>(invocation_.inputs[tile_op.source]);
  if (const auto start = transfer.verbatim ? walk.dense_start(range) : std::nullopt)
    return input + *start * transfer.bytes;
  if (!invocation_.repeated_loads.empty()) {
    const auto& [period, elements] = invocation_.repeated_loads[tile_op.address];
    if (period > 0) return elements.data() + range.begin % period * transfer.held_bytes;
  }
  transfer.load(target, input, walk, range);
  return target;
}

void TileMachine::execute(const TileOp& tile_op, Range range, void* target) {
  std::array<const void*, 3> operands{};
  for (size_t i = 0; i < tile_op.operands.size(); ++i) operands[i] = contents_[tile_op.operands[i]];
  contents_[tile_op.target] = target;
  switch (tile_op.kind) {
    case TileOp::Kind::fill:
      return tile_op.transfer->fill(target, invocation_.arguments[tile_op.source], range.count);
    case TileOp::Kind::offsets:
      return list_offsets(static_cast<int64_t*>(target), invocation_.walks[tile_op.address], range);
    case TileOp::Kind::load:
      contents_[tile_op.target] = load(tile_op, range, target);
      return;
    case TileOp::Kind::gather:
      return tile_op.transfer->gather(target, invocation_.inputs[tile_op.source],
                                      static_cast<const int64_t*>(operands[0]), range.count);
    case TileOp::Kind::gather_rows:
      return for_rows(range, tile_op.operands[0], [&](int64_t done, int64_t offset, Range columns) {
        const Walk& walk = invocation_.walks[tile_op.address];
        tile_op.transfer->load(static_cast<std::byte*>(target) + done * tile_op.transfer->held_bytes,
                               invocation_.inputs[tile_op.source], {offset + walk.offset, walk.axes}, columns);
      });
    case TileOp::Kind::spread: {
      const std::array<Axis, 2> axes{{{invocation_.row_length, 0}, {rows_.count, 1}}};
      return tile_op.transfer->load(target, operands[0], {0, axes},
                                    {range.begin - rows_.begin * invocation_.row_length, range.count});
    }
    case TileOp::Kind::compute:
      return tile_op.kernel(target, operands[0], operands[1], operands[2], range.count);
    case TileOp::Kind::open_sum:
      term_ = 0;
      std::fill_n(static_cast<double*>(target), range.count, 0.0);
      return;
    case TileOp::Kind::counter:
      return tile_op.transfer->fill(target, {.i = term_}, range.count);
    case TileOp::Kind::close_sum:
      if (++term_ % kTermsPerPoll == 0) workers_.poll(worker_);
      return tile_op.kernel(const_cast<void*>(operands[0]), operands[0], operands[1], nullptr, range.count);
  }
}

}  // namespace boxwright::cpu::vm
