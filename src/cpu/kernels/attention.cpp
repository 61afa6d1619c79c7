// Each lane of a vector is a query, so a softmax's maximum and sum need no work across lanes, and no result depends on
// which queries share a block. A block meets the keys a chunk at a time, whose scores stay in the L1 cache. What has
// been summed so far is scaled down whenever a chunk raises the maximum, and the division is left until the end.
#include "cpu/kernels/attention.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

#include "cpu/dense/gemm.h"
#include "cpu/dense/transpose.h"
#include "cpu/kernels/grain.h"
#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

// With its operands, a tile of sums fills AVX2's 16 registers.
constexpr int64_t kTileRows = 4;
constexpr int64_t kMostQueryVectors = 3;
constexpr int64_t kBlockQueries = kMostQueryVectors * kFloatLanes;
constexpr int64_t kChunkKeys = 512 / kFloatLanes;
constexpr int64_t kTokensAhead = 6;
constexpr int64_t kTasksPerThread = 4;
constexpr float kHidden = -std::numeric_limits<float>::infinity();
constexpr std::array kExpSeries{0.00138145674f, 0.008368738f, 0.041668389f, 0.166665211f, 0.49999994f, 1.f, 1.f};

template <int64_t kCount, class Body>
HWY_INLINE void unrolled(Body body) {
#pragma GCC unroll 12
  for (int64_t i = 0; i < kCount; ++i) body(i);
}

/// Turns each x, which is at most 0 or NaN, into e^x. What would be near the subnormals becomes zero: it counts for
/// nothing beside the row's largest weight, which is 1, and would slow the product that follows.
///
/// The vectors take each step in turn, because one's chain of steps is too long for the core to look past.
template <int64_t kCount>
HWY_INLINE void exponentiate(Floats (&x)[kCount]) {
  const Floats shift = splat(0x1.8p23f + 127);  // Adding this leaves the biased exponent in the low bits.
  Floats power[kCount];
  Floats series[kCount];
  unrolled<kCount>([&](int64_t i) HWY_ATTR {
    const auto vanishes = hn::Lt(x[i], splat(-80));
    x[i] = hn::IfThenZeroElse(vanishes, x[i]);
    const Floats shifted = hn::MulAdd(x[i], splat(1.44269504f), shift);
    // One part of ln 2 is enough, because its error only grows as the weight dwindles.
    x[i] = hn::NegMulAdd(hn::Sub(shifted, shift), splat(kLn2High + kLn2Low), x[i]);
    const auto exponent = hn::ShiftLeft<23>(hn::BitCast(ExponentTag(), shifted));
    power[i] = hn::IfThenZeroElse(vanishes, hn::BitCast(FloatTag(), exponent));
    series[i] = splat(kExpSeries[0]);
  });
  unrolled<kExpSeries.size() - 1>([&](int64_t term) HWY_ATTR {
    unrolled<kCount>([&](int64_t i) HWY_ATTR { series[i] = hn::MulAdd(series[i], x[i], splat(kExpSeries[term + 1])); });
  });
  unrolled<kCount>([&](int64_t i) HWY_ATTR { x[i] = hn::Mul(series[i], power[i]); });
}

/// One head of one image, in a worker's scratch memory. In the last four arrays, a row has a lane for each query.
struct HeadMemory {
  HeadMemory(const Attention& p, Workers& workers, int worker)
      : value_rows(round_up(p.value_depth, kTileRows)), table(std::max({p.depth, kChunkKeys, kBlockQueries})) {
    const int64_t key_floats = round_up(round_up(p.keys, kTileRows) * p.depth, kLineFloats);
    const int64_t value_floats = round_up(p.keys * value_rows, kLineFloats);
    const int64_t block_floats = (p.depth + value_rows + 2 * kChunkKeys) * kBlockQueries;
    keys = workers.scratch<float>(worker, key_floats + value_floats + block_floats);
    values = keys + key_floats;
    queries = values + value_floats;
    sums = queries + p.depth * kBlockQueries;
    scores = sums + value_rows * kBlockQueries;
    bias = scores + kChunkKeys * kBlockQueries;
  }

