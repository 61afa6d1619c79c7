// The micro-kernels that compute on registers, as built for the active instruction set.
#pragma once

#include <cstdint>

#include "ir/dtype.h"
#include "ir/op.h"

namespace boxwright::cpu::vm {

/// out[i] = f(a[i], b[i], c[i]) for i < count. `out` may be an operand of the same type.
using Pointwise = void (*)(void* out, const void* a, const void* b, const void* c, int64_t count);

/// `operands` is the dtype of the last operand. Narrow integer results still need `wrap_kernel`.
Pointwise pointwise_kernel(Op op, DType operands);

/// Null if the register needs no change, other than by `wrap_kernel`.
Pointwise cast_kernel(DType from, DType to);

/// Wraps int64 values to the range of the integer dtype `type`.
Pointwise wrap_kernel(DType type);

/// Checks the indices `a` against the size b[0], and resolves negative ones if `from_end`.
Pointwise index_kernel(bool from_end);

}  // namespace boxwright::cpu::vm
