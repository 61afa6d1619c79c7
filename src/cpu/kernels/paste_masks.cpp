#include "cpu/kernels/paste_masks.h"

#include <algorithm>
#include <limits>

#include "cpu/kernels/bilinear.h"
#include "ir/error.h"

namespace boxwright::cpu {
namespace {

constexpr int64_t kImageBandRows = 128;

/// The part of a box's side that lies within a range of pixels.
struct Visible {
  int64_t first = 0;  // The first such pixel.
  int64_t count = 0;
  int64_t skipped = 0;  // Pixels of the box before it.
  int64_t length = 0;   // Of the whole side.
};

Visible visible_part(int64_t low, int64_t high, int64_t begin, int64_t end) {
  const int64_t first = std::max(low, begin);
  const int64_t last = std::min(high, end - 1);
  if (last < first) return {};
  // Boxes made from NaN or infinite coordinates are cut to a size that cannot overflow.
  constexpr int64_t kFar = std::numeric_limits<int64_t>::max() / 8;
  low = std::max(low, -kFar);
  high = std::min(high, kFar);
  return {first, last - first + 1, first - low, high - low + 1};
}

}  // namespace

void paste_masks(const float* masks, const int64_t* boxes, float* output, int64_t count, Plane mask, Plane image,
                 Workers& workers) {
  if (count > 0 && (mask.h == 0 || mask.w == 0)) {
    bad_input("paste_masks: expected masks of at least 1x1 pixels, but got ", mask.h, "x", mask.w);
  }
  const int64_t bands = ceil_div(image.h, kImageBandRows);
  workers.for_each(count * bands, [&](int64_t task, int worker) {
    const int64_t index = task / bands;
    const int64_t band_top = task % bands * kImageBandRows;
    const int64_t* box = boxes + 4 * index;
    const Visible xs = visible_part(box[0], box[2], 0, image.w);
    const Visible ys = visible_part(box[1], box[3], band_top, std::min(image.h, band_top + kImageBandRows));
    if (xs.count == 0 || ys.count == 0) return;
    const bool small_output = is_small_output({ys.length, xs.length});
    const LinearAxis down(mask.h, ys.length, small_output);
    const LinearAxis across(mask.w, xs.length, small_output);
    float* corner = output + (index * image.h + ys.first) * image.w + xs.first;
    sample_bilinear(masks + index * mask.h * mask.w, 1, down, across,
                    {ys.skipped, xs.skipped, ys.count, xs.count, corner, image.w}, workers, worker);
  });
}

}  // namespace boxwright::cpu
