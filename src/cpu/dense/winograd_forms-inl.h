// One-dimensional fast forms of a short filter. Highway includes this once for each target.
//
// A form has `input` (kPoints pixels to as many points), `output` (kPoints products to kOutputs results), its
// transpose, and `kWeights` (each point's factors for the kTaps taps, which repeat after kDistinctPoints).
#if defined(BOXWRIGHT_DENSE_WINOGRAD_FORMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BOXWRIGHT_DENSE_WINOGRAD_FORMS_INL_H
#undef BOXWRIGHT_DENSE_WINOGRAD_FORMS_INL_H
#else
#define BOXWRIGHT_DENSE_WINOGRAD_FORMS_INL_H
#endif

#include <hwy/highway.h>

#include <array>

#include "cpu/dense/epilogue-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::dense {

/// factor * value + rest, for a constant factor.
HWY_INLINE Floats scaled_add(double factor, Floats value, Floats rest) {
  if (factor == 0) return rest;
  if (factor == 1) return hn::Add(rest, value);
  if (factor == -1) return hn::Sub(rest, value);
  return hn::MulAdd(splat(static_cast<float>(factor)), value, rest);
}

/// The constants of the Toom-Cook scheme on the points +root and -root for each root, infinity, and perhaps zero, in
/// that order.
template <int kPairs, int kTaps = 3>
struct SymmetricPoints {
  using TapFactors = std::array<float, kTaps>;

  std::array<double, kPairs> roots;
  bool has_zero;
  /// Row i holds the product of (t - root^2) over all roots but root i, lowest power first. The last row omits none.
  std::array<std::array<double, kPairs + 1>, kPairs + 1> products{};
  std::array<std::array<double, 2 * kPairs>, kPairs> powers{};
  std::array<TapFactors, 2 * kPairs + 2> weights{};

  constexpr SymmetricPoints(std::array<double, kPairs> roots, bool has_zero) : roots(roots), has_zero(has_zero) {
    for (int omitted = 0; omitted <= kPairs; ++omitted) {
      auto& product = products[omitted];
      product[0] = 1;
      for (int i = 0; i < kPairs; ++i) {
        if (i == omitted) continue;
        for (int j = kPairs; j >= 0; --j) product[j] = (j > 0 ? product[j - 1] : 0) - roots[i] * roots[i] * product[j];
      }
    }
    for (int i = 0; i < kPairs; ++i) {
      for (int j = 0; j < 2 * kPairs; ++j) powers[i][j] = j == 0 ? 1 : powers[i][j - 1] * roots[i];
      weights[2 * i] = weights_at(roots[i]);
      weights[2 * i + 1] = weights_at(-roots[i]);
    }
    weights[2 * kPairs].back() = 1;
    weights[2 * kPairs + 1] = weights_at(0);
  }

  /// The powers of `point`, over the product of its distances from the other points.
  constexpr TapFactors weights_at(double point) const {
    double scale = has_zero && point != 0 ? point : 1;
    for (const double root : roots) scale *= (point == root ? 1 : point - root) * (point == -root ? 1 : point + root);
    TapFactors factors{};
    double power = 1;
    for (int i = 0; i < kTaps; ++i, power *= point) factors[i] = static_cast<float>(power / scale);
    return factors;
  }
};

/// A pair of points shares its even and its odd terms, which halves the work.
template <const auto& kTable>
struct SymmetricForm {
  static constexpr int kPairs = kTable.roots.size();
  static constexpr int kZeros = kTable.has_zero ? 1 : 0;
  static constexpr int kPoints = 2 * kPairs + 1 + kZeros;
  static constexpr int kDistinctPoints = kPoints;
  static constexpr int kTaps = kTable.weights[0].size();
  static constexpr int kOutputs = kPoints + 1 - kTaps;
  static constexpr auto kWeights = kTable.weights;

  /// Applies a row of `products`, whose leading coefficient is 1, to every second pixel.
  static HWY_INLINE Floats apply_product(int omitted, const Floats* pixels) {
    const int degree = omitted == kPairs ? kPairs : kPairs - 1;
    Floats sum = pixels[2 * degree];
    BOXWRIGHT_UNROLL for (int j = 0; j < kPairs; ++j) {
      if (j < degree) sum = scaled_add(kTable.products[omitted][j], pixels[2 * j], sum);
    }
    return sum;
  }