  /// Between the other heads', a head's tokens would fall into a few cache sets.
  void take_tokens(const Attention& p, int64_t key_head) const {
    const int64_t first = key_head / p.key_heads * p.keys * p.key_heads + key_head % p.key_heads;
    for (int64_t key = 0; key < p.keys; ++key) {
      const int64_t token = first + key * p.key_heads;
      const int64_t later = first + std::min(key + kTokensAhead, p.keys - 1) * p.key_heads;
      for (int64_t i = 0; i < p.depth; i += kLineFloats) __builtin_prefetch(p.key + later * p.depth + i);
      for (int64_t i = 0; i < p.value_depth; i += kLineFloats) __builtin_prefetch(p.value + later * p.value_depth + i);
      copy_padded(p.key + token * p.depth, p.depth, keys + key * p.depth, p.depth);
      copy_padded(p.value + token * p.value_depth, p.value_depth, values + key * value_rows, value_rows);
    }
    std::fill(keys + p.keys * p.depth, values, 0.f);
  }

  static HWY_INLINE void copy_padded(const float* from, int64_t count, float* to, int64_t padded) {
    for_vectors(count, [&](int64_t i, auto lanes) HWY_ATTR { store(load(from + i, lanes), to + i, lanes); });
    for (int64_t i = count; i < padded; ++i) to[i] = 0;
  }

  /// Writes the transpose of `from`, which has `columns` rows of `rows` floats, and pads each row to `width`.
  void turn(const float* from, int64_t stride, int64_t columns, float* to, int64_t to_stride, int64_t rows,
            int64_t width) {
    point_at_rows(table.data(), rows, to, to_stride);
    transpose(from, stride, columns, width, std::span(table).first(rows));
  }

  int64_t value_rows;
  std::vector<float*> table;
  float* keys;     // [keys, depth], with zeros up to a whole tile.
  float* values;   // [keys, value_rows]
  float* queries;  // [depth], scaled.
  float* sums;     // [value_rows]
  float* scores;   // [kChunkKeys], and then their weights.
  float* bias;     // [kChunkKeys]
};

/// Some queries of one head, which fill `kVectors` vectors.
template <int64_t kVectors>
class QueryBlock {
 public:
  QueryBlock(const Attention& problem, HeadMemory& memory, int64_t image, int64_t head, Range queries)
      : p_(problem), memory_(memory), image_(image), head_(head), queries_(queries) {}

  void attend(float* output) {
    const int64_t first = (image_ * p_.queries + queries_.begin) * p_.heads + head_;
    memory_.turn(p_.query + first * p_.depth, p_.heads * p_.depth, queries_.size(), memory_.queries, kWidth, p_.depth,
                 kWidth);
    for (float& element : std::span(memory_.queries, p_.depth * kWidth)) element *= p_.scale;
    std::fill_n(memory_.sums, memory_.value_rows * kWidth, 0.f);
    tops_.fill(kHidden);
    totals_.fill(0);

    const int64_t visible = p_.causal ? std::min(p_.keys, queries_.end) : p_.keys;
    for (int64_t key = 0; key < visible; key += kChunkKeys) {
      const Range chunk{key, std::min(key + kChunkKeys, visible)};
      score(chunk);
      if (p_.bias.data) add_bias(chunk);
      if (p_.causal) hide_later_keys(chunk);
      weigh(chunk.size());
      add_values(chunk);
    }

    for (float& total : totals_) total = total == 0 && p_.blind_zeros ? 0 : 1 / total;
    for (int64_t row = 0; row < p_.value_depth; ++row) {
      for (int64_t i = 0; i < kWidth; ++i) memory_.sums[row * kWidth + i] *= totals_[i];
    }
    memory_.turn(memory_.sums, kWidth, p_.value_depth, output + first * p_.value_depth, p_.heads * p_.value_depth,
                 queries_.size(), p_.value_depth);
  }

 private:
  static constexpr int64_t kWidth = kVectors * kFloatLanes;

