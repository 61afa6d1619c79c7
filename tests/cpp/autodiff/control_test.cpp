// The gradients of `if` and `map`, through the whole pipeline, against the slopes of the forward program itself.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "support/branching.h"
#include "support/random.h"
#include "support/training.h"

namespace boxwright::testing {
namespace {

class RegionGradients : public ::testing::Test, public Branching {
 protected:
  RegionGradients() : Branching(builder) {}

  /// For vectors of each length up to 4, of values that no nudge takes past zero.
  void check(Value output) {
    constexpr float kStep = 1.0F / 256;
    const Training training(to_text(finish({output})));
    Random random;
    for (int64_t length = 0; length <= 4; ++length) {
      Floats values = part(Floats{0.5, -0.75, 0.25, 0.875}, 0, length);
      Tape tape;
      const Tensor result = training.forward({vector_of(values)}, tape);
      const Floats weights = random.reals(result.element_count());
      const Floats found =
          floats_of(training.backward({vector_of(values)}, tensor_of(result.shape, weights), tape).at(0));
      ASSERT_EQ(found.size(), length);
      for (int64_t i = 0; i < length; ++i) {
        const auto loss_with = [&](float nudge) {
          Floats nudged = values;
          nudged[i] += nudge;
          Tape unused;
          const Floats given = floats_of(training.forward({vector_of(nudged)}, unused));
          return std::inner_product(given.begin(), given.end(), weights.begin(), 0.0);
        };
        const double slope = (loss_with(kStep) - loss_with(-kStep)) / (2 * kStep);
        EXPECT_NEAR(found[i], slope, 1e-3 * (1 + std::abs(slope))) << "element " << i << " of " << length;
      }
    }
  }

  Term term(Value value) { return {b, value}; }
  Term sine(Value value) { return term(value).apply(Op::sin); }
  Term element(Value vector, const Expr& index) { return term(b.slice(vector, 0, index, 1)); }

  Builder builder;
  const Expr n = Expr::size_symbol(0);
  const Expr is_odd = equal(mod(n, 2), 1);
  const Term x{builder, builder.add(Op::input, {}, ops::Input{{0, DType::f32, {n}}})};
};

TEST_F(RegionGradients, OfABranchWhoseSidesReadDifferentOperands) {
  const Value wave = sine(x);
  const auto padded = [&] { return Values{b.concat({x * x, b.full({1}, 1, DType::f32)}, 0)}; };
  check(sine(branch(is_odd, padded, [&] { return Values{wave}; })[0]));
}

TEST_F(RegionGradients, OfABranchWithSizesOfItsOwn) {
  const auto filtered = [&] {
    const Value kept = above(x, 0);
    return Values{sine(kept), kept, b.cast(kept, DType::i64)};
  };
  const Values results = branch(is_odd, filtered, [&] { return Values{x, x, b.iota(n)}; });
  check(term(results[0]) * results[1] + term(results[2]).to(DType::f32));
}

TEST_F(RegionGradients, OfCarriedValues) {
  const Values initial{x, b.full({n}, 1, DType::f32), b.scalar(1, DType::i64)};
  const Values results = loop(n, initial, [&](const Expr&, const Values& carried) {
    const Term scale = term(b.expand(carried[2], {n})).to(DType::f32);
    return Values{sine(carried[0]) * carried[1], term(carried[1]) + x / scale, term(carried[2]) + 1};
  });
  check(results[0]);
}

TEST_F(RegionGradients, OfCollectedPieces) {
  const Values results = loop(n, {}, [&](const Expr& i, const Values&) {
    return Values{sine(element(x, i)), x * b.expand(element(x, i), {n}), sine(above(b.slice(x, 0, 0, i + 1), 0))};
  });
  check(b.concat(results, 0));
}

TEST_F(RegionGradients, OfATensorFilledRowByRow) {
  const Values results = loop(maximum(n - 1, 0), {x}, [&](const Expr& i, const Values& carried) {
    const Value next = sine(element(carried[0], i)) * element(x, i + 1);
    return Values{b.add(Op::overwrite, {carried[0], next}, ops::Overwrite{{i + 1}, {1}}), next};
  });
  check(b.concat(results, 0));
}

TEST_F(RegionGradients, OfNestedRegions) {
  const Values results = loop(n, {x}, [&](const Expr& i, const Values& outer) {
    const auto repeated = [&] {
      return loop(i, outer, [&](const Expr&, const Values& inner) { return Values{sine(inner[0]) + x}; });
    };
    return branch(equal(mod(i, 2), 1), repeated, [&] { return Values{x * outer[0]}; });
  });
  check(results[0]);
}

TEST_F(RegionGradients, ReachAParameterThatOnlyRegionsRead) {
  const Value weight = b.add(Op::parameter, {}, ops::Parameter{{0, DType::f32, {1}}});
  const auto scaled = [&] {
    return loop(2, {x}, [&](const Expr&, const Values& old) { return Values{term(old[0]) * b.expand(weight, {n})}; });
  };
  const Value y = branch(is_odd, scaled, [&] { return Values{x + b.expand(weight, {n})}; })[0];
  const Differentiated halves(finish({y}), {.inputs = 1, .wanted = {1}, .varying = {1}, .outputs = {0}});
  const auto forward = halves.forward();
  const auto backward = halves.backward({0});
  EXPECT_EQ(backward.reached, Ints{1});
  cpu::CpuDevice device;
  for (const auto& [values, gradient] : {std::pair(Floats{1, 2, 4}, 2 * 3 * 7.0F), std::pair(Floats{1, 2}, 2.0F)}) {
    const std::vector<Tensor> sources{vector_of(values), vector_of({3})};
    Tape tape;
    forward.executable.run_forward(device, constants_of(forward.executable, device), permuted(sources, forward.sources),
                                   tape);
    const auto given = joined({vector_of(Floats(values.size(), 1))}, permuted(sources, backward.sources));
    const ConstantData constants = constants_of(backward.executable, device);
    EXPECT_EQ(floats_of(backward.executable.run_backward(device, constants, given, tape, false).at(0)),
              Floats{gradient});
  }
}

/// Backward is given another input than forward was, which stands for other rounding.
TEST_F(RegionGradients, AreRefusedIfComputingAgainGivesAnotherSize) {
  const auto filtered = [&] { return Values{above(x, 0)}; };
  const Value chosen = branch(is_odd, filtered, [&] { return Values{x}; })[0];
  const Value collected = loop(2, {}, [&](const Expr&, const Values&) { return filtered(); })[0];
  for (const Value output : {chosen, collected}) {
    const Training training(to_text(finish({output})));
    for (const Floats& other : {Floats{1, 1, 1}, Floats{1, -1, -1}}) {
      Tape tape;
      const Tensor result = training.forward({vector_of({1, 1, -1})}, tape);
      try {
        training.backward({vector_of(other)}, result, tape);
        ADD_FAILURE();
      } catch (const Error& error) {
        EXPECT_NE(std::string(error.what()).find("another size"), std::string::npos) << error.what();
      }
    }
  }
}

TEST_F(RegionGradients, OfRandomNumbersAreRefused) {
  const auto noisy = [&] { return Values{x * b.add(Op::draw, {}, ops::Draw{DType::f32, {n}, "uniform_"})}; };
  const std::string text = to_text(finish(branch(is_odd, noisy, [&] { return Values{x}; })));
  try {
    const Training training(text);
    ADD_FAILURE();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind, ErrorKind::unsupported) << error.what();
  }
}

}  // namespace
}  // namespace boxwright::testing
