// Each rule's gradients, through the whole pipeline, against the slopes of the forward program itself.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "ir/error.h"
#include "support/random.h"
#include "support/training.h"

namespace boxwright {
namespace {

using testing::Floats;
using testing::floats_of;

constexpr float kNudge = 1.0F / 256;

struct Case {
  std::string name;
  std::vector<Ints> shapes;  // Of %a, %b and so on. None has over 100 elements.
  std::string text;          // Defines %y.
};

const std::string kWindows = "padding=[1, 1], stride=[2, 1], dilation=[1, 1]";
const std::string kIndices = R"(
  %count = iota() {size=5}
  %squares = mul(%count, %count)
  %three = scalar() {dtype="int64", value=3}
  %thin = reshape(%three) {shape=[1]}
  %threes = expand(%thin) {shape=[5]}
  %i = remainder(%squares, %threes)
)";

const std::vector<Case> kCases{
    {"waves", {{7}, {7}}, "%s = sin(%a)\n%c = cos(%b)\n%p = mul(%s, %c)\n%y = sub(%p, %a)"},
    {"squashes", {{7}}, "%t = tanh(%a)\n%e = erf(%t)\n%m = expm1(%e)\n%y = sigmoid(%m)"},
    {"logarithms", {{7}}, "%e = exp(%a)\n%p = log1p(%e)\n%r = sqrt(%p)\n%l = log(%r)\n%t = log2(%p)\n%y = add(%l, %t)"},
    {"powers", {{7}, {7}}, "%e = exp(%a)\n%p = pow(%e, %b)\n%q = div(%b, %p)\n%y = atan2(%q, %e)"},
    {"kinks", {{8}}, "%n = neg(%a)\n%m = maximum(%a, %n)\n%p = abs(%a)\n%y = mul(%m, %p)"},
    {"views", {{3, 1, 4}}, R"(
      %wide = expand(%a) {shape=[3, 2, 4]}
      %turned = permute(%wide) {order=[2, 0, 1]}
      %flat = reshape(%turned) {shape=[24]}
      %y = slice(%flat) {axis=0, start=22, step=-3, size=7})"},
    {"joins",
     {{2, 3}, {2, 2}},
     "%all = concat(%a, %b, %a) {axis=1}\n%y = overwrite(%all, %b) {starts=[0, 1], steps=[1, 3]}"},
    {"gather", {{3, 2}}, kIndices + "%y = gather(%a, %i) {from_end=1}"},
    {"scatter", {{3, 2}, {5, 2}}, kIndices + "%y = scatter(%a, %b, %i) {from_end=1, accumulate=1}"},
    {"sum_and_product", {{3, 2, 4}}, "%s = reduce_sum(%a) {axes=[1]}\n%y = reduce_prod(%s) {axes=[0]}"},
    {"extremes", {{3, 2, 4}}, "%m = reduce_max(%a) {axes=[1]}\n%y = reduce_min(%m) {axes=[1]}"},
    {"cumprod", {{2, 4, 3}}, "%y = cumprod(%a) {axis=1}"},
    {"rows", {{3, 5}}, "%c = cumsum(%a)\n%y = softmax(%c)"},
    {"top_k", {{3, 5}}, "%y, %places = top_k(%a) {k=2, largest=1}"},
    {"linear", {{2, 3, 4}, {5, 4}, {5}, {2, 3, 5}}, "%l = linear(%a, %b, %c)\n%y = add(%l, %d)"},
    {"matmul", {{2, 3, 4}, {2, 4, 5}}, "%y = matmul(%a, %b)"},
    {"conv", {{1, 4, 5, 4}, {2, 2, 3, 3}, {2}}, "%y = conv(%a, %b, %c) {groups=2, " + kWindows + "}"},
    {"conv_transpose",
     {{1, 3, 4, 2}, {2, 3, 3, 3}, {3}},
     "%y = conv_transpose(%a, %b, %c) {groups=1, output_padding=[1, 0], " + kWindows + "}"},
    {"group_norm", {{2, 2, 3, 4}, {4}, {4}}, "%y = group_norm(%a, %b, %c) {groups=2, epsilon=0.1}"},
    {"layer_norm", {{3, 6}, {6}, {6}}, "%y = layer_norm(%a, %b, %c) {epsilon=0.1}"},
    {"attention",
     {{1, 3, 4, 2}, {1, 3, 2, 2}, {1, 3, 2, 5}},
     "%y = attention(%a, %b, %c) {scale=1.5, causal=1, blind_zeros=0}"},
    {"max_pool", {{1, 5, 4, 2}}, "%y = max_pool(%a) {kernel=[3, 3], size=[3, 4], " + kWindows + "}"},
    {"avg_pool", {{1, 5, 4, 2}}, "%y = avg_pool(%a) {kernel=[3, 3], size=[3, 4], count_padding=0, " + kWindows + "}"},
    {"adaptive_avg_pool", {{2, 5, 4, 2}}, "%y = adaptive_avg_pool(%a) {size=[2, 3]}"},
    {"resize_nearest", {{2, 3, 4, 2}}, "%y = resize_nearest(%a) {size=[5, 3], scales=[0.0, 0.0], exact=0}"},
    {"resize_bilinear", {{2, 3, 4, 2}}, "%y = resize_bilinear(%a) {size=[5, 3], scales=[0.0, 0.0], align_corners=0}"},
};

/// Shuffled, evenly spaced values within (-1, 1). No nudge takes one past zero, or past another.
Tensor spaced_values(const Ints& shape, testing::Random& random) {
  const int64_t count = Tensor{.shape = shape}.element_count();
  Floats values(count);
  for (int64_t i = 0; i < count; ++i) {
    values[i] = (2 * static_cast<float>(i) + 0.5F) / static_cast<float>(count) - 1;
    std::swap(values[i], values[random.integer(0, i)]);
  }
  return testing::tensor_of(shape, values);
}

class FiniteDifferences : public ::testing::TestWithParam<int> {};

TEST_P(FiniteDifferences, AgreeWithBackward) {
  const Case& tried = kCases[GetParam()];
  testing::Random random;
  std::string text;
  std::vector<Tensor> inputs;
  for (const Ints& shape : tried.shapes) {
    text += join_text("%", "abcd"[inputs.size()], " = input() {dtype=\"float32\", index=", inputs.size(),
                      ", shape=", shape, "}\n");
    inputs.push_back(spaced_values(shape, random));
  }
  const testing::Training training(text + tried.text + "\nreturn %y", std::ssize(inputs));
  Tape tape;
  const Tensor output = training.forward(inputs, tape);
  const Floats weights = random.reals(output.element_count());
  const std::vector<Tensor> gradients = training.backward(inputs, testing::tensor_of(output.shape, weights), tape);
  ASSERT_EQ(gradients.size(), inputs.size());

  const auto loss_with = [&](float& element, float nudge) {
    const float original = std::exchange(element, element + nudge);
    Tape unused;
    const Floats values = floats_of(training.forward(inputs, unused));
    element = original;
    return std::inner_product(values.begin(), values.end(), weights.begin(), 0.0);
  };
  for (size_t source = 0; source < inputs.size(); ++source) {
    ASSERT_EQ(gradients[source].shape, inputs[source].shape);
    const Floats found = floats_of(gradients[source]);
    for (size_t i = 0; i < found.size(); ++i) {
      float& element = static_cast<float*>(inputs[source].data)[i];
      const double slope = (loss_with(element, kNudge) - loss_with(element, -kNudge)) / (2 * kNudge);
      EXPECT_NEAR(found[i], slope, 1e-3 * (1 + std::abs(slope))) << "element " << i << " of input " << source;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Rules, FiniteDifferences, ::testing::Range(0, static_cast<int>(kCases.size())),
                         [](const auto& row) { return kCases[row.param].name; });

}  // namespace
}  // namespace boxwright
