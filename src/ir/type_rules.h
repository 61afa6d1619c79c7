// The op table's rules. Each checks a node and gives its result types; its comment is the op's signature.
// Sizes that must be equal must be the same expression: the importer guards and retypes those that are not.
#pragma once

#include <vector>

#include "ir/graph.h"

namespace boxwright::rules {

using Types = std::vector<Type>;

Types declared(const Node& node);  // () {index, dtype, shape}
Types constant(const Node& node);  // () {dtype, shape, data}
Types scalar(const Node& node);    // () {dtype, value} -> []
Types iota(const Node& node);      // () {size} -> int64[size]

// minimum and maximum may have {tie}: the share of the gradient, 0 or 1, that the first of equal operands gets. Without
// it, each gets half. detach(x, history?) has the value of x; its gradient goes to `history`, or nowhere.
Types on_floats(const Node& node);
Types on_numbers(const Node& node);
Types on_bits(const Node& node);
Types on_anything(const Node& node);
Types comparison(const Node& node);
Types where(const Node& node);  // (condition, then, otherwise)
Types cast(const Node& node);   // (x) {dtype}

Types reshape(const Node& node);    // (x) {shape}
Types permute(const Node& node);    // (x) {order}
Types expand(const Node& node);     // (x) {shape}: stretches axes of size 1
Types slice(const Node& node);      // (x) {axis, start, step, size}
Types concat(const Node& node);     // (x...) {axis}
Types overwrite(const Node& node);  // (x, patch) {starts, steps}
Types gather(const Node& node);     // (x[a..., b...], an index[s...] for each of a) {from_end} -> [s..., b...]
Types scatter(const Node& node);    // (x[a..., b...], values[s..., b...], indices[s...]...) {from_end, accumulate}
Types reduce(const Node& node);     // (x) {axes, ascending}
Types reduce_to_index(const Node& node);

// (x[n,h,w,i], weight[o,i/g,kh,kw], bias[o]) {stride, padding, dilation, groups}
// With {sparse}, a fourth operand bool[n,h',w'] marks the output pixels that are read; the others may hold anything.
Types conv(const Node& node);
// As conv, with weight[i,o/g,kh,kw], and either {output_padding} or the result's {size}.
// With {skips_zeros}, pixels of x that are all zero may be left out, whatever the weight holds.
Types conv_transpose(const Node& node);
Types linear(const Node& node);       // (x[..., k], weight[n,k], bias[n])
Types matmul(const Node& node);       // (a[b,m,k], b[b,k,n])
Types resample(const Node& node);     // (x[n,h,w,c]) {size, ...} -> [n, size..., c]
Types norm(const Node& node);         // (x[..., c], weight[c], bias[c]) {epsilon, groups?}
Types along_rows(const Node& node);   // (x[..., width])
Types top_k(const Node& node);        // (x[..., width]) {k, largest} -> values, indices
Types nonzero(const Node& node);      // (mask) {defines} -> flat positions
Types nms(const Node& node);          // (boxes[n,4], scores[n], classes[n]?) {threshold, limit?, defines}
Types paste_masks(const Node& node);  // (masks[k,h,w], int64 boxes[k,4]) {size}

// (query[b,m,h,d], key[b,n,g,d], value[b,n,g,e], bias[b,h,m,n]?) {scale, causal, blind_zeros} -> [b,m,h,e]
// Each of the g key heads serves h/g query heads. The first three axes of the bias may have size 1.
Types attention(const Node& node);

// (x[n,h,w,c], rows[n,p,g], columns[n,p,g], gains[n,p,g]?) -> [n,p,c]
// Bilinear samples at pixel coordinates, with zeros around the image. Each of g groups of channels has its own points.
Types sample_points(const Node& node);

// (rois[k,5], levels[k], maps[n,h,w,c]...) {size, scales, sampling, aligned, position_sensitive?} -> [k, size..., c]
// If position-sensitive, the channels are [size..., c'], each bin reads its own c' of them, and the result has c'.
Types roi_align(const Node& node);

// (rois[k,5], x[n,h,w,c]) {size, scale} -> maxima[k, size..., c], their int32 pixels
// With {position_sensitive}, which is as in roi_align, the one result is the means.
Types roi_pool(const Node& node);

// (masks[k,h,w], boxes[k,4]) {size, threshold} -> bool[k, size...], or uint8 levels if the threshold is negative
Types paste_sampled(const Node& node);

// (maps[k,c,h,w], sizes[k,2]) -> values[k,c], int64 pixels[k,c]: the maxima after bicubic resizing to `sizes`
Types resized_peaks(const Node& node);

// (x[n,h,w,i], gradient[n,h',w',o], more such pairs...) {kernel, stride, padding, dilation, groups} -> [o,i/g,kh,kw]
Types conv_weight_gradient(const Node& node);
// (x[n,h,w,c], gradient[n,h',w',c]) {kernel, stride, padding, dilation} -> [n,h,w,c]
Types max_pool_gradient(const Node& node);
// (rois[k,5], levels[k], gradient) {batch, channels, heights, widths, and roi_align's} -> [n,h,w,c] for each level
// With {whole_pixels}, it is the gradient of a position-sensitive roi_pool.
Types roi_align_gradient(const Node& node);

Types library(const Node& node);  // (a, b) {function, settings, shape}

Types item(const Node& node);   // (x[]) {defines}
Types given(const Node& node);  // () {defines}: a symbol with the value that the forward call gave it
// () {dtype, shape, distribution, arguments, number}: filled by the host's generator. `number` tells draws apart.
// With {on_gpu}, the generator is that of the GPU that the graph runs on.
Types draw(const Node& node);
Types check(const Node& node);  // () {condition, message?, values?}: each "{}" in the message takes a value

}  // namespace boxwright::rules
