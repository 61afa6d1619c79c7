// What matmul.cpp and attention.cpp share.
#pragma once

#include "import/rules.h"

namespace boxwright::import {

/// `x` with its last two axes swapped.
Value transposed(Builder& b, Value x);

/// torch.matmul
Value matrix_product(Call& c, Value a, Value b);

/// x × weightᵀ + bias
Value linear_layer(Call& c, Value x, Value weight, Value bias);

/// Each of `values` with its axes but the last `kept` broadcast together.
Values broadcast_leading(Call& c, Values values, int64_t kept);

void add_attention_rules(Rules& rules);

}  // namespace boxwright::import
