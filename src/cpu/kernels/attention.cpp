// Keys and values are packed once for the strip kernels. A task then takes a block of queries from scores to output,
// so that the scores never leave the cache. The softmax's division is left until after the second product.
#include "cpu/kernels/attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/dense/gemm.h"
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

/// e^x for x <= 0 or NaN. What would be near the subnormals becomes zero: it counts for nothing beside the row's
/// largest weight, which is 1, and would slow the product that follows.
HWY_INLINE Floats weight_of(Floats x) {
  const Floats shift = splat(0x1.8p23f + 127);  // Adding this leaves the biased exponent in the low bits.
  const auto vanishes = hn::Lt(x, splat(-80));
  x = hn::IfThenZeroElse(vanishes, x);
  const Floats shifted = hn::MulAdd(x, splat(1.44269504f), shift);
  const Floats n = hn::Sub(shifted, shift);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats series = polynomial(r, 1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f);
  const Floats power = hn::BitCast(FloatTag(), hn::ShiftLeft<23>(hn::BitCast(ExponentTag(), shifted)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(series, power));
}

/// Turns a query's products into weights, and returns their sum. Keys from `visible` on get none. The row has room
/// for whole vectors.
float weigh(float* row, int64_t keys, int64_t visible, float scale, const float* bias) {
  constexpr float kLowest = -std::numeric_limits<float>::infinity();
  const int64_t whole = visible / kFloatLanes * kFloatLanes;
  const int64_t padded = round_up(visible, kFloatLanes);
  Floats top = splat(kLowest);
  for (int64_t i = 0; i < whole; i += kFloatLanes) {
    Floats score = hn::Mul(load(row + i), splat(scale));
    if (bias) score = hn::Add(score, load(bias + i));
    store(score, row + i);
    top = hn::Max(top, score);
  }
  if (whole < padded) {
    for (int64_t i = whole; i < padded; ++i) row[i] = i < visible ? row[i] * scale + (bias ? bias[i] : 0) : kLowest;
    top = hn::Max(top, load(row + whole));
  }
  // A NaN need not win the maximum: it reaches the whole row through the sum.
  top = hn::MaxOfLanes(FloatTag(), top);
  top = hn::IfThenZeroElse(hn::Eq(top, splat(kLowest)), top);

  const double sum = sum_vectors(padded, [&](int64_t i, auto) HWY_ATTR {
    const Floats weight = weight_of(hn::Sub(load(row + i), top));
    store(weight, row + i);
    return weight;
  });
  if (padded < keys) std::fill(row + padded, row + keys, 0.f);
  return static_cast<float>(sum);
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {
namespace {

constexpr int64_t kScoreFloats = int64_t{48} << 10;  // Of one block.
constexpr int64_t kMostBlockQueries = 16 * kStripRows;

/// The keys and values of every image and key head, as right operands.
class PackedHeads {
 public:
  PackedHeads(const Attention& problem, Workers& workers)
      : keys_{&strip_kernels(), nullptr, problem.depth, problem.keys},
        values_{&strip_kernels(), nullptr, problem.keys, problem.value_depth},
        memory_(workers.shared_scratch<float>(problem.batch * problem.key_heads * head_floats())) {
    const int64_t heads = problem.key_heads;
    workers.for_ranges(problem.batch * heads, grain_for(head_floats()), [&](int64_t begin, int64_t end, int) {
      for (int64_t head = begin; head < end; ++head) {
        const int64_t first = head / heads * problem.keys * heads + head % heads;
        fill(keys(head), problem.key + first * problem.depth, 1, heads * problem.depth);
        fill(values(head), problem.value + first * problem.value_depth, heads * problem.value_depth, 1);
      }
    });
  }

  Panels keys(int64_t head) const { return placed(keys_, head * head_floats()); }
  Panels values(int64_t head) const { return placed(values_, head * head_floats() + keys_.floats()); }

 private:
  int64_t head_floats() const { return keys_.floats() + values_.floats(); }

  Panels placed(Panels panels, int64_t offset) const {
    panels.data = memory_ + offset;
    return panels;
  }

  static void fill(const Panels& panels, const float* from, int64_t row_stride, int64_t column_stride) {
    for (int64_t column = 0; column < panels.columns; column += panels.kernels->panel_width) {
      panels.fill(column, {0, panels.depth}, from, row_stride, column_stride);
    }
  }

  Panels keys_;
  Panels values_;
  float* memory_;
};

void multiply(int64_t rows, const float* a, int64_t a_stride, const Panels& b, float* out, int64_t out_stride) {
  const MatrixRows pointers(rows, a, a_stride, out, nullptr, out_stride);
  multiply_block(pointers.block, b, {0, b.columns}, {.cached_targets = true});
}

/// `scores` has a row of `stride` floats for each of `queries`.
void attend(const Attention& problem, const PackedHeads& packed, int64_t image, int64_t head, Range queries,
            float* scores, int64_t stride, float* output) {
  const int64_t key_head = image * problem.key_heads + head / (problem.heads / problem.key_heads);
  const int64_t first = (image * problem.queries + queries.begin) * problem.heads + head;
  multiply(queries.size(), problem.query + first * problem.depth, problem.heads * problem.depth, packed.keys(key_head),
           scores, stride);

  const auto kernel = BOXWRIGHT_DISPATCH(weigh);
  const AttentionBias& bias = problem.bias;
  std::array<float, kMostBlockQueries> sums{};
  for (int64_t row = 0; row < queries.size(); ++row) {
    const int64_t query = queries.begin + row;
    const int64_t offset = image * bias.batch_stride + head * bias.head_stride + query * bias.query_stride;
    const int64_t visible = problem.causal ? std::min(query + 1, problem.keys) : problem.keys;
    sums[row] =
        kernel(scores + row * stride, problem.keys, visible, problem.scale, bias.data ? bias.data + offset : nullptr);
  }

  float* out = output + first * problem.value_depth;
  const int64_t out_stride = problem.heads * problem.value_depth;
  multiply(queries.size(), scores, stride, packed.values(key_head), out, out_stride);
  for (int64_t row = 0; row < queries.size(); ++row, out += out_stride) {
    const float factor = sums[row] == 0 && problem.blind_zeros ? 0 : 1 / sums[row];
    for (int64_t i = 0; i < problem.value_depth; ++i) out[i] *= factor;
  }
}

}  // namespace

void attention(const Attention& problem, float* output, Workers& workers) {
  const int64_t results = problem.batch * problem.queries * problem.heads * problem.value_depth;
  if (results == 0 || problem.keys == 0) {
    std::fill_n(output, results, 0.f);
    return;
  }
  const PackedHeads packed(problem, workers);
  // An odd number of cache lines keeps a strip's rows out of each other's sets.
  const int64_t stride = (ceil_div(problem.keys, kLineFloats) | 1) * kLineFloats;
  const int64_t most = std::clamp(kScoreFloats / stride / kStripRows * kStripRows, 2 * kStripRows, kMostBlockQueries);
  const int64_t blocks = ceil_div(problem.queries, most);
  const int64_t grain = grain_for(std::min(most, problem.queries) * stride * 4);
  workers.for_ranges(problem.batch * problem.heads * blocks, grain, [&](int64_t begin, int64_t end, int worker) {
    auto* scores = workers.scratch<float>(worker, most * stride);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t head = task / blocks;
      const Range queries = part_of(problem.queries, kStripRows, blocks, task % blocks);
      attend(problem, packed, head / problem.heads, head % problem.heads, queries, scores, stride, output);
    }
  });
}

}  // namespace boxwright::cpu
#endif
