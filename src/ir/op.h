#pragma once

#include <cstdint>

namespace boxwright {

/// The primitives. Each has a row in op_table.cpp. Operands never broadcast or promote: the importer does both.
enum class Op : uint8_t {
  // Sources.
  input,
  parameter,
  constant,
  scalar,
  iota,

  // Pointwise on floats.
  exp,
  expm1,
  log,
  log2,
  log1p,
  sqrt,
  sin,
  cos,
  tanh,
  erf,
  sigmoid,
  floor,
  ceil,
  round,  // Halves go to the even neighbour.
  trunc,
  div,
  atan2,

  // Pointwise on floats and integers, with PyTorch's values. Integers wrap; dividing one by zero is an error.
  neg,
  abs,
  add,
  sub,
  mul,
  floor_div,
  trunc_div,
  remainder,  // Takes the divisor's sign.
  fmod,       // Takes the dividend's sign.
  pow,
  minimum,  // NaN wins, here and in maximum.
  maximum,

  // Pointwise on integers and booleans.
  bit_not,
  bit_and,
  bit_or,
  bit_xor,

  // Pointwise on any dtype.
  eq,
  ne,
  lt,
  le,
  where,
  cast,
  detach,

  // Views.
  reshape,
  permute,
  expand,
  slice,

  // Data movement.
  concat,
  overwrite,
  gather,
  scatter,

  // Reductions. NaN wins in the last four, and the first of equal elements in the last two.
  reduce_sum,
  reduce_prod,
  reduce_max,
  reduce_min,
  reduce_argmax,
  reduce_argmin,

  // Ops with kernels of their own. Images are channels-last.
  conv,
  conv_transpose,
  linear,
  matmul,
  attention,
  max_pool,
  avg_pool,
  adaptive_avg_pool,
  resize_nearest,
  resize_bilinear,
  sample_points,
  group_norm,
  layer_norm,
  softmax,
  cumsum,
  top_k,
  nonzero,
  nms,
  roi_align,
  roi_pool,
  paste_masks,
  paste_sampled,
  resized_peaks,

  // Gradients with kernels of their own.
  conv_weight_gradient,
  max_pool_gradient,
  roi_align_gradient,

  // What a back end has a library compute. Only its own passes make one.
  library,

  // Scalars and effects.
  item,
  given,
  draw,
  guard,
  require,
};

}  // namespace boxwright
