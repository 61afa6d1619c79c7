#include "cpu/dense/matmul.h"

#include "cpu/dense/checks.h"
#include "ir/error.h"
#include "support/kernel_test.h"

namespace boxwright::testing {
namespace {

using cpu::MatmulShape;

BOXWRIGHT_KERNEL_SUITE(MatmulTest);

class Product {
 public:
  Product(const MatmulShape& shape, Random& random, int poisoned = 0)
      : shape_(shape),
        a_(left_operand(shape, random, poisoned)),
        b_(random.reals(shape.batch * shape.k * shape.n)),
        bias_(random.reals(shape.n)),
        residual_values_(random.reals(size())),
        residual_(random.coin() ? residual_values_.data() : nullptr),
        epilogue_(random_epilogue(random, bias_.data())) {}

  /// Reads the right operand as [n, k] if `transposed`.
  std::shared_ptr<const cpu::PackedMatrix> pack(bool transposed, Workers& workers, bool bfloat16 = false) const {
    return cpu::pack_matrix(b_.data(), shape_.k, shape_.n, transposed ? 1 : shape_.n, transposed ? shape_.k : 1,
                            workers, bfloat16);
  }

  std::vector<float> run(const cpu::PackedMatrix& packed, Workers& workers) const {
    const FencedFloats out(FencedFloats::unwritten(size()));
    cpu::matmul(a_.data(), packed, out.data(), shape_.m, epilogue_, workers, residual_);
    return out.values();
  }

  std::vector<float> run_packed(bool transposed, Workers& workers) const {
    return run(*pack(transposed, workers), workers);
  }

  std::vector<float> run_batched(Workers& workers) const {
    const FencedFloats out(FencedFloats::unwritten(size()));
    cpu::batched_matmul(a_.data(), b_.data(), out.data(), shape_, epilogue_, workers, residual_);
    return out.values();
  }

  ::testing::AssertionResult is(const std::vector<float>& result, bool transposed = false,
                                bool bfloat16 = false) const {
    const auto [batch, m, k, n] = shape_;
    std::vector<ExactSum> sums(size());
    for (int64_t index = 0; index < size(); ++index) {
      const int64_t column = index % n;
      const float* a = a_.data() + index / n * k;
      const float* b = b_.data() + index / n / m * k * n;
      for (int64_t i = 0; i < k; ++i) {
        sums[index].add(product_of(a[i], b[transposed ? column * k + i : i * n + column], bfloat16));
      }
      sums[index].finish(epilogue_, column, residual_, index);
    }
    return matches(result, sums, kSumTolerance) << join_text(" in ", batch, " of ", m, "x", k, "x", n);
  }

 private:
  static std::vector<float> left_operand(const MatmulShape& shape, Random& random, int poisoned) {
    std::vector<float> values = random.reals(shape.batch * shape.m * shape.k);
    poison(values, poisoned, random);
    return values;
  }

  int64_t size() const { return shape_.batch * shape_.m * shape_.n; }

