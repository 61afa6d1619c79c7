#include "cpu/kernels/attention.h"

#include "cpu/kernels/checks.h"

namespace boxwright::cpu::checks {
namespace {

BOXWRIGHT_KERNEL_SUITE(AttentionKernel);

void append_reference(const Attention& p, int64_t image, int64_t query, int64_t head, std::vector<double>& output) {
  const auto token = [&](int64_t key) { return (image * p.keys + key) * p.key_heads + head / (p.heads / p.key_heads); };
  const float* asked = p.query + ((image * p.queries + query) * p.heads + head) * p.depth;
  const int64_t bias_row = image * p.bias.batch_stride + head * p.bias.head_stride + query * p.bias.query_stride;
  std::vector<double> sums(p.value_depth);
  double total = 0;
  for (int64_t key = 0; key < p.keys && (!p.causal || key <= query); ++key) {
    double product = 0;
    for (int64_t i = 0; i < p.depth; ++i) product += double{asked[i]} * p.key[token(key) * p.depth + i];
    const double weight = std::exp(product * p.scale + (p.bias.data ? p.bias.data[bias_row + key] : 0));
    total += weight;
    for (int64_t i = 0; i < p.value_depth; ++i) sums[i] += weight * p.value[token(key) * p.value_depth + i];
  }
  for (const double sum : sums) output.push_back(total == 0 && (p.blind_zeros || p.keys == 0) ? 0 : sum / total);
}

TEST_P(AttentionKernel, MatchesReference) {
  for (int trial = 0; trial < 60; ++trial) {
    Attention problem{.batch = random.pick({0, 1, 1, 1, 2, 2}),
                      .key_heads = random.integer(1, 2),
                      .queries = random.pick({0, 1, 7, 13, 101}),
                      .keys = random.pick({0, 1, 16, 37, 70, 600}),
                      .depth = random.pick({0, 1, 8, 19}),
                      .value_depth = random.pick({0, 1, 5, 32, 70}),
                      .scale = random.real(-1, 3),
                      .causal = random.coin(),
                      .blind_zeros = random.coin()};
    problem.heads = problem.key_heads * random.integer(1, 2);
    const int64_t rows = problem.batch * problem.queries * problem.heads;
    const int64_t tokens = problem.batch * problem.keys * problem.key_heads;
    const std::vector<float> query = random.reals(rows * problem.depth);
    const std::vector<float> key = random.reals(tokens * problem.depth);
    const std::vector<float> value = random.reals(tokens * problem.value_depth);
    std::vector<float> bias = random.reals(rows * problem.keys, -3, 3);
    std::ranges::replace_if(
        bias, [](float x) { return x < -1; }, -kInfinity);
    for (int64_t i = random.coin() ? problem.keys : std::ssize(bias); i < std::ssize(bias); ++i) {
      if (random.integer(0, 999) > 0) bias[i] = bias[i % problem.keys];  // Nearly a mask of padding.
    }
    problem.query = query.data();
    problem.key = key.data();
    problem.value = value.data();
    if (random.coin()) {
      const auto or_shared = [&](int64_t stride) { return random.coin() ? stride * problem.keys : 0; };
      problem.bias = {bias.data(), or_shared(problem.heads * problem.queries), or_shared(problem.queries),
                      or_shared(1)};
    }

    std::vector<double> expected;
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t token = row / problem.heads;
      append_reference(problem, token / problem.queries, token % problem.queries, row % problem.heads, expected);
    }
    const auto run = [&](float* out, Workers& team) { attention(problem, out, team); };
    ASSERT_TRUE(matches(output_of(std::ssize(expected), workers, run), expected, 1e-5)) << "trial " << trial;
  }
}

TEST_P(AttentionKernel, ExtremeScoresStayInTheirRow) {
  const std::vector<float> query{1e30f, -1e30f, kNaN, kInfinity, 0};
  const std::vector<float> key{1, 2};
  const std::vector<float> value{10, 20};
  std::vector<float> output(query.size());
  attention({1, 1, 1, 5, 2, 1, 1, query.data(), key.data(), value.data()}, output.data(), workers);
  EXPECT_TRUE(matches(output, {20, 10, kNaN, kNaN, 15}));
}

TEST_P(AttentionKernel, ALateKeyMayOutweighOrSpoilAllBeforeIt) {
  constexpr int64_t kKeys = 1100;
  const std::vector<float> query(4, 1);
  const std::vector<float> key(kKeys, 0);
  std::vector<float> value(kKeys, 1);
  value.back() = 5;
  std::vector<float> bias(4 * kKeys, 0);
  bias[kKeys - 1] = 200;
  std::fill_n(&bias[kKeys], kKeys - 1, -kInfinity);
  std::fill_n(&bias[2 * kKeys], kKeys, std::numeric_limits<float>::lowest());
  bias.back() = kNaN;
  std::vector<float> output(query.size());
  attention({1, 1, 1, 4, kKeys, 1, 1, query.data(), key.data(), value.data(), {bias.data(), 0, 0, kKeys}},
            output.data(), workers);
  EXPECT_TRUE(matches(output, {5, 5, (kKeys + 4.f) / kKeys, kNaN}, 1e-6));
}

}  // namespace
}  // namespace boxwright::cpu::checks
