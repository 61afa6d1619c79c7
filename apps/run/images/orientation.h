#pragma once

#include "images/codecs.h"

namespace run {

/// The image turned as its EXIF data, or else its XMP data, says. Data that makes no sense says nothing.
Image upright(StoredImage stored);

}  // namespace run
