// RoIAlign's gradient, gathered. A block owns a tile of pixels, and a thread one channel of it, which it keeps in
// registers. It goes through the RoIs in order, so there are no atomics, no intermediates, and the bits repeat.
#pragma once

#include "cuda/kernels/roi_align.h"

namespace boxwright::generated {

template <class T>
struct TileWeights {
  T down[kBinsAtOnce][kGradientTile];
  T across[kBinsAtOnce][kGradientTile];
  Bool touches[kThreads];  // For each RoI of a round: whether it may reach the tile.
};

template <class T>
class GradientTile {
 public:
  GradientTile(int64_t block, Align align, Level<T> level, Images<const T> gradient)
      : align_(align), level_(level), gradient_(gradient), weights_(*shared<TileWeights<T>>()) {
    static_assert(sizeof(TileWeights<T>) <= kRoiGradientBytes);
    corner_.c = take(block, ceil_div(level.map.c, kThreads)) * kThreads + thread();
    corner_.x = take(block, ceil_div(level.map.w, kGradientTile)) * kGradientTile;
    corner_.y = take(block, ceil_div(level.map.h, kGradientTile)) * kGradientTile;
    corner_.n = block;
  }

  void add_all(const T* rois, const int64_t* roi_levels, int64_t number, Faults faults) {
    for (int64_t first = 0; first < gradient_.n; first += kThreads) {
      const int64_t own = first + thread();
      weights_.touches[thread()] = own < gradient_.n && image_of(rois, own, level_.map.n, faults) == corner_.n &&
                                   roi_levels[own] == number && may_touch(rois + 5 * own);
      __syncthreads();
      for (int i = 0; i < kThreads && first + i < gradient_.n; ++i) {
        if (weights_.touches[i]) add(rois + 5 * (first + i), first + i);
      }
      __syncthreads();
    }
  }

  void write() const {
    const Images<T>& map = level_.map;
    for (int y = 0; y < kGradientTile; ++y) {
      for (int x = 0; x < kGradientTile; ++x) {
        if (corner_.c >= map.c || corner_.y + y >= map.h || corner_.x + x >= map.w) continue;
        map.at(corner_.n, corner_.y + y, corner_.x + x, corner_.c) = sums_[y][x];
      }
    }
  }

 private:
  bool may_touch(const T* roi) const {
    const auto meets = [&](T a, T b, int64_t line) {
      // The margin covers the half-pixel shift, a sample's second line, a side stretched to one pixel, and rounding.
      const T margin = 3 + (::fabs(a) + ::fabs(b)) * static_cast<T>(level_.scale) * T{0x1p-20};
      a *= static_cast<T>(level_.scale);
      b *= static_cast<T>(level_.scale);
      return larger(a, b) + margin >= static_cast<T>(line) &&
             smaller(a, b) - margin <= static_cast<T>(line + kGradientTile - 1);
    };
    return meets(roi[1], roi[3], corner_.x) && meets(roi[2], roi[4], corner_.y);
  }

  /// Each thread works out one weight: half of them for rows, and half for columns.
  void weigh(const T* roi, const Grid<T>& grid, int64_t first_down, int64_t first_across) {
    const bool is_row = thread() < kThreads / 2;
    const int slot = thread() % (kThreads / 2) / kGradientTile;
    const int64_t bin = (is_row ? first_down : first_across) + slot;
    const int64_t bins = is_row ? gradient_.h : gradient_.w;
    const int64_t line = (is_row ? corner_.y : corner_.x) + thread() % kGradientTile;
    T weight = 0;
    if (bin < bins && align_.whole_pixels) {
      const auto scaled = [&](int i) { return static_cast<float>(roi[i + is_row] * static_cast<T>(level_.scale)); };
      const Range under = whole_lines(scaled(1), scaled(3), bin, bins, 0, is_row ? level_.map.h : level_.map.w);
      if (line >= under.begin && line < under.end) weight = 1 / static_cast<T>(under.size());
    } else if (bin < bins) {
      weight = (is_row ? grid.down : grid.across).weight_of(bin, line);
    }
    (is_row ? weights_.down : weights_.across)[slot][thread() % kGradientTile] = weight;
  }

  void add(const T* roi, int64_t box) {
    const Grid<T> grid(align_, roi, level_, gradient_.h, gradient_.w);
    for (int64_t top = 0; top < gradient_.h; top += kBinsAtOnce) {
      for (int64_t left = 0; left < gradient_.w; left += kBinsAtOnce) {
        weigh(roi, grid, top, left);
        __syncthreads();
        for (int i = 0; corner_.c < level_.map.c && i < kBinsAtOnce && top + i < gradient_.h; ++i) {
          if (is_zero(weights_.down[i])) continue;
          for (int j = 0; j < kBinsAtOnce && left + j < gradient_.w; ++j) {
            if (!is_zero(weights_.across[j]))
              add_bin(box, top + i, left + j, weights_.down[i], weights_.across[j], grid.divisor);
          }
        }
        __syncthreads();
      }
    }
  }

  static bool is_zero(const T* weights) {
    T total = 0;
    for (int i = 0; i < kGradientTile; ++i) total += weights[i];
    return total == 0;
  }

  void add_bin(int64_t box, int64_t row, int64_t column, const T* down, const T* across, T divisor) {
    const int64_t channel = corner_.c - (align_.position_sensitive ? (row * gradient_.w + column) * gradient_.c : 0);
    if (channel < 0 || channel >= gradient_.c) return;
    const T share = gradient_.at(box, row, column, channel) / divisor;
    for (int y = 0; y < kGradientTile; ++y) {
      for (int x = 0; x < kGradientTile; ++x) {
        // A gradient that is not finite must not reach pixels that the bin does not read.
        const T weight = down[y] * across[x];
        if (weight != 0) sums_[y][x] += weight * share;
      }
    }
  }

  Align align_;
  Level<T> level_;
  Images<const T> gradient_;
  TileWeights<T>& weights_;
  Pixel corner_{};
  T sums_[kGradientTile][kGradientTile] = {};
};

/// For the level with this `number`. Needs kRoiGradientBytes.
template <class T>
void roi_align_gradient(int64_t block, Align align, const T* rois, const int64_t* roi_levels, Images<const T> gradient,
                        int64_t number, Level<T> level, Faults faults) {
  GradientTile<T> tile(block, align, level, gradient);
  tile.add_all(rois, roi_levels, number, faults);
  tile.write();
}

}  // namespace boxwright::generated