  /// For each row of a tile, finish(row, lane, the sum over i of left[row * row_step + i * step] · right[i][lane...]).
  template <class Finish>
  static HWY_INLINE void multiply_tile(const float* left, int64_t row_step, int64_t step, const float* right,
                                       int64_t count, Finish finish) {
    Floats sums[kTileRows * kVectors];
    unrolled<kTileRows * kVectors>([&](int64_t i) HWY_ATTR { sums[i] = splat(0); });
#pragma GCC unroll 2
    for (const float* end = right + count * kWidth; right != end; left += step, right += kWidth) {
      Floats lanes[kVectors];
      unrolled<kVectors>([&](int64_t v) HWY_ATTR { lanes[v] = load(right + v * kFloatLanes); });
      unrolled<kTileRows * kVectors>([&](int64_t i) HWY_ATTR {
        sums[i] = hn::MulAdd(splat(left[i / kVectors * row_step]), lanes[i % kVectors], sums[i]);
      });
    }
    unrolled<kTileRows * kVectors>([&](int64_t i)
                                       HWY_ATTR { finish(i / kVectors, i % kVectors * kFloatLanes, sums[i]); });
  }

  HWY_NOINLINE void score(Range chunk) {
    const int64_t depth = p_.depth;
    for (int64_t key = chunk.begin; key < chunk.end; key += kTileRows) {
      float* scores = memory_.scores + (key - chunk.begin) * kWidth;
      multiply_tile(memory_.keys + key * depth, depth, 1, memory_.queries, depth,
                    [&](int64_t row, int64_t lane, Floats sum) HWY_ATTR { store(sum, scores + row * kWidth + lane); });
    }
  }

  void add_bias(Range chunk) {
    const AttentionBias& bias = p_.bias;
    const float* from = bias.data + image_ * bias.batch_stride + head_ * bias.head_stride +
                        queries_.begin * bias.query_stride + chunk.begin;
    // A mask of padding repeats one row, which is quicker to see than to transpose.
    bool repeats = true;
    for (int64_t query = 1; repeats && bias.query_stride != 0 && query < queries_.size(); ++query) {
      repeats = std::memcmp(from, from + query * bias.query_stride, chunk.size() * sizeof(float)) == 0;
    }
    if (!repeats) memory_.turn(from, bias.query_stride, queries_.size(), memory_.bias, kWidth, chunk.size(), kWidth);
    float* const scores = memory_.scores;
    const float* const turned = memory_.bias;
    for (int64_t key = 0; key < chunk.size(); ++key) {
      unrolled<kVectors>([&](int64_t v) HWY_ATTR {
        const int64_t at = key * kWidth + v * kFloatLanes;
        store(hn::Add(load(scores + at), repeats ? splat(from[key]) : load(turned + at)), scores + at);
      });
    }
  }

  void hide_later_keys(Range chunk) {
    for (int64_t key = std::max(chunk.begin, queries_.begin); key < chunk.end; ++key) {
      std::fill_n(memory_.scores + (key - chunk.begin) * kWidth, key - queries_.begin, kHidden);
    }
  }

  /// Turns scores into weights. A NaN need not win the maximum: it reaches all of its query's results by the total.
  HWY_NOINLINE void weigh(int64_t keys) {
    float* const scores = memory_.scores;
    Floats tops[kVectors];
    for (int64_t v = 0; v < kVectors; ++v) tops[v] = load(&tops_[v * kFloatLanes]);
    for (int64_t key = 0; key < keys; ++key) {
      const float* row = scores + key * kWidth;
      unrolled<kVectors>([&](int64_t v) HWY_ATTR { tops[v] = hn::Max(tops[v], load(row + v * kFloatLanes)); });
    }
    Floats origins[kVectors];
    Floats fadings[kVectors];
    Floats totals[kVectors];
    unrolled<kVectors>([&](int64_t v) HWY_ATTR {
      origins[v] = hn::IfThenZeroElse(hn::Eq(tops[v], splat(kHidden)), tops[v]);
      fadings[v] = hn::Sub(load(&tops_[v * kFloatLanes]), origins[v]);
      totals[v] = splat(0);
      store(tops[v], &tops_[v * kFloatLanes]);
    });
    for (float* row = scores; row != scores + keys * kWidth; row += kWidth) {
      Floats weights[kVectors];
      unrolled<kVectors>([&](int64_t v) HWY_ATTR { weights[v] = hn::Sub(load(row + v * kFloatLanes), origins[v]); });
      exponentiate(weights);
      unrolled<kVectors>([&](int64_t v) HWY_ATTR {
        store(weights[v], row + v * kFloatLanes);
        totals[v] = hn::Add(totals[v], weights[v]);
      });
    }
    exponentiate(fadings);
    unrolled<kVectors>([&](int64_t v) HWY_ATTR {
      store(fadings[v], &fadings_[v * kFloatLanes]);
      store(hn::MulAdd(load(&totals_[v * kFloatLanes]), fadings[v], totals[v]), &totals_[v * kFloatLanes]);
    });
  }

