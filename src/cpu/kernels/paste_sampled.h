#pragma once

#include <cstdint>

#include "cpu/kernels/images.h"
#include "runtime/workers.h"

namespace boxwright::cpu {

/// Stretches each of the [count, mask.h, mask.w] masks over its box (x1, y1, x2, y2) and samples it at the centres of
/// the image's pixels, with zeros around the mask, as detectron2's paste_masks_in_image does on the CPU.
///
/// A pixel becomes 1 if its sample reaches `threshold`, or 255 times the sample if that is negative. `output` is
/// [count, image.h, image.w] and already zero: only each box is written, rounded outwards and with a margin of a pixel.
/// A box without an area, or with a coordinate that is not finite, sets nothing.
void paste_sampled(const float* masks, const float* boxes, uint8_t* output, int64_t count, Plane mask, Plane image,
                   float threshold, Workers& workers);

}  // namespace boxwright::cpu
