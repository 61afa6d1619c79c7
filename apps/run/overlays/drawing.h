#pragma once

#include "libraries.h"
#include "photos/image.h"
#include "records/detections.h"

namespace run {

/// Draws masks, boxes, keypoints and captions, with the best detection on top.
void draw_detections(Image& photo, const Detections& detections);

}  // namespace run
