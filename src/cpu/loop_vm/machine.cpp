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

Launch::Launch(const Bytecode& code, std::span<const Number> arguments, std::span<const void* const> inputs,
               std::optional<Part> part)
    : code(code), arguments(arguments), inputs(inputs), part_(part) {
  size = elements(0, code.extents.size());
  if (size == 0) return;
  row_length = elements(code.row_extents, code.extents.size());
  axes_.reserve(code.addresses.size() * std::max<size_t>(code.extents.size(), 2));  // The walks point into it.
  walks.reserve(code.addresses.size());
  for (const Route& route : code.addresses) walks.push_back(merge_axes(route));
  if (size >= kTaskElements) find_patterns();
}

void Launch::find_patterns() {
  patterns.resize(walks.size());
  for (const Step& step : code.body) {
    if (step.kind != Step::Kind::load) continue;
    const Walk& walk = walks[step.address];
    const Axis outermost = walk.axes.back().extent > 1 ? walk.axes.back() : walk.axes[0];
    const int64_t period = size / outermost.extent;
    if (outermost.stride != 0 || period > 4 * kTile) continue;
    Pattern& pattern = patterns[step.address];
    pattern.period = period;
    pattern.elements = Block((period + kTile) * step.transfer->held_bytes);
    step.transfer->load(pattern.elements.data(), inputs[step.source], walk, {0, period + kTile});
  }
}

int64_t Launch::extent(size_t d) const {
  return part_ && part_->extent == d ? part_->positions.count : arguments[code.extents[d]].i;
}

int64_t Launch::elements(size_t first, size_t last) const {
  int64_t product = 1;
  bool overflow = false;
  for (size_t d = first; d < last; ++d) {
    if (extent(d) <= 0) return 0;
    overflow |= __builtin_mul_overflow(product, extent(d), &product);
  }
  if (overflow) bad_input("loop: the number of elements does not fit in 64 bits");
  return product;
}