  static HWY_INLINE void input(const Floats* pixels, Floats* points) {
    BOXWRIGHT_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Floats low = apply_product(i, pixels + kZeros);
      const Floats high = apply_product(i, pixels + kZeros + 1);
      points[2 * i] = scaled_add(kTable.roots[i], low, high);
      points[2 * i + 1] = scaled_add(-kTable.roots[i], low, high);
    }
    points[2 * kPairs] = apply_product(kPairs, pixels + kZeros);
    if constexpr (kTable.has_zero) points[kPoints - 1] = apply_product(kPairs, pixels);
  }

  static HWY_INLINE void output(const Floats* points, Floats* results) {
    BOXWRIGHT_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Floats even = hn::Add(points[2 * i], points[2 * i + 1]);
      const Floats odd = hn::Sub(points[2 * i], points[2 * i + 1]);
      BOXWRIGHT_UNROLL for (int j = 0; j < kOutputs; ++j) {
        const Floats term = j % 2 == 0 ? even : odd;
        const double power = kTable.powers[i][j];
        results[j] = i > 0        ? scaled_add(power, term, results[j])
                     : power == 1 ? term
                                  : hn::Mul(splat(static_cast<float>(power)), term);
      }
    }
    results[kOutputs - 1] = hn::Add(results[kOutputs - 1], points[2 * kPairs]);
    if constexpr (kTable.has_zero) results[0] = hn::Add(results[0], points[kPoints - 1]);
  }

  static HWY_INLINE void output_transposed(const Floats* results, Floats* points) {
    BOXWRIGHT_UNROLL for (int i = 0; i < kPairs; ++i) {
      // The odd powers share one factor of the root.
      Floats halves[2] = {results[0], results[1]};
      BOXWRIGHT_UNROLL for (int j = 2; j < kOutputs; ++j) {
        halves[j % 2] = scaled_add(kTable.powers[i][j - j % 2], results[j], halves[j % 2]);
      }
      points[2 * i] = scaled_add(kTable.roots[i], halves[1], halves[0]);
      points[2 * i + 1] = scaled_add(-kTable.roots[i], halves[1], halves[0]);
    }
    points[2 * kPairs] = results[kOutputs - 1];
    if constexpr (kTable.has_zero) points[kPoints - 1] = results[0];
  }
};

// For each size, the roots that amplify rounding least among those whose powers are exact in float32.
constexpr SymmetricPoints<1> kTwoOutputs({1}, true);
constexpr SymmetricPoints<2> kFourOutputs({0.625, 1.5}, true);
constexpr SymmetricPoints<3> kFiveOutputs({0.25, 0.875, 1.75}, false);
constexpr SymmetricPoints<3, 4> kFourOutputsOfFourTaps({0.25, 0.875, 1.75}, false);
constexpr SymmetricPoints<3> kSixOutputs({1, 0.5, 2}, true);

/// Four outputs at stride 2 from 9 products in place of 12. The outer taps see only even pixels, as a two-tap filter
/// at stride 1: F(4, 2) on the points 0, 1, -1, 1/2 and infinity. The middle tap takes the odd pixels as they are.
struct StridedForm {
  static constexpr int kTaps = 3;
  static constexpr int kOutputs = 4;
  static constexpr int kPoints = 9;
  static constexpr int kDistinctPoints = 6;
  static constexpr std::array<std::array<float, kTaps>, kPoints> kWeights{{{2, 0, 0},
                                                                           {1, 0, 1},
                                                                           {-1.0F / 3, 0, 1.0F / 3},
                                                                           {-8.0F / 3, 0, -4.0F / 3},
                                                                           {0, 0, 1},
                                                                           {0, 1, 0},
                                                                           {0, 1, 0},
                                                                           {0, 1, 0},
                                                                           {0, 1, 0}}};

  static HWY_INLINE void input(const Floats* pixels, Floats* points) {
    const Floats odd = hn::Sub(pixels[6], pixels[2]);
    const Floats low = scaled_add(-0.5, pixels[2], pixels[4]);
    const Floats high = scaled_add(-0.5, pixels[4], pixels[6]);
    points[0] = scaled_add(-0.5, hn::Sub(pixels[4], pixels[0]), odd);
    points[1] = hn::Add(high, low);
    points[2] = hn::Sub(high, low);
    points[3] = odd;
    points[4] = scaled_add(-0.5, odd, hn::Sub(pixels[8], pixels[4]));
    BOXWRIGHT_UNROLL for (int i = 0; i < kOutputs; ++i) points[5 + i] = pixels[2 * i + 1];
  }

  static HWY_INLINE void output(const Floats* points, Floats* results) {
    const Floats even = hn::Add(points[1], points[2]);
    const Floats odd = hn::Sub(points[1], points[2]);
    results[0] = hn::Add(hn::Add(points[3], even), points[0]);
    results[1] = scaled_add(0.5, points[3], odd);
    results[2] = scaled_add(0.25, points[3], even);
    results[3] = hn::Add(scaled_add(0.125, points[3], odd), points[4]);
    BOXWRIGHT_UNROLL for (int i = 0; i < kOutputs; ++i) results[i] = hn::Add(results[i], points[5 + i]);
  }

  static HWY_INLINE void output_transposed(const Floats* results, Floats* points) {
    const Floats even = hn::Add(results[0], results[2]);
    const Floats odd = hn::Add(results[1], results[3]);
    points[0] = results[0];
    points[1] = hn::Add(even, odd);
    points[2] = hn::Sub(even, odd);
    points[3] = scaled_add(0.5, scaled_add(0.25, results[3], results[1]), scaled_add(0.25, results[2], results[0]));
    points[4] = results[3];
    BOXWRIGHT_UNROLL for (int i = 0; i < kOutputs; ++i) points[5 + i] = results[i];
  }
};

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
