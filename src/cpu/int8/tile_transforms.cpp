#include "cpu/int8/tile_transforms.h"

#include <algorithm>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/int8/tile_transforms.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/int8/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE::integer {
namespace {

using int8::kTileSide;
using int8::kWeightSide;

/// F(4, 3), on the points 0, 1, -1, 2, -2 and infinity.
struct StrideOne {
  static constexpr int kPatchSide = 6;
  static constexpr int kPowerOfTwo = 6;    // The results are 9 << kPowerOfTwo times the sums.
  static constexpr int32_t kCentre = 128;  // It halves the range of the sums.
  static_assert(int8::kMostTileChannels * int8::kTileTaps * kCentre * INT8_MAX < 1 << (31 - kPowerOfTwo));

  /// No row gains more than 10, so two passes over centred bytes stay within 12,800.
  template <class Vector>
  static HWY_INLINE void transform_inputs(const Vector (&d)[kPatchSide], Vector (&out)[kPatchSide]) {
    const Vector even_near = hn::Sub(d[4], hn::ShiftLeft<2>(d[2]));
    const Vector odd_near = hn::Sub(d[3], hn::ShiftLeft<2>(d[1]));
    const Vector even_far = hn::Sub(d[4], d[2]);
    const Vector rise = hn::Sub(d[3], d[1]);
    const Vector odd_far = hn::Add(rise, rise);
    out[0] = hn::Add(hn::ShiftLeft<2>(hn::Sub(d[0], d[2])), even_far);
    out[1] = hn::Add(even_near, odd_near);
    out[2] = hn::Sub(even_near, odd_near);
    out[3] = hn::Add(even_far, odd_far);
    out[4] = hn::Sub(even_far, odd_far);
    out[5] = hn::Sub(hn::Sub(d[5], d[3]), hn::Add(odd_far, odd_far));
  }

  /// The usual matrix times 24, but for a factor of 4 in the last row, which `transform_products` makes up. No row
  /// gains more than 12, so two passes stay within 18,288.
  template <class Vector>
  static HWY_INLINE void transform_taps(Vector first, Vector middle, Vector last, Vector (&out)[kWeightSide]) {
    const ShortTag tag;
    const Vector ends = hn::Add(first, last);
    const Vector even = hn::Add(first, hn::ShiftLeft<2>(last));
    const Vector odd = hn::Add(middle, middle);
    out[0] = hn::Mul(first, hn::Set(tag, 6));
    out[1] = hn::Mul(hn::Add(ends, middle), hn::Set(tag, -4));
    out[2] = hn::ShiftLeft<2>(hn::Sub(middle, ends));
    out[3] = hn::Add(even, odd);
    out[4] = hn::Sub(even, odd);
    out[5] = hn::Mul(last, hn::Set(tag, 6));
  }

  static HWY_INLINE void transform_products(const Words (&m)[kPatchSide], Words (&out)[kTileSide]) {
    const Words even_near = hn::Add(m[1], m[2]);
    const Words odd_near = hn::Sub(m[1], m[2]);
    const Words even_far = hn::Add(m[3], m[4]);
    const Words odd_far = hn::ShiftLeft<1>(hn::Sub(m[3], m[4]));
    out[0] = hn::Add(hn::Add(m[0], even_near), even_far);
    out[1] = hn::Add(odd_near, odd_far);
    out[2] = hn::Add(even_near, hn::ShiftLeft<2>(even_far));
    out[3] = hn::Add(odd_near, hn::ShiftLeft<2>(hn::Add(odd_far, m[5])));
  }
};

/// The outer taps read the even pixels, which is F(4, 2) on the points 0, 1, -1, 2 and infinity. The middle tap reads
/// the odd pixels, which follow as they are. The weights are scaled by 6, and no row of any transform gains more.
struct StrideTwo {
  static constexpr int kPatchSide = 9;
  static constexpr int kPowerOfTwo = 2;
  static constexpr int32_t kCentre = 0;
  static_assert(int8::kMostTileChannels * int8::kTileTaps * UINT8_MAX * INT8_MAX < 1 << (31 - kPowerOfTwo));

