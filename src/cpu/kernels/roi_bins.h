// The pixels and weights of a RoI's bins, which RoIAlign and its gradient share.
//
// A bin's samples form a grid and their weights are products, so each axis is sampled on its own. Samples that touch
// the same pixel are merged, and a bin becomes one weighted sum over the distinct pixels under it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cpu/kernels/roi_align.h"

namespace boxwright::cpu {

template <class T>
struct WeightedLine {
  int64_t index;
  T weight;
};

/// The rows, or the columns, under each bin.
template <class T>
struct BinnedLines {
  int64_t bins() const { return std::ssize(starts) - 1; }
  std::span<const WeightedLine<T>> of(int64_t bin) const {
    return {lines.data() + starts[bin], lines.data() + starts[bin + 1]};
  }

  std::vector<WeightedLine<T>> lines;
  std::vector<int64_t> starts;
};

/// A bin is Σ row.weight · column.weight · pixel / divisor. T is float or double.
template <class T>
struct RoiBins {
  void cover(const RoiAlign& align, const RoiAlign::Level& level, const T* roi, Workers& workers, int worker);

  BinnedLines<T> rows;
  BinnedLines<T> columns;
  T divisor = 1;
  bool position_sensitive = false;
};

/// The RoIs by level, image and top edge: neighbours then find their pixels in the cache.
template <class T>
std::vector<int64_t> in_spatial_order(const T* rois, const int64_t* roi_levels, int64_t count);

}  // namespace boxwright::cpu
