#include "cpu/kernels/roi_sums.h"

#include <algorithm>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/kernels/roi_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int64_t kLineElements = kCacheLine / sizeof(T);

template <int kForWriting, class T>
HWY_INLINE void prefetch(const T* first, int64_t stride, int64_t count) {
  for (int64_t i = 0; i < count; ++i) __builtin_prefetch(first + i * stride, kForWriting);
}

/// Runs `job` on channels from `first` on, kVectors vectors at a time, and returns where it had to stop.
template <int kVectors, class Tag, class Job>
HWY_INLINE int64_t run_vectors(const Job& job, int64_t first, int64_t channels) {
  constexpr int64_t kStep = kVectors * hn::MaxLanes(Tag());
  for (; first + kStep <= channels; first += kStep) job.template run<kVectors>(Tag(), first);
  return first;
}

/// Channels that are not `adjacent` in memory go one to a vector.
template <class T, class Job>
HWY_INLINE void for_channels(const Job& job, int64_t channels, bool adjacent) {
  int64_t done = 0;
  if (adjacent) {
    done = run_vectors<8, hn::ScalableTag<T>>(job, done, channels);
    done = run_vectors<4, hn::ScalableTag<T>>(job, done, channels);
    done = run_vectors<2, hn::ScalableTag<T>>(job, done, channels);
    done = run_vectors<1, hn::ScalableTag<T>>(job, done, channels);
  }
  done = run_vectors<4, hn::CappedTag<T, 1>>(job, done, channels);
  run_vectors<1, hn::CappedTag<T, 1>>(job, done, channels);
}

template <class T>
struct PoolBin {
  template <int kVectors, class Tag>
  HWY_INLINE void run(Tag tag, int64_t first) const {
    constexpr int64_t kLanes = hn::MaxLanes(Tag());
    const int64_t step = kLanes == 1 ? image.channel : kLanes;
    hn::Vec<Tag> totals[kVectors];
    for (int v = 0; v < kVectors; ++v) totals[v] = hn::Zero(tag);
    for (const WeightedLine<T>& row : rows) {
      const T* line = image.data + row.index * image.row + first * image.channel;
      for (const WeightedLine<T>& column : columns) {
        const T* pixel = line + column.index * image.column;
        const auto weight = hn::Set(tag, row.weight * column.weight);
        for (int v = 0; v < kVectors; ++v) totals[v] = hn::MulAdd(hn::LoadU(tag, pixel + v * step), weight, totals[v]);
      }
    }
    for (int v = 0; v < kVectors; ++v) {
      hn::StoreU(hn::Div(totals[v], hn::Set(tag, divisor)), tag, output + first + v * kLanes);
    }
  }

  std::span<const WeightedLine<T>> rows;
  std::span<const WeightedLine<T>> columns;
  StridedImage<T> image;
  T divisor;
  T* output;
};

template <class T>
HWY_INLINE void prefetch_bin(std::span<const WeightedLine<T>> rows, std::span<const WeightedLine<T>> columns,
                             const StridedImage<T>& image) {
  for (const WeightedLine<T>& row : rows) {
    for (const WeightedLine<T>& column : columns) {
      prefetch<0>(image.data + row.index * image.row + column.index * image.column, kLineElements<T>, 2);
    }
  }
}

template <class T>
void pool(const RoiBins<T>& bins, const StridedImage<T>& image, int64_t channels, T* output) {
  // Pixels of two cache lines are too short for the processor to fetch ahead by itself.
  const bool prefetches = image.channel == 1 && image.column == 2 * kLineElements<T>;
  StridedImage<T> source = image;
  for (int64_t y = 0; y < bins.rows.bins(); ++y) {
    for (int64_t x = 0; x < bins.columns.bins(); ++x, output += channels) {
      if (prefetches && y + 1 < bins.rows.bins()) prefetch_bin(bins.rows.of(y + 1), bins.columns.of(x), image);
      const PoolBin<T> job{bins.rows.of(y), bins.columns.of(x), source, bins.divisor, output};
      for_channels<T>(job, channels, image.channel == 1);
      if (bins.position_sensitive) source.data += channels * image.channel;
    }
  }
}

