#include "cpu/dense/conv.h"

#include <algorithm>

#include "cpu/dense/direct_conv.h"
#include "cpu/dense/winograd.h"

namespace boxwright::cpu {
namespace {

int64_t output_size(const ConvAxis& axis, bool transposed, int64_t size) {
  const int64_t reach = axis.dilation * (axis.kernel - 1) + 1;
  if (transposed)
    return std::max<int64_t>((size - 1) * axis.stride - 2 * axis.padding + reach + axis.output_padding, 0);
  const int64_t slack = size + 2 * axis.padding - reach;
  return slack < 0 ? 0 : slack / axis.stride + 1;
}

}  // namespace

int64_t ConvParams::output_height(int64_t h) const { return output_size(y, transposed, h); }
int64_t ConvParams::output_width(int64_t w) const { return output_size(x, transposed, w); }

void conv(const PackedConv& packed, std::span<const ConvImage> images, const Epilogue& epilogue, Workers& workers) {
  if (const WinogradForm* form = choose_winograd_form(packed, images)) {
    winograd_conv(packed, *form, images, epilogue, workers);
  } else {
    direct_conv(packed, images, epilogue, workers);
  }
}

std::string_view conv_algorithm(const PackedConv& packed, std::span<const ConvImage> images) {
  if (const WinogradForm* form = choose_winograd_form(packed, images)) return form->name;
  if (packed.depthwise) return "depthwise";
  if (packed.params.transposed) return "transposed";
  return packed.params.y.kernel * packed.params.x.kernel == 1 ? "pointwise" : "direct";
}

}  // namespace boxwright::cpu