  HWY_NOINLINE void add_values(Range chunk) {
    const int64_t rows = memory_.value_rows;
    for (int64_t first = 0; first < rows; first += kTileRows) {
      float* sums = memory_.sums + first * kWidth;
      multiply_tile(memory_.values + chunk.begin * rows + first, 1, rows, memory_.scores, chunk.size(),
                    [&](int64_t row, int64_t lane, Floats sum) HWY_ATTR {
                      float* at = sums + row * kWidth + lane;
                      store(hn::MulAdd(load(at), load(&fadings_[lane]), sum), at);
                    });
    }
  }

  const Attention& p_;
  HeadMemory& memory_;
  int64_t image_;
  int64_t head_;
  Range queries_;
  std::array<float, kWidth> tops_{};     // The highest score so far.
  std::array<float, kWidth> totals_{};   // Of the weights so far.
  std::array<float, kWidth> fadings_{};  // What the last chunk has made of the weights before it.
};

void attend_to_queries(const Attention& p, HeadMemory& memory, int64_t image, int64_t head, Range queries,
                       float* output) {
  switch (ceil_div(queries.size(), kFloatLanes)) {
    case 1:
      return QueryBlock<1>(p, memory, image, head, queries).attend(output);
    case 2:
      return QueryBlock<2>(p, memory, image, head, queries).attend(output);
    default:
      return QueryBlock<kMostQueryVectors>(p, memory, image, head, queries).attend(output);
  }
}

void attend_to_all(const Attention& p, float* output, Workers& workers) {
  const int64_t heads = p.batch * p.heads;
  const int64_t blocks = ceil_div(p.queries, kBlockQueries);
  // Each part of a head copies its tokens again. It holds whole blocks, which the thread count must not change.
  const int64_t parts = workers.size() == 1 ? 1 : std::min(blocks, ceil_div(workers.size() * kTasksPerThread, heads));
  const int64_t grain = grain_for(p.queries * p.keys * kTileRows / parts);
  workers.for_ranges(heads * parts, grain, [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    HeadMemory memory(p, workers, worker);
    for (int64_t task = begin, taken = -1; task < end; ++task) {
      const int64_t head = task / parts;
      const int64_t key_head = head / (p.heads / p.key_heads);
      if (std::exchange(taken, key_head) != key_head) memory.take_tokens(p, key_head);
      const Range own = part_of(blocks, 1, parts, task % parts);
      for (int64_t block = own.begin; block < own.end; ++block) {
        attend_to_queries(p, memory, head / p.heads, head % p.heads, part_of(p.queries, kFloatLanes, blocks, block),
                          output);
        workers.poll(worker);
      }
    }
  });
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

void attention(const Attention& problem, float* output, Workers& workers) {
  const int64_t results = problem.batch * problem.queries * problem.heads * problem.value_depth;
  if (results == 0 || problem.keys == 0) {
    std::fill_n(output, results, 0.f);
    return;
  }
  BOXWRIGHT_DISPATCH(attend_to_all)(problem, output, workers);
}

}  // namespace boxwright::cpu
#endif