  MatmulShape shape_;
  FencedFloats a_;
  FencedFloats b_;
  FencedFloats bias_;
  FencedFloats residual_values_;
  const float* residual_;
  cpu::Epilogue epilogue_;
};

MatmulShape random_shape(int64_t batch, Random& random) {
  return {batch, random.integer(0, 20), random.pick({0, 1, 2, 7, 32, 61, 515}),
          random.coin() ? random.pick({0, 1, 16, 64}) : random.integer(0, 140)};
}

TEST_P(MatmulTest, PackedProductsMatchTheReference) {
  for (int i = 0; i < 200; ++i) {
    const Product product(random_shape(1, random), random, random.pick({0, 0, 2}));
    const bool transposed = random.coin();
    EXPECT_TRUE(product.is(product.run_packed(transposed, workers), transposed));
  }
}

TEST_P(MatmulTest, Bfloat16ProductsMatchTheReferenceOnAnyThreadCount) {
  Workers many(9);
  std::vector<MatmulShape> shapes{{1, 401, 70, 150}, {1, 15, 8400, 90}, {1, 1, 600, 2001}};
  for (int i = 0; i < 60; ++i) {
    shapes.push_back({1, random.integer(0, 20), random.pick({0, 2, 16, 22, 33, 64, 90, 1030}), random.integer(0, 140)});
  }
  for (const MatmulShape& shape : shapes) {
    const Product product(shape, random, random.pick({0, 0, 2}));
    const bool transposed = random.coin();
    const auto packed = product.pack(transposed, workers, true);
    const std::vector<float> result = product.run(*packed, workers);
    EXPECT_TRUE(product.is(result, transposed, cpu::multiplies_in_bfloat16(*packed)));
    EXPECT_TRUE(same_bits(product.run(*packed, many), result));
  }
}

TEST_P(MatmulTest, BatchedProductsMatchTheReference) {
  for (int i = 0; i < 120; ++i) {
    const Product product(random_shape(random.integer(0, 3), random), random, random.pick({0, 0, 2}));
    EXPECT_TRUE(product.is(product.run_batched(workers)));
  }
}

TEST_P(MatmulTest, ProductsOfManyTasksMatchTheReferenceOnAnyThreadCount) {
  Workers one(1);
  Workers many(9);
  for (const MatmulShape& shape : {MatmulShape{1, 401, 70, 150}, {1, 15, 4200, 90}, {1, 1, 600, 2001}}) {
    const Product product(shape, random);
    const std::vector<float> packed = product.run_packed(false, one);
    EXPECT_TRUE(product.is(packed));
    EXPECT_TRUE(same_bits(product.run_packed(false, many), packed));
    const std::vector<float> batched = product.run_batched(one);
    EXPECT_TRUE(product.is(batched));
    EXPECT_TRUE(same_bits(product.run_batched(many), batched));
  }
}

TEST_P(MatmulTest, ActivationsHoldAtExtremeValues) {
  const std::vector<float> values{-kInfinity, -3e38F, -200, -20, -3, -1e-20F, 0, 3, 20, 200, 3e38F, kInfinity, kNan};
  const auto count = static_cast<int64_t>(values.size());
  const float one = 1;
  const auto packed = cpu::pack_matrix(values.data(), 1, count, count, 1, workers);
  for (const auto activation : {cpu::Activation::none, cpu::Activation::hard_swish, cpu::Activation::silu}) {
    const cpu::Epilogue epilogue{.activation = activation};
    std::vector<float> out(count);
    cpu::matmul(&one, *packed, out.data(), 1, epilogue, workers);
    std::vector<ExactSum> expected;
    for (const float value : values) expected.emplace_back(ExactSum{value}).finish(epilogue, 0, nullptr, 0);
    EXPECT_TRUE(matches(out, expected, kSumTolerance, std::numeric_limits<float>::min()));
  }
}

TEST_P(MatmulTest, SiluIsRightToAFewUnitsInTheLastPlace) {
  std::vector<float> values;
  for (int i = -8800; i <= 8800; ++i) values.push_back(static_cast<float>(i) / 100);
  const auto count = static_cast<int64_t>(values.size());
  const float one = 1;
  std::vector<float> out(count);
  cpu::matmul(&one, *cpu::pack_matrix(values.data(), 1, count, count, 1, workers), out.data(), 1,
              {.activation = cpu::Activation::silu}, workers);
  for (int64_t i = 0; i < count; ++i) {
    const double x = values[i];
    const double exact = x / (1 + std::exp(-x));
    // Far below zero, the rounding of the exponent counts.
    ASSERT_NEAR(out[i], exact, std::abs(exact) * (3e-7 + 8e-8 * std::max(-x, 0.0))) << x;
  }
}

}  // namespace
}  // namespace boxwright::testing
