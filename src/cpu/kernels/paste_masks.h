#pragma once

#include <cstdint>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Resizes each of the [count, mask.h, mask.w] masks to its box (x1, y1, x2, y2, inclusive), as torchvision's
/// paste_mask_in_image does. `output` is [count, image.h, image.w] and already zero: only the part of each box that
/// lies in the image is written, so the other pages need never be touched.
void paste_masks(const float* masks, const int64_t* boxes, float* output, int64_t count, Plane mask, Plane image,
                 Workers& workers);

}  // namespace boxwright::cpu
