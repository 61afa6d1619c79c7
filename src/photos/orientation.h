#pragma once

#include "photos/codecs.h"

namespace boxwright::photos {

/// The image turned as its own tag, its EXIF data or else its XMP data says. Data that makes no sense says nothing.
Image upright(StoredImage stored);

}  // namespace boxwright::photos
