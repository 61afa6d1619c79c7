// Rules about weighted sums: attention of either kind, and the mean of a softmax.
#include "ir/term.h"
#include "passes/passes.h"
#include "passes/scenes.h"

namespace boxwright::testing {
namespace {

Value scaled_and_biased(Draft& d, Term scores) {
  const auto scale = [&] {
    if (d.random.coin()) scores = d.random.coin() ? scores * 0.25 : d.random.coin() ? -0.5 * scores : scores / 3.0;
  };
  scale();
  if (d.random.coin()) {
    Shape shape = scores.shape();
    for (Expr& size : shape) size = d.one_in(3) ? 1 : size;
    const Term bias(d, d.expand(d.input(shape), scores.shape()));
    scores = d.one_in(8) ? scores * bias : d.random.coin() ? scores + bias : bias + scores;
  }
  if (d.one_in(6)) scale();
  return d.shared(scores);
}

Value written_attention(Draft& d) {
  const Shape lead = d.shape(0, 3);
  const Expr batch = element_count(lead);
  const Expr queries = d.size(0, 30);
  const Expr keys = d.random.coin() ? queries : d.size(0, 9);
  const Expr depth = d.size(1, 5);
  d.input(lead);  // Gives the symbols their values.
  const Value products = d.add(Op::matmul, {d.input({batch, queries, depth}), d.input({batch, depth, keys})});
  const Value scores = scaled_and_biased(d, {d, d.reshape(d.shared(products), joined(lead, {queries, keys}))});
  const Value weights = d.reshape(d.shared(d.add(Op::softmax, {scores})), {batch, queries, keys});
  // Now and then the sum is over the axis that the softmax is not.
  const Value matrix = d.one_in(5) ? d.permute(weights, {0, 2, 1}) : weights;
  const Value values = d.input({batch, matrix.shape()[2], d.size(1, 6)});
  if (d.random.coin()) return d.add(Op::matmul, {matrix, values});
  return d.add(Op::matmul, {d.permute(values, {0, 2, 1}), d.permute(matrix, {0, 2, 1})});
}

/// The tokens of each head as [images · heads, channels, tokens].
Value tokens_by_head(Draft& d, const Expr& batch, int64_t heads, const Expr& count, int64_t width) {
  if (d.one_in(6)) return d.input({batch * heads, width, count});
  const Value tokens =
      d.random.coin() ? d.input({batch, count, heads * width}) : d.linear(d.input({batch, count, 5}), heads * width);
  const Value split = d.reshape(tokens, {batch, count, heads, width});
  return d.reshape(d.permute(split, {0, 2, 3, 1}), {batch * heads, width, count});
}

Value deformable_attention(Draft& d) {
  const Expr batch = d.size(0, 2);
  const int64_t heads = d.random.integer(1, 3);
  const int64_t width = d.random.pick({1, 4, 40});
  const Expr images = batch * heads;
  const Expr queries = d.size(1, 3);
  std::vector<ops::ExprPair> sides(d.random.integer(1, 3));
  Expr start = d.random.integer(0, 1);
  Expr count = start;
  for (auto& [height, breadth] : sides) {
    height = d.size(1, 4);
    breadth = d.size(1, 4);
    d.input({height, breadth});  // Gives the symbols their values.
    count = count + height * breadth;
  }
  d.input({batch, queries});
  const Value tokens = tokens_by_head(d, batch, heads, count, width);

  const bool is_stacked = d.random.coin();
  Values levels;
  Expr all_points = 0;
  for (const auto& [height, breadth] : sides) {
    const int64_t points = is_stacked ? 2 : d.random.pick({1, 3, 9});
    const Value own = d.one_in(5) ? tokens_by_head(d, batch, heads, count, width) : tokens;
    const Value map = d.reshape(d.slice(own, 2, start, height * breadth), {images, width, height, breadth});
    const Shape each{images, queries * points, 1};
    const Value samples = d.add(Op::sample_points, {d.permute(map, {0, 2, 3, 1}), d.input(each), d.input(each)});
    const Value level = d.reshape(d.one_in(4) ? d.shared(samples) : samples, {images, queries, points, width});
    levels.push_back(is_stacked ? d.unsqueeze(level, 2) : level);
    start = start + height * breadth;
    all_points = all_points + points;
  }
  const Shape shape{images, queries, all_points, width};
  const Value gains = d.expand(d.input({images, queries, all_points, d.one_in(8) ? width : 1}), shape);
  const Value terms = d.add(Op::mul, {d.reshape(d.concat(levels, 2), shape), gains});
  const Value sums = d.add(Op::reduce_sum, {terms}, ops::Reduce{{2}});
  return d.permute(d.reshape(d.permute(sums, {0, 2, 1}), {batch, heads * width, queries}), {0, 2, 1});
}

Value expectation(Draft& d) {
  const Value logits = d.input({d.size(0, 2), d.size(1, 5), d.size(1, 4), d.random.pick({1, 5, 16, 40})});
  const Value mean = d.conv(d.shared(d.add(Op::softmax, {logits})), d.one_in(5) ? 2 : 1, 1, d.window(1));
  return d.one_in(3) ? d.add(Op::maximum, {mean, d.number(mean, 0)}) : mean;
}

}  // namespace

std::vector<Scene> transformer_scenes() {
  using namespace passes;
  return {
      {"written_attention", for_cpu<fuse_attention>, written_attention, kReordered},
      {"expectation", loop_over_expectations, expectation, kReordered},
      {"deformable_attention", for_cpu<fuse_sample_sums>, deformable_attention, kReordered},
  };
}

}  // namespace boxwright::testing
