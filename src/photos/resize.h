#pragma once

#include "photos/image.h"

namespace boxwright::photos {

/// The pixels that Pillow's bilinear resize gives, which is what detectron2's models are trained on.
Image resized(ImageView image, int64_t height, int64_t width);

}  // namespace boxwright::photos
