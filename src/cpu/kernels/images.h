#pragma once

#include <cstdint>

namespace boxwright::cpu {

/// A height and a width, or one value for each.
struct Plane {
  int64_t h = 0;
  int64_t w = 0;
};

/// The sizes of a kernel that maps dense float32 [batch, in.h, in.w, channels] to [batch, out.h, out.w, channels].
struct ImageMapping {
  int64_t batch = 0;
  int64_t channels = 0;
  Plane in;
  Plane out;

  bool empty() const { return batch == 0 || channels == 0 || out.h == 0 || out.w == 0; }
};

}  // namespace boxwright::cpu
