// The convolutions of torchvision's detectors on an 800x1216 image.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cpu/dense/conv.h"

namespace boxwright::benchmarks {

struct Layer {
  std::string name;
  cpu::ConvParams params;
  std::vector<cpu::ConvImage> sizes;
  bool residual = false;

  /// Of the direct sum, whatever algorithm runs.
  double flops() const {
    double pixels = 0;
    for (const cpu::ConvImage& size : sizes) {
      pixels += static_cast<double>(
          size.n * (params.transposed ? size.h * size.w : params.output_height(size.h) * params.output_width(size.w)));
    }
    const int64_t window = params.y.kernel * params.x.kernel * params.in_channels / params.groups;
    return 2 * pixels * static_cast<double>(window * params.out_channels);
  }
};

inline cpu::ConvParams square(int64_t inputs, int64_t outputs, int64_t kernel, int64_t stride = 1, int64_t groups = 1) {
  const cpu::ConvAxis axis{kernel, stride, kernel / 2};
  return {inputs, outputs, axis, axis, groups};
}

inline std::vector<cpu::ConvImage> maps(int64_t h, int64_t w, int64_t n = 1) { return {{.n = n, .h = h, .w = w}}; }

/// Five levels, the largest first.
inline std::vector<cpu::ConvImage> pyramid(int64_t h, int64_t w) {
  std::vector<cpu::ConvImage> levels;
  for (; levels.size() < 5; h = (h + 1) / 2, w = (w + 1) / 2) levels.push_back({.n = 1, .h = h, .w = w});
  return levels;
}

inline std::vector<Layer> detector_layers() {
  std::vector<Layer> layers{{"stem", square(3, 64, 7, 2), maps(800, 1216)}};
  for (int64_t stage = 1, width = 64, h = 200, w = 304; stage <= 4; ++stage, width *= 2, h /= 2, w /= 2) {
    const std::string name = "layer" + std::to_string(stage);
    if (stage > 1) {
      layers.push_back({name + "_entry", square(2 * width, width, 1), maps(2 * h, 2 * w)});
      layers.push_back({name + "_strided", square(width, width, 3, 2), maps(2 * h, 2 * w)});
      layers.push_back({name + "_shortcut", square(2 * width, 4 * width, 1, 2), maps(2 * h, 2 * w)});
    }
    layers.push_back({name + "_reduce", square(4 * width, width, 1), maps(h, w)});
    layers.push_back({name + "_3x3", square(width, width, 3), maps(h, w)});
    layers.push_back({name + "_expand", square(width, 4 * width, 1), maps(h, w), true});
    layers.push_back({"fpn" + std::to_string(stage + 1) + "_lateral", square(4 * width, 256, 1), maps(h, w), true});
    layers.push_back({"fpn" + std::to_string(stage + 1) + "_3x3", square(256, 256, 3), maps(h, w)});
  }
  layers.insert(layers.end(), {{"fpn7_3x3", square(256, 256, 3), maps(7, 10)},
                               {"rpn_3x3", square(256, 256, 3), pyramid(200, 304)},
                               {"rpn_boxes", square(256, 12, 1), pyramid(200, 304)},
                               {"box_fc6", square(12544, 1024, 1), maps(1, 1, 1000)},
                               {"mask_3x3", square(256, 256, 3), maps(14, 14, 30)},
                               {"mask_transposed", {256, 256, {2, 2}, {2, 2}, 1, true}, maps(14, 14, 30)},
                               {"mask_logits", square(256, 91, 1), maps(28, 28, 30)},
                               {"tower_3x3", square(256, 256, 3), pyramid(100, 152)},
                               {"head_819", square(256, 819, 3), pyramid(100, 152)},
                               {"head_91", square(256, 91, 3), pyramid(100, 152)},
                               {"head_36", square(256, 36, 3), pyramid(100, 152)},
                               {"head_4", square(256, 4, 3), pyramid(100, 152)},
                               {"mobile_stem", square(3, 16, 3, 2), maps(800, 1216)},
                               {"mobile_depthwise_16", square(16, 16, 3, 1, 16), maps(400, 608)},
                               {"mobile_expand_16", square(16, 64, 1), maps(400, 608)},
                               {"mobile_depthwise_64", square(64, 64, 3, 2, 64), maps(400, 608)},
                               {"mobile_reduce_72", square(72, 24, 1), maps(200, 304), true},
                               {"mobile_depthwise_120", square(120, 120, 5, 1, 120), maps(100, 152)},
                               {"mobile_expand_112", square(112, 672, 1), maps(50, 76)},
                               {"mobile_depthwise_672", square(672, 672, 3, 1, 672), maps(50, 76)},
                               {"mobile_depthwise_960", square(960, 960, 5, 1, 960), maps(25, 38)},
                               {"resnext_grouped", square(256, 256, 3, 1, 32), maps(100, 152)}});
  return layers;
}

}  // namespace boxwright::benchmarks
