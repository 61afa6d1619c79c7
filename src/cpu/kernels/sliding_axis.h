#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/memory.h"

namespace boxwright::cpu {

/// The part of a window that lies in the image, along one axis.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t step = 1;
  int64_t padded = 0;  // Its length with the padding that it covers.
};

struct SlidingAxis {
  int64_t size, kernel, stride, padding, dilation;

  Reach operator()(int64_t output) const {
    int64_t begin = output * stride - padding;
    const int64_t end = begin + (kernel - 1) * dilation + 1;
    const int64_t padded = std::min(end, size + padding) - begin;
    if (begin < 0) begin += round_up(-begin, dilation);
    return {begin, std::min(end, size), dilation, padded};
  }

  int64_t longest() const { return std::min(kernel, size); }
};

}  // namespace boxwright::cpu
