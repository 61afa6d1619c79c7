#pragma once

#include "images/image.h"

namespace run {

/// The pixels that Pillow's bilinear resize gives, which is what detectron2's models are trained on.
Image resized(const Image& image, int64_t height, int64_t width);

}  // namespace run
