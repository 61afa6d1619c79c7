#include "cpu/loop_vm/transfer.h"

#include <algorithm>
#include <concepts>

#include "cpu/loop_vm/registers.h"
#include "cpu/loop_vm/scalar_ops.h"
#include "ir/half.h"

namespace boxwright::cpu::vm {
namespace {

template <class Stored, class Held>
struct Moves {
  static void fill(void* tile, Number number, int64_t count) {
    Held value{};
    if constexpr (std::floating_point<Held>)
      value = static_cast<Held>(number.f);
    else if constexpr (std::same_as<Held, Bool>)
      value = number.i != 0;
    else
      value = widen(static_cast<Stored>(number.i));
    std::fill_n(static_cast<Held*>(tile), count, value);
  }

  static void load(void* tile, const void* memory, const Walk& walk, Range range) {
    walk.visit(range, [to = static_cast<Held*>(tile), from = static_cast<const Stored*>(memory)](
                          int64_t i, int64_t offset) { to[i] = widen(from[offset]); });
  }

  static void store(const void* tile, void* memory, const Walk& walk, Range range) {
    walk.visit(range, [from = static_cast<const Held*>(tile), to = static_cast<Stored*>(memory)](
                          int64_t i, int64_t offset) { to[offset] = static_cast<Stored>(from[i]); });
  }

  static void gather(void* tile, const void* memory, const int64_t* offsets, int64_t count) {
    const auto* from = static_cast<const Stored*>(memory);
    for (int64_t i = 0; i < count; ++i) static_cast<Held*>(tile)[i] = widen(from[offsets[i]]);
  }

  template <bool kAdd>
  static void scatter(const void* tile, void* memory, const int64_t* offsets, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      Stored& target = static_cast<Stored*>(memory)[offsets[i]];
      const Held value = static_cast<const Held*>(tile)[i];
      target = static_cast<Stored>(kAdd ? plus(widen(target), value) : value);
    }
  }

  static Held widen(Stored value) { return value; }

  static constexpr Transfer kTransfer{
      sizeof(Stored), std::same_as<Stored, Held>, fill, load, store, gather, scatter<false>, scatter<true>};
};

using BitMoves = Moves<uint16_t, uint16_t>;
constexpr Transfer kHalfTransfer{.bytes = sizeof(uint16_t),
                                 .load = BitMoves::load,
                                 .store = BitMoves::store,
                                 .gather = BitMoves::gather,
                                 .scatter = BitMoves::scatter<false>};

}  // namespace

const Transfer& transfer_of(DType type) {
  if (is_half(type)) return kHalfTransfer;
  return *with_types(type, [](auto stored, auto held) { return &Moves<decltype(stored), decltype(held)>::kTransfer; });
}

void list_offsets(int64_t* tile, const Walk& walk, Range range) {
  walk.visit(range, [tile](int64_t i, int64_t offset) { tile[i] = offset; });
}

}  // namespace boxwright::cpu::vm
