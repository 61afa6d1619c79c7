#include "cpu/dense/conv.h"

#include <algorithm>

#include "cpu/dense/direct_conv.h"
#include "cpu/dense/winograd.h"

namespace boxwright::cpu {
namespace {

int64_t size_along(const ConvAxis& axis, bool transposed, int64_t size) {
  const int64_t reach = axis.dilation * (axis.kernel - 1) + 1;
  if (transposed)
    return std::max<int64_t>((size - 1) * axis.stride - 2 * axis.padding + reach + axis.output_padding, 0);
  const int64_t slack = size + 2 * axis.padding - reach;
  return slack < 0 ? 0 : slack / axis.stride + 1;
}

ConvAlgorithm direct_algorithm(const PackedConv& packed) {
  if (packed.depthwise) return {"depthwise"};
  const ConvParams& params = packed.params;
  const bool is_pointwise = params.y.kernel * params.x.kernel == 1;
  return {.name = packed.phases.size() > 1 ? "transposed"
                  : is_pointwise           ? "pointwise"
                                           : "direct",
          .bfloat16 = packed.phases[0].panels.is_bfloat16()};
}

}  // namespace

int64_t ConvParams::output_height(int64_t h) const { return size_along(y, transposed, h); }
int64_t ConvParams::output_width(int64_t w) const { return size_along(x, transposed, w); }

Plane ConvParams::output_size(const ConvImage& image) const {
  return image.size ? *image.size : Plane{output_height(image.h), output_width(image.w)};
}

ConvAlgorithm cheapest_algorithm(const PackedConv& packed, std::span<const ConvImage> images) {
  const WinogradForm* form = choose_winograd_form(packed, images);
  return form ? ConvAlgorithm{form->name, form} : direct_algorithm(packed);
}

std::vector<ConvAlgorithm> all_algorithms(const PackedConv& packed) {
  std::vector algorithms{direct_algorithm(packed)};
  for (const WinogradForm& form : packed.winograd_forms) {
    if (winograd_applies(packed, form)) algorithms.push_back({form.name, &form});
  }
  return algorithms;
}

double multiply_adds(const PackedConv& packed, ConvAlgorithm algorithm, std::span<const ConvImage> images) {
  if (algorithm.form) return winograd_multiply_adds(packed, *algorithm.form, images);
  const ConvParams& params = packed.params;
  const int64_t per_tap = params.in_channels / params.groups * params.out_channels;
  double total = 0;
  for (const ConvPhase& phase : packed.phases) {
    const CellGrid grid(params, images, {phase.y.first, phase.y.step}, {phase.x.first, phase.x.step});
    total += static_cast<double>(grid.count()) * static_cast<double>(phase.taps() * per_tap);
  }
  return total;
}

void conv(const PackedConv& packed, ConvAlgorithm algorithm, std::span<const ConvImage> images,
          const Epilogue& epilogue, Workers& workers) {
  if (algorithm.form) {
    winograd_conv(packed, *algorithm.form, images, epilogue, workers);
  } else {
    direct_conv(packed, images, epilogue, workers);
  }
}

}  // namespace boxwright::cpu