Walk Launch::merge_axes(const Route& route) {
  const size_t first = axes_.size();
  int64_t offset = route.first == 0 ? arguments[route.address.offset].i : 0;
  for (int d = route.last; d-- > route.first;) {
    const Axis axis{extent(d), arguments[route.address.strides[d]].i};
    if (part_ && part_->extent == d) offset += part_->positions.begin * axis.stride;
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

Machine::Machine(const Launch& launch, Workers& workers, int worker, int64_t spare_bytes)
    : launch_(launch), workers_(workers), worker_(worker) {
  const int64_t registers = launch.code.registers;
  spare_bytes = round_up(spare_bytes, kCacheLine);
  spare_ = workers.scratch<std::byte>(worker, spare_bytes + registers * (kRegisterBytes + int64_t{sizeof(void*)}));
  tiles_ = spare_ + spare_bytes;
  contents_ = reinterpret_cast<const void**>(tiles_ + registers * kRegisterBytes);
  if (launch.size == 0) return;
  for (const Step& step : launch.code.prologue) execute(step, {0, std::min(kTile, launch.size)}, storage(step.target));
}

void* Machine::storage(int name) const { return tiles_ + name * kRegisterBytes; }

/// Runs the row steps if `range` reaches rows that they have not seen, and then on enough to last for many tiles.
void Machine::prepare_rows(Range range) {
  const int64_t length = launch_.row_length;
  if (range.begin >= rows_.begin * length && range.begin + range.count <= (rows_.begin + rows_.count) * length) return;
  rows_.begin = range.begin / length;
  rows_.count = std::min({kTaskElements / length + 2, kTile, launch_.size / length - rows_.begin});
  for (const Step& step : launch_.code.row_steps) execute(step, rows_, storage(step.target));
}

/// Calls action(position in `range`, the row's element of register `offsets`, columns) for each row of `range`.
template <class Action>
void Machine::for_rows(Range range, int offsets, Action action) const {
  const int64_t length = launch_.row_length;
  const int64_t* offset = static_cast<const int64_t*>(contents_[offsets]) + (range.begin / length - rows_.begin);
  for (int64_t done = 0, column = range.begin % length; done < range.count; column = 0) {
    const int64_t count = std::min(length - column, range.count - done);
    action(done, *offset++, Range{column, count});
    done += count;
  }
}

const void* Machine::evaluate(Range range, void* preferred) {
  const Bytecode& code = launch_.code;
  if (code.row_extents > 0) prepare_rows(range);
  for (auto step = code.body.begin(); step != code.body.end(); ++step) {
    const bool is_result = step + 1 == code.body.end() && step->target == code.result;
    execute(*step, range, is_result && preferred ? preferred : storage(step->target));
    if (step->span == 0) continue;
    const bool finished = term_ >= launch_.arguments[step->source].i;
    if (step->kind == Step::Kind::open_sum && finished) {
      step += step->span;
    } else if (step->kind == Step::Kind::close_sum && !finished) {
      step -= step->span;
    }
  }
  return contents_[code.result];
}

void Machine::write(Range range, void* output) {
  const Bytecode& code = launch_.code;
  const Transfer& transfer = *code.output;
  const bool adds = code.scatter && code.scatter->accumulate;
  if (!code.store_address) {
    const void* values = evaluate(range);
    const auto* offsets = static_cast<const int64_t*>(contents_[code.store_offsets.value()]);
    return (adds ? transfer.scatter_add : transfer.scatter)(values, output, offsets, range.count);
  }

  const Walk& walk = launch_.walks[*code.store_address];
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
const void* Machine::load(const Step& step, Range range, void* target) const {
  if (&step == substitute_.first) return substitute_.second;
  const Transfer& transfer = *step.transfer;
  const Walk& walk = launch_.walks[step.address];
  const auto* input = static_cast<const std::byte*>(launch_.inputs[step.source]);
  if (const auto start = transfer.verbatim ? walk.dense_start(range) : std::nullopt)
    return input + *start * transfer.bytes;
  if (!launch_.patterns.empty()) {
    const auto& [period, elements] = launch_.patterns[step.address];
    if (period > 0) return elements.data() + range.begin % period * transfer.held_bytes;
  }
  transfer.load(target, input, walk, range);
  return target;
}

void Machine::execute(const Step& step, Range range, void* target) {
  std::array<const void*, 3> operands{};
  for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = contents_[step.operands[i]];
  contents_[step.target] = target;
  switch (step.kind) {
    case Step::Kind::fill:
      return step.transfer->fill(target, launch_.arguments[step.source], range.count);
    case Step::Kind::offsets:
      return list_offsets(static_cast<int64_t*>(target), launch_.walks[step.address], range);
    case Step::Kind::load:
      contents_[step.target] = load(step, range, target);
      return;
    case Step::Kind::gather:
      return step.transfer->gather(target, launch_.inputs[step.source], static_cast<const int64_t*>(operands[0]),
                                   range.count);
    case Step::Kind::gather_rows:
      return for_rows(range, step.operands[0], [&](int64_t done, int64_t offset, Range columns) {
        const Walk& walk = launch_.walks[step.address];
        step.transfer->load(static_cast<std::byte*>(target) + done * step.transfer->held_bytes,
                            launch_.inputs[step.source], {offset + walk.offset, walk.axes}, columns);
      });
    case Step::Kind::spread: {
      const std::array<Axis, 2> axes{{{launch_.row_length, 0}, {rows_.count, 1}}};
      return step.transfer->load(target, operands[0], {0, axes},
                                 {range.begin - rows_.begin * launch_.row_length, range.count});
    }
    case Step::Kind::compute:
      return step.kernel(target, operands[0], operands[1], operands[2], range.count);
    case Step::Kind::open_sum:
      term_ = 0;
      std::fill_n(static_cast<double*>(target), range.count, 0.0);
      return;
    case Step::Kind::counter:
      return step.transfer->fill(target, {.i = term_}, range.count);
    case Step::Kind::close_sum:
      if (++term_ % kTermsPerPoll == 0) workers_.poll(worker_);
      return step.kernel(const_cast<void*>(operands[0]), operands[0], operands[1], nullptr, range.count);
  }
}

}  // namespace boxwright::cpu::vm
