#include "cpu/loop_vm/transfer.h"

#include <algorithm>
#include <array>
#include <concepts>
#include <cstring>

#include "cpu/loop_vm/registers.h"
#include "ir/half.h"
#include "loops/scalar_ops.h"

namespace boxwright::cpu::vm {
namespace {

/// Every target has vectors of four floats, and with those a transpose already waits for memory.
void transpose_four(float* to, int64_t pitch, const float* from, int64_t stride) {
  using Four = float __attribute__((vector_size(16)));
  std::array<Four, 4> lines;
  for (int64_t i = 0; i < 4; ++i) std::memcpy(&lines[i], from + i * stride, sizeof(Four));
  const auto low = [](Four a, Four b) -> Four { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Four a, Four b) -> Four { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  for (int round = 0; round < 2; ++round) {
    lines = {low(lines[0], lines[2]), high(lines[0], lines[2]), low(lines[1], lines[3]), high(lines[1], lines[3])};
  }
  for (int64_t i = 0; i < 4; ++i) std::memcpy(to + i * pitch, &lines[i], sizeof(Four));
}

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

  static void transpose(void* block, int64_t pitch, const void* memory, int64_t rows, Axis columns) {
    for (int64_t left = 0; left < columns.extent; left += 4) {
      Held* to = static_cast<Held*>(block) + left;
      const Stored* from = static_cast<const Stored*>(memory) + left * columns.stride;
      const int64_t width = std::min<int64_t>(columns.extent - left, 4);
      int64_t row = 0;
      if constexpr (std::same_as<Stored, float>) {
        for (; width == 4 && row + 4 <= rows; row += 4)
          transpose_four(to + row * pitch, pitch, from + row, columns.stride);
      }
      for (; row < rows; ++row) {
        for (int64_t c = 0; c < width; ++c) to[row * pitch + c] = widen(from[row + c * columns.stride]);
      }
    }
  }

  static void store(const void* tile, void* memory, const Walk& walk, Range range) {
    walk.visit(range, [from = static_cast<const Held*>(tile), to = static_cast<Stored*>(memory)](
                          int64_t i, int64_t offset) { to[offset] = static_cast<Stored>(from[i]); });
  }

  static void add(const void* tile, void* memory, const Walk& walk, Range range) {
    walk.visit(range,
               [from = static_cast<const Held*>(tile), to = static_cast<Stored*>(memory)](int64_t i, int64_t offset) {
                 to[offset] = static_cast<Stored>(scalar::plus(widen(to[offset]), from[i]));
               });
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
      target = static_cast<Stored>(kAdd ? scalar::plus(widen(target), value) : value);
    }
  }

  static Held widen(Stored value) { return value; }

  static constexpr Transfer kTransfer{
      sizeof(Stored), sizeof(Held), std::same_as<Stored, Held>, fill, load, transpose, store, add, gather,
      scatter<false>, scatter<true>};
};

using BitMoves = Moves<uint16_t, uint16_t>;
constexpr Transfer kHalfTransfer{.bytes = sizeof(uint16_t),
                                 .held_bytes = sizeof(uint16_t),
                                 .load = BitMoves::load,
                                 .transpose = BitMoves::transpose,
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