  template <class Vector>
  static HWY_INLINE void transform_inputs(const Vector (&d)[kPatchSide], Vector (&out)[kPatchSide]) {
    const Vector rise = hn::Sub(d[6], d[2]);
    const Vector last_step = hn::Sub(d[6], d[4]);
    out[0] = hn::Add(hn::ShiftLeft<1>(hn::Sub(d[0], d[4])), rise);
    out[1] = hn::Sub(last_step, hn::Add(d[2], d[2]));
    out[2] = hn::Add(last_step, hn::ShiftLeft<1>(hn::Sub(d[2], d[4])));
    out[3] = rise;
    out[4] = hn::Sub(hn::Sub(d[8], d[4]), hn::Add(rise, rise));
    BOXWRIGHT_UNROLL for (int i = 0; i < kTileSide; ++i) out[5 + i] = d[2 * i + 1];
  }

  template <class Vector>
  static HWY_INLINE void transform_taps(Vector first, Vector middle, Vector last, Vector (&out)[kWeightSide]) {
    const ShortTag tag;
    const Vector ends = hn::Add(first, last);
    out[0] = hn::Mul(first, hn::Set(tag, 3));
    out[1] = hn::Mul(ends, hn::Set(tag, -3));
    out[2] = hn::Sub(last, first);
    out[3] = hn::Add(ends, last);
    out[4] = hn::Mul(last, hn::Set(tag, 6));
    out[5] = hn::Mul(middle, hn::Set(tag, 6));
  }

