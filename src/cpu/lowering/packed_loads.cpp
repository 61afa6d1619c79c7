#include "cpu/lowering/packed_loads.h"

#include <algorithm>
#include <cstring>

#include "ir/checked.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kPackedPerTask = 16384;
constexpr int64_t kShortestPackedRow = 16;

loops::Argument argument_for(const Expr& e, std::vector<Expr>& arguments) {
  const auto at = static_cast<loops::Argument>(std::ranges::find(arguments, e) - arguments.begin());
  if (at == std::ssize(arguments)) arguments.push_back(e);
  return at;
}

template <int64_t kBytes>
void pack(const std::byte* from, int64_t stride, std::byte* to, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) std::memcpy(to + i * kBytes, from + i * stride * kBytes, kBytes);
}

auto packer_for(int64_t bytes) { return bytes == 1 ? pack<1> : bytes == 2 ? pack<2> : bytes == 4 ? pack<4> : pack<8>; }

}  // namespace

PackedLoads::PackedLoads(loops::BoundLoop& bound, int inputs) : extents_(bound.loop.extents) {
  std::vector<Expr>& arguments = bound.arguments;
  std::vector<int> outer;
  for (int d = 0; d < std::ssize(extents_); ++d) {
    if (arguments[extents_[d]] != 1) outer.push_back(d);
  }
  if (outer.size() < 2) return;
  const int inner = outer.back();
  outer.pop_back();
  length_ = extents_[inner];
  if (less(arguments[length_], kShortestPackedRow).is_true()) return;

  for (loops::Instruction& load : bound.loop.body) {
    if (load.kind != loops::Instruction::Kind::load || load.address.indirect) continue;
    std::vector<loops::Argument>& strides = load.address.strides;
    const auto is_still = [&](int d) { return arguments[strides[d]] == 0; };
    if (is_still(inner) || arguments[strides[inner]] == 1 || !std::ranges::all_of(outer, is_still)) continue;
    loads_.push_back({load.buffer, load.address.offset, strides[inner], byte_size(load.dtype)});
    load.buffer = inputs++;
    load.address.offset = argument_for(0, arguments);
    strides[inner] = argument_for(1, arguments);
  }
}

void PackedLoads::append_to(std::vector<const void*>& inputs, std::span<const Number> arguments,
                            Workers& workers) const {
  if (loads_.empty()) return;
  const bool is_empty = std::ranges::any_of(extents_, [&](loops::Argument extent) { return arguments[extent].i <= 0; });
  const int64_t length = is_empty ? 0 : arguments[length_].i;
  const auto bytes_of = [&](const Load& load) { return round_up(checked_mul(length, load.element_bytes), kCacheLine); };
  int64_t total = 0;
  for (const Load& load : loads_) total = checked_add(total, bytes_of(load));

  auto* to = workers.shared_scratch<std::byte>(total);
  for (const Load& load : loads_) {
    workers.for_ranges(length, kPackedPerTask, [&](int64_t begin, int64_t end, int) {
      const auto* from = static_cast<const std::byte*>(inputs[load.buffer]);
      from += arguments[load.offset].i * load.element_bytes;
      packer_for(load.element_bytes)(from, arguments[load.stride].i, to, begin, end);
    });
    inputs.push_back(to);
    to += bytes_of(load);
  }
}

}  // namespace boxwright::cpu
