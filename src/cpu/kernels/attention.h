#pragma once

#include <cstdint>

#include "runtime/workers.h"

namespace boxwright::cpu {

/// Added to the scores. Each query has a row of `keys` floats; a stride of zero shares rows.
struct AttentionBias {
  const float* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
};

struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;  // Each serves heads / key_heads neighbouring heads.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t value_depth = 0;

  const float* query = nullptr;  // [batch, queries, heads, depth]
  const float* key = nullptr;    // [batch, keys, key_heads, depth]
  const float* value = nullptr;  // [batch, keys, key_heads, value_depth]
  AttentionBias bias;

  float scale = 1;
  bool causal = false;       // A query sees no key of a higher index.
  bool blind_zeros = false;  // A query whose scores are all -infinity gives zeros, not NaN.
};

/// Writes softmax(scale · query × keyᵀ + bias) × value as [batch, queries, heads, value_depth].
void attention(const Attention& problem, float* output, Workers& workers);

}  // namespace boxwright::cpu
