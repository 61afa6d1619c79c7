// One-dimensional fast forms of a three-tap filter. Highway includes this once for each target.
//
// A form has `input` (kPoints pixels to as many points), `output` (kPoints products to kOutputs results) and
// `kWeights` (each point's factors for the three taps).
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

using TapFactors = std::array<float, 3>;

/// factor * value + rest, for a constant factor.
HWY_INLINE Vec scaled_add(double factor, Vec value, Vec rest) {
  if (factor == 0) return rest;
  if (factor == 1) return hn::Add(rest, value);
  if (factor == -1) return hn::Sub(rest, value);
  return hn::MulAdd(splat(static_cast<float>(factor)), value, rest);
}

/// The constants of the Toom-Cook scheme on the points 0, +root and -root for each root, and infinity, in that order.
template <int kPairs>
struct SymmetricPoints {
  std::array<double, kPairs> roots;
  /// Row i holds the product of (t - root^2) over all roots but root i, lowest power first. The last row omits none.
  std::array<std::array<double, kPairs + 1>, kPairs + 1> products{};
  std::array<std::array<double, 2 * kPairs>, kPairs> powers{};
  std::array<TapFactors, 2 * kPairs + 2> weights{};

  constexpr explicit SymmetricPoints(std::array<double, kPairs> roots) : roots(roots) {
    for (int omitted = 0; omitted <= kPairs; ++omitted) {
      auto& product = products[omitted];
      product[0] = 1;
      for (int i = 0; i < kPairs; ++i) {
        if (i == omitted) continue;
        for (int j = kPairs; j >= 0; --j) product[j] = (j > 0 ? product[j - 1] : 0) - roots[i] * roots[i] * product[j];
      }
    }
    weights[0] = {static_cast<float>(1 / products[kPairs][0]), 0, 0};
    for (int i = 0; i < kPairs; ++i) {
      const double root = roots[i];
      for (int j = 0; j < 2 * kPairs; ++j) powers[i][j] = j == 0 ? 1 : powers[i][j - 1] * root;
      double scale = 2 * root * root;
      for (int j = 0; j < kPairs; ++j) scale *= j == i ? 1 : root * root - roots[j] * roots[j];
      const TapFactors factors{static_cast<float>(1 / scale), static_cast<float>(root / scale),
                               static_cast<float>(root * root / scale)};
      weights[2 * i + 1] = factors;
      weights[2 * i + 2] = {factors[0], -factors[1], factors[2]};
    }
    weights[2 * kPairs + 1] = {0, 0, 1};
  }
};

/// F(2n, 3) on n pairs of points. A pair shares its even and its odd terms, which halves the work.
template <const auto& kTable>
struct SymmetricForm {
  static constexpr int kPairs = kTable.roots.size();
  static constexpr int kStride = 1;
  static constexpr int kOutputs = 2 * kPairs;
  static constexpr int kPoints = kOutputs + 2;
  static constexpr auto kWeights = kTable.weights;

  /// Applies a row of `products`, whose leading coefficient is 1, to every second pixel.
  static HWY_INLINE Vec apply_product(int omitted, const Vec* pixels) {
    const int degree = omitted == kPairs ? kPairs : kPairs - 1;
    Vec sum = pixels[2 * degree];
    BOXWRIGHT_UNROLL for (int j = 0; j < kPairs; ++j) {
      if (j < degree) sum = scaled_add(kTable.products[omitted][j], pixels[2 * j], sum);
    }
    return sum;
  }

  static HWY_INLINE void input(const Vec* pixels, Vec* points) {
    points[0] = apply_product(kPairs, pixels);
    points[kPoints - 1] = apply_product(kPairs, pixels + 1);
    BOXWRIGHT_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Vec odd = apply_product(i, pixels + 1);
      const Vec even = apply_product(i, pixels + 2);
      points[2 * i + 1] = scaled_add(kTable.roots[i], odd, even);
      points[2 * i + 2] = scaled_add(-kTable.roots[i], odd, even);
    }
  }

  static HWY_INLINE void output(const Vec* points, Vec* results) {
    BOXWRIGHT_UNROLL for (int i = 0; i < kPairs; ++i) {
      const Vec even = hn::Add(points[2 * i + 1], points[2 * i + 2]);
      const Vec odd = hn::Sub(points[2 * i + 1], points[2 * i + 2]);
      BOXWRIGHT_UNROLL for (int j = 0; j < kOutputs; ++j) {
        const Vec term = j % 2 == 0 ? even : odd;
        const double power = kTable.powers[i][j];
        results[j] = i > 0        ? scaled_add(power, term, results[j])
                     : power == 1 ? term
                                  : hn::Mul(splat(static_cast<float>(power)), term);
      }
    }
    results[0] = hn::Add(results[0], points[0]);
    results[kOutputs - 1] = hn::Add(results[kOutputs - 1], points[kPoints - 1]);
  }
};

// These roots halve the error of the textbook's 1 and 2, and their powers are exact in float32.
constexpr SymmetricPoints<2> kFourOutputs({0.625, 1.5});
constexpr SymmetricPoints<3> kSixOutputs({1, 0.5, 2});

/// Four outputs at stride 2 from 9 products in place of 12. The outer taps see only even pixels, as a two-tap filter
/// at stride 1: F(4, 2) on the points 0, 1, -1, 1/2 and infinity. The middle tap takes the odd pixels as they are.
struct StridedForm {
  static constexpr int kStride = 2;
  static constexpr int kOutputs = 4;
  static constexpr int kPoints = 9;
  static constexpr std::array<TapFactors, kPoints> kWeights{{{2, 0, 0},
                                                             {1, 0, 1},
                                                             {-1.0F / 3, 0, 1.0F / 3},
                                                             {-8.0F / 3, 0, -4.0F / 3},
                                                             {0, 0, 1},
                                                             {0, 1, 0},
                                                             {0, 1, 0},
                                                             {0, 1, 0},
                                                             {0, 1, 0}}};

  static HWY_INLINE void input(const Vec* pixels, Vec* points) {
    const Vec odd = hn::Sub(pixels[6], pixels[2]);
    const Vec low = scaled_add(-0.5, pixels[2], pixels[4]);
    const Vec high = scaled_add(-0.5, pixels[4], pixels[6]);
    points[0] = scaled_add(-0.5, hn::Sub(pixels[4], pixels[0]), odd);
    points[1] = hn::Add(high, low);
    points[2] = hn::Sub(high, low);
    points[3] = odd;
    points[4] = scaled_add(-0.5, odd, hn::Sub(pixels[8], pixels[4]));
    BOXWRIGHT_UNROLL for (int i = 0; i < kOutputs; ++i) points[5 + i] = pixels[2 * i + 1];
  }

  static HWY_INLINE void output(const Vec* points, Vec* results) {
    const Vec even = hn::Add(points[1], points[2]);
    const Vec odd = hn::Sub(points[1], points[2]);
    results[0] = hn::Add(hn::Add(points[3], even), points[0]);
    results[1] = scaled_add(0.5, points[3], odd);
    results[2] = scaled_add(0.25, points[3], even);
    results[3] = hn::Add(scaled_add(0.125, points[3], odd), points[4]);
    BOXWRIGHT_UNROLL for (int i = 0; i < kOutputs; ++i) results[i] = hn::Add(results[i], points[5 + i]);
  }
};

}  // namespace boxwright::cpu::HWY_NAMESPACE::dense
HWY_AFTER_NAMESPACE();

#endif
