// A register holds one tile of float, double, int64_t or, for booleans, uint8_t. Narrower integers are widened.
// float16 and bfloat16 are held as their bits, which can only be moved, and cast to and from float.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ir/dtype.h"
#include "ir/error.h"
#include "loops/scalar_ops.h"

namespace boxwright::cpu::vm {

/// Elements in a tile: enough to hide the cost of an op, few enough for a dozen registers to stay in the L1 cache.
constexpr int64_t kTile = 512;

using scalar::Bool;

constexpr DType register_dtype(DType type) { return is_integer(type) ? DType::i64 : type; }

/// Returns pick(Stored{}, Held{}): the types of a `type` element in memory and in a register.
template <class Pick>
auto with_types(DType type, Pick pick) {
  switch (type) {
    case DType::boolean:
      return pick(Bool{}, Bool{});
    case DType::u8:
      return pick(uint8_t{}, int64_t{});
    case DType::i8:
      return pick(int8_t{}, int64_t{});
    case DType::i16:
      return pick(int16_t{}, int64_t{});
    case DType::i32:
      return pick(int32_t{}, int64_t{});
    case DType::i64:
      return pick(int64_t{}, int64_t{});
    case DType::f32:
      return pick(float{}, float{});
    case DType::f64:
      return pick(double{}, double{});
    default:
      fail(ErrorKind::internal, "loop: cannot compute in ", type);
  }
}

}  // namespace boxwright::cpu::vm