  static HWY_INLINE void transform_products(const Words (&m)[kPatchSide], Words (&out)[kTileSide]) {
    const Words even = hn::Add(m[1], m[2]);
    const Words odd = hn::Sub(m[1], m[2]);
    out[0] = hn::Add(hn::Add(even, m[3]), hn::Add(m[0], m[5]));
    out[1] = hn::Add(hn::Add(odd, hn::ShiftLeft<1>(m[3])), m[6]);
    out[2] = hn::Add(hn::Add(even, hn::ShiftLeft<2>(m[3])), m[7]);
    out[3] = hn::Add(hn::Add(odd, hn::ShiftLeft<3>(m[3])), hn::Add(m[4], m[8]));
  }
};

/// One vector of channels. Its loops stay rolled, or all their addresses would be computed ahead and spilled.
template <class Form, class Tag>
HWY_INLINE void transform_patch(Tag tag, const uint8_t* patch, int64_t line_pitch, int64_t pixel_pitch, int16_t* to,
                                int64_t stride) {
  constexpr int kPatchSide = Form::kPatchSide;
  using Vector = hn::Vec<Tag>;
  Vector across[kPatchSide][kPatchSide];
  BOXWRIGHT_NO_UNROLL for (int y = 0; y < kPatchSide; ++y) {
    Vector line[kPatchSide];
    BOXWRIGHT_UNROLL for (int x = 0; x < kPatchSide; ++x) {
      line[x] = load_widened(tag, patch + y * line_pitch + x * pixel_pitch);
    }
    Form::transform_inputs(line, across[y]);
    // At stride 1, a constant reaches only this position, with a gain of -6.
    if constexpr (Form::kCentre != 0) across[y][1] = hn::Add(across[y][1], hn::Set(tag, 6 * Form::kCentre));
  }
  BOXWRIGHT_NO_UNROLL for (int x = 0; x < kPatchSide; ++x) {
    Vector column[kPatchSide], result[kPatchSide];
    BOXWRIGHT_UNROLL for (int y = 0; y < kPatchSide; ++y) column[y] = across[y][x];
    Form::transform_inputs(column, result);
    BOXWRIGHT_UNROLL for (int y = 0; y < kPatchSide; ++y)
        hn::StoreU(result[y], tag, to + (y * kPatchSide + x) * stride);
  }
}

template <class Form>
void transform_input(const uint8_t* patch, int64_t line_pitch, int64_t pixel_pitch, int64_t channels, int32_t* words,
                     int64_t position_stride) {
  const hn::CappedTag<int16_t, int8::kLeastTileChannels> narrow;
  constexpr int64_t kNarrowLanes = hn::MaxLanes(narrow);
  auto* to = reinterpret_cast<int16_t*>(words);
  int64_t next = 0;
  for (; next + kShortLanes <= channels; next += kShortLanes) {
    transform_patch<Form>(ShortTag(), patch + next, line_pitch, pixel_pitch, to + next, 2 * position_stride);
  }
  for (; next < channels; next += kNarrowLanes) {
    const int64_t channel = std::min(next, channels - kNarrowLanes);
    transform_patch<Form>(narrow, patch + channel, line_pitch, pixel_pitch, to + channel, 2 * position_stride);
  }
}

template <class Form, int kRow>
void transform_weights(const int8_t* from, int64_t depth, int64_t width, int32_t* words, int64_t position_stride) {
  using Vector = hn::Vec<ShortTag>;
  const int64_t values = 2 * width;
  auto* to = reinterpret_cast<int16_t*>(words);
  for (int64_t word = 0; word < depth; ++word, from += int8::kTileTaps * values, to += values) {
    BOXWRIGHT_NO_UNROLL for (int64_t i = 0; i < values; i += kShortLanes) {
      const auto tap = [&](int index) HWY_ATTR { return load_widened(ShortTag(), from + index * values + i); };
      Vector down[3][kWeightSide], result[kWeightSide];
      BOXWRIGHT_UNROLL for (int x = 0; x < 3; ++x) Form::transform_taps(tap(x), tap(3 + x), tap(6 + x), down[x]);
      Form::transform_taps(down[0][kRow], down[1][kRow], down[2][kRow], result);
      BOXWRIGHT_UNROLL for (int x = 0; x < kWeightSide; ++x) {
        hn::StoreU(result[x], ShortTag(), to + 2 * x * position_stride + i);
      }
    }
  }
}

template <class Form>
void transform_output(const int32_t* products, int64_t position_stride, int64_t tiles, int64_t width, int32_t* sums,
                      bool accumulate) {
  constexpr int kPatchSide = Form::kPatchSide;
  constexpr int32_t kInverseOfNine = 0x38E38E39;
  static_assert(uint32_t{9} * kInverseOfNine == 1);
  for (; tiles > 0; --tiles, products += width, sums += int8::kTilePixels * width) {
    for (int64_t first = 0; first < width; first += kWordLanes) {
      Words across[kPatchSide][kTileSide];
      BOXWRIGHT_NO_UNROLL for (int y = 0; y < kPatchSide; ++y) {
        Words line[kPatchSide];
        BOXWRIGHT_UNROLL for (int x = 0; x < kPatchSide; ++x) {
          line[x] = load_words(products + (y * kPatchSide + x) * position_stride + first);
        }
        Form::transform_products(line, across[y]);
      }
      BOXWRIGHT_NO_UNROLL for (int x = 0; x < kTileSide; ++x) {
        Words column[kPatchSide], result[kTileSide];
        BOXWRIGHT_UNROLL for (int y = 0; y < kPatchSide; ++y) column[y] = across[y][x];
        Form::transform_products(column, result);
        BOXWRIGHT_UNROLL for (int y = 0; y < kTileSide; ++y) {
          int32_t* to = sums + (y * kTileSide + x) * width + first;
          const Words sum = hn::ShiftRight<Form::kPowerOfTwo>(hn::Mul(result[y], hn::Set(WordTag(), kInverseOfNine)));
          store_words(accumulate ? hn::Add(sum, load_words(to)) : sum, to);
        }
      }
    }
  }
}

template <class Form>
constexpr int8::TileTransforms kTransforms{
    Form::kPatchSide,
    Form::kCentre,
    &transform_input<Form>,
    {&transform_weights<Form, 0>, &transform_weights<Form, 1>, &transform_weights<Form, 2>, &transform_weights<Form, 3>,
     &transform_weights<Form, 4>, &transform_weights<Form, 5>},
    &transform_output<Form>};

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE::integer

namespace boxwright::cpu::HWY_NAMESPACE {
const int8::TileTransforms& int8_tile_transforms(int64_t stride) {
  using namespace integer;
  return stride == 1 ? kTransforms<StrideOne> : kTransforms<StrideTwo>;
}
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

const int8::TileTransforms& int8::tile_transforms(int64_t stride) {
  return BOXWRIGHT_DISPATCH(int8_tile_transforms)(stride);
}

}  // namespace boxwright::cpu
#endif
