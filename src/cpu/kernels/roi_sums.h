// RoIAlign's inner loops. A channel's result has the same bits whether it is in a vector or alone.
#pragma once

#include <cstdint>

#include "cpu/kernels/roi_bins.h"

namespace boxwright::cpu {

/// One image, with strides in elements.
template <class T>
struct StridedImage {
  const T* data;
  int64_t row;
  int64_t column;
  int64_t channel;
};

/// Rows [begin, end) of an image, as dense [end - begin, width, channels].
template <class T>
struct ImageRows {
  T* data;
  int64_t begin;
  int64_t end;
  int64_t width;
  int64_t channels;
};

template <class T>
struct RoiKernels {
  /// Writes [bins, channels].
  void (*pool)(const RoiBins<T>& bins, const StridedImage<T>& image, int64_t channels, T* output);

  /// Adds to `rows` their share of a [bins, channels] gradient.
  void (*spread)(const RoiBins<T>& bins, const T* gradient, int64_t channels, const ImageRows<T>& rows);

  /// to[j * to_stride + i] = from[i * from_stride + j], for i < rows and j < columns.
  void (*transpose)(const T* from, int64_t from_stride, T* to, int64_t to_stride, int64_t rows, int64_t columns);
};

/// Those of the active instruction set. T is float or double.
template <class T>
RoiKernels<T> roi_kernels();

}  // namespace boxwright::cpu