/// One bin's share of one row.
template <class T>
struct SpreadBin {
  template <int kVectors, class Tag>
  HWY_INLINE void run(Tag tag, int64_t first) const {
    constexpr int64_t kLanes = hn::MaxLanes(Tag());
    hn::Vec<Tag> values[kVectors];
    for (int v = 0; v < kVectors; ++v) values[v] = hn::LoadU(tag, gradient + first + v * kLanes);
    for (const WeightedLine<T>& column : columns) {
      T* pixel = line + column.index * column_stride + first;
      const auto weight = hn::Set(tag, share * column.weight);
      for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(hn::MulAdd(values[v], weight, hn::LoadU(tag, pixel + v * kLanes)), tag, pixel + v * kLanes);
      }
    }
  }

  const T* gradient;
  std::span<const WeightedLine<T>> columns;
  T share;
  T* line;
  int64_t column_stride;
};

template <class T>
void spread(const RoiBins<T>& bins, const T* gradient, int64_t channels, const ImageRows<T>& rows) {
  const int64_t across = bins.columns.bins();
  const int64_t bin_stride = bins.position_sensitive ? channels : 0;
  for (int64_t y = 0; y < bins.rows.bins(); ++y) {
    for (const WeightedLine<T>& row : bins.rows.of(y)) {
      if (row.index < rows.begin || row.index >= rows.end) continue;
      T* line = rows.data + (row.index - rows.begin) * rows.width * rows.channels;
      const T share = row.weight / bins.divisor;
      for (int64_t x = 0, bin = y * across; x < across; ++x, ++bin) {
        const SpreadBin<T> job{gradient + bin * channels, bins.columns.of(x), share, line + bin * bin_stride,
                               rows.channels};
        for_channels<T>(job, channels, true);
      }
    }
  }
}

/// A square with a vector for each row. Dealing its elements out as evens and odds turns their index by one bit, and
/// turning it by half its bits swaps row and column.
template <class T>
HWY_INLINE void transpose_square(const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  const hn::ScalableTag<T> tag;
  constexpr int kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  hn::Vec<decltype(tag)> rows[kLanes];
  for (int i = 0; i < kLanes; ++i) rows[i] = hn::LoadU(tag, from + i * from_stride);
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 4
  for (int turned = 1; turned < kLanes; turned *= 2) {
    hn::Vec<decltype(tag)> dealt[kLanes];
    for (int i = 0; i < kLanes / 2; ++i) {
      dealt[i] = hn::ConcatEven(tag, rows[2 * i + 1], rows[2 * i]);
      dealt[kLanes / 2 + i] = hn::ConcatOdd(tag, rows[2 * i + 1], rows[2 * i]);
    }
    for (int i = 0; i < kLanes; ++i) rows[i] = dealt[i];
  }
#endif
  for (int i = 0; i < kLanes; ++i) hn::StoreU(rows[i], tag, to + i * to_stride);
}

template <class T>
void transpose(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns) {
  constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
  constexpr int64_t kAhead = 4 * kLineElements<T>;
  if (rows < kLanes || columns < kLanes) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
    }
    return;
  }
  // The last squares overlap their neighbours.
  const auto square = [&](int64_t row, int64_t column) HWY_ATTR {
    const int64_t i = std::min(row, rows - kLanes);
    const int64_t j = std::min(column, columns - kLanes);
    transpose_square(from + i * from_stride + j, from_stride, to + j * to_stride + i, to_stride);
  };
  // The inner loop follows the lines that lie far apart, so that few are open at once.
  if (from_stride > to_stride) {
    for (int64_t i = 0; i < rows; i += kLanes) {
      for (int64_t j = 0; j < columns; j += kLanes) {
        if (j + kAhead < columns)
          prefetch<0>(from + i * from_stride + j + kAhead, from_stride, std::min(kLanes, rows - i));
        square(i, j);
      }
    }
  } else {
    for (int64_t j = 0; j < columns; j += kLanes) {
      for (int64_t i = 0; i < rows; i += kLanes) {
        if (i + kAhead < rows) prefetch<1>(to + j * to_stride + i + kAhead, to_stride, std::min(kLanes, columns - j));
        square(i, j);
      }
    }
  }
}

}  // namespace
}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

template <class T>
RoiKernels<T> roi_kernels() {
  return {BOXWRIGHT_DISPATCH(pool<T>), BOXWRIGHT_DISPATCH(spread<T>), BOXWRIGHT_DISPATCH(transpose<T>)};
}

template RoiKernels<float> roi_kernels();
template RoiKernels<double> roi_kernels();

}  // namespace boxwright::cpu
#endif
