// Winograd convolution for 3x3 kernels at stride 1 or 2, and for the 7x7 kernel at stride 2 that starts a network.
//
// The weights are transformed anew in each call. That costs little beside the products, and the packed weights stay
// as small as the model's own, where keeping the points would take up to 9 times as much for each tile size.
#pragma once

#include <span>

#include "cpu/dense/packed_conv.h"
#include "cpu/dense/winograd_transforms.h"

namespace boxwright::cpu {

bool winograd_applies(const PackedConv& packed, const WinogradForm& form);

/// Never true of the folded form, which needs a packing of its own.
bool winograd_applies(const ConvParams& params, const WinogradForm& form);

double winograd_multiply_adds(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images);

/// The cheapest form at these sizes, or null if direct convolution is cheaper. It depends on nothing but the sizes
/// and the instruction set, so results repeat.
const WinogradForm* choose_winograd_form(const PackedConv& packed, std::span<const ConvImage> images);

/// `form` must apply.
void winograd_conv(const PackedConv& packed, const WinogradForm& form, std::span<const ConvImage> images,
                   const Epilogue& epilogue, Workers& workers);

}  // namespace boxwright::cpu
