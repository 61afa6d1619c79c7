// RoIAlign's gradient, cut into bands of rows that have one owner each.
//
// A pixel adds up its terms by RoI and then by bin, wherever the cuts fall. So they may follow the thread count, and
// the bits do not.
#pragma once

#include <cstdint>
#include <vector>

#include "cpu/kernels/roi_sums.h"

namespace boxwright::cpu {

/// T is float or double.
template <class T>
class RoiBands {
 public:
  struct Band {
    int64_t level;
    int64_t image;
    int64_t begin;
    int64_t end;
  };

  /// Covers every row of every map, in bands that suit sums over `channels` channels at a time.
  RoiBands(const RoiAlign& align, const T* rois, const int64_t* roi_levels, int64_t count, int64_t channels,
           Workers& workers);

  const std::vector<Band>& bands() const { return bands_; }

  /// Writes the band's [rows, width, channels], from a dense [count, bins, pooled_channels] gradient.
  void sum(const Band& band, const T* gradient, int64_t pooled_channels, T* rows, Workers& workers, int worker) const;

 private:
  /// A RoI, and the first and last row under it.
  struct Reach {
    int64_t box;
    int64_t first;
    int64_t last;
  };

  void cut(int64_t channels, int threads);

  RoiAlign align_;
  RoiKernels<T> kernels_ = roi_kernels<T>();
  std::vector<RoiBins<T>> bins_;
  std::vector<std::vector<Reach>> reaches_;  // By level and image.
  std::vector<Band> bands_;
};

}  // namespace boxwright::cpu
