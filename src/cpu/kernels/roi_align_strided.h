// RoIAlign on tensors as eager code holds them: one level, not position-sensitive, float or double, in any layout.
// The bits are those of the channels-last kernels.
#pragma once

#include <cstdint>

#include "cpu/kernels/roi_align.h"

namespace boxwright::cpu {

/// A batch of images, with strides in elements.
template <class T>
struct StridedImages {
  T* data;
  int64_t image;
  int64_t channel;
  int64_t row;
  int64_t column;
};

template <class T>
void strided_roi_align(const RoiAlign& align, const StridedImages<const T>& map, const T* rois, int64_t count,
                       const StridedImages<T>& output, Workers& workers);

template <class T>
void strided_roi_align_gradient(const RoiAlign& align, const StridedImages<const T>& gradient, const T* rois,
                                int64_t count, const StridedImages<T>& map, Workers& workers);

}  // namespace boxwright::cpu
