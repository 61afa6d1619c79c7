#include "cpu/loop_vm/machine.h"

#include <algorithm>
#include <array>

#include "cpu/loop_vm/registers.h"
#include "ir/error.h"

namespace boxwright::cpu::vm {
namespace {

// The extra line keeps registers from sharing cache sets.
constexpr int64_t kRegisterBytes = kTile * 8 + kCacheLine;

}  // namespace

Launch::Launch(const Bytecode& code, std::span<const Number> arguments, std::span<const void* const> inputs)
    : code(code), arguments(arguments), inputs(inputs) {
  size = elements(0, code.extents.size());
  if (size == 0) return;
  axes_.reserve(code.addresses.size() * std::max<size_t>(code.extents.size(), 2));  // The walks point into it.
  walks.reserve(code.addresses.size());
  for (const loops::Address& address : code.addresses) walks.push_back(merge_axes(address));
}

int64_t Launch::elements(size_t first, size_t last) const {
  int64_t product = 1;
  bool overflow = false;
  for (size_t d = first; d < last; ++d) {
    const int64_t extent = arguments[code.extents[d]].i;
    if (extent <= 0) return 0;
    overflow |= __builtin_mul_overflow(product, extent, &product);
  }
  if (overflow) bad_input("loop: the number of elements does not fit in 64 bits");
  return product;
}

Walk Launch::merge_axes(const loops::Address& address) {
  const size_t first = axes_.size();
  for (size_t d = code.extents.size(); d-- > 0;) {
    const Axis axis{arguments[code.extents[d]].i, arguments[address.strides[d]].i};
    if (axis.extent == 1) continue;
    if (axes_.size() > first && axis.stride == axes_.back().extent * axes_.back().stride) {
      axes_.back().extent *= axis.extent;
    } else {
      axes_.push_back(axis);
    }
  }
  while (axes_.size() < first + 2) axes_.push_back({1, 1});
  return {arguments[address.offset].i, std::span(axes_).subspan(first)};
}

Machine::Machine(const Launch& launch, Workers& workers, int worker, int64_t spare_bytes) : launch_(launch) {
  const int64_t registers = launch.code.registers;
  spare_bytes = round_up(spare_bytes, kCacheLine);
  spare_ = workers.scratch<std::byte>(worker, spare_bytes + registers * (kRegisterBytes + int64_t{sizeof(void*)}));
  tiles_ = spare_ + spare_bytes;
  contents_ = reinterpret_cast<const void**>(tiles_ + registers * kRegisterBytes);
  if (launch.size == 0) return;
  for (const Step& step : launch.code.prologue) execute(step, {0, std::min(kTile, launch.size)}, storage(step.target));
}

void* Machine::storage(int name) const { return tiles_ + name * kRegisterBytes; }

const void* Machine::evaluate(Range range, void* preferred) {
  const Bytecode& code = launch_.code;
  for (const Step& step : code.body) {
    const bool is_result = &step == &code.body.back() && step.target == code.result;
    execute(step, range, is_result && preferred ? preferred : storage(step.target));
  }
  return contents_[code.result];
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
    case Step::Kind::load: {
      const Walk& walk = launch_.walks[step.address];
      const auto* input = static_cast<const std::byte*>(launch_.inputs[step.source]);
      const auto start = step.transfer->verbatim ? walk.dense_start(range) : std::nullopt;
      if (!start) return step.transfer->load(target, input, walk, range);
      contents_[step.target] = input + *start * step.transfer->bytes;
      return;
    }
    case Step::Kind::gather:
      return step.transfer->gather(target, launch_.inputs[step.source], static_cast<const int64_t*>(operands[0]),
                                   range.count);
    case Step::Kind::compute:
      return step.kernel(target, operands[0], operands[1], operands[2], range.count);
  }
}

}  // namespace boxwright::cpu::vm
