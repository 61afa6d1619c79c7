// torchvision's ops, and those that the adapters put in place of its loops over data.
#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Value rows_of(Call& c, Value x, int64_t width, const std::string& what) {
  c.require_rank(x, 2, 2, what);
  return c.with_size(x, 1, width, "columns in " + what);
}

Value one_for_each(Call& c, Value x, const Expr& count, const std::string& what) {
  c.require_rank(x, 1, 1, what);
  return c.with_size(x, 0, count, what + ", one for each box");
}

/// (boxes, scores, classes?, iou_threshold)
Value nms(Call& c) {
  const Value boxes = rows_of(c, c.self(), 4, "the boxes");
  const Expr& count = boxes.shape()[0];
  Values operands{boxes, one_for_each(c, c["scores"].tensor(), count, "scores")};
  c.require_float32(operands);
  if (c.has("classes")) {
    Value classes = one_for_each(c, c["classes"].tensor(), count, "classes");
    if (is_float(classes.dtype())) {
      // Scaling by a power of two is exact, and keeps classes such as 0.5 and 0.25 apart.
      classes = c.with_number(Op::mul, c.b.cast(classes, DType::f64), int64_t{1} << 32);
    }
    operands.push_back(c.b.cast(classes, DType::i64));
  }
  const Expr threshold = convert(c["iou_threshold"].number(), ExprType::real);
  return c.b.add(Op::nms, operands, {{"threshold", threshold}, {"defines", c.sizes.data_symbol(count)}});
}

/// torchvision's arguments, or lists for `input` and `spatial_scale` with the `levels` that choose among them.
Value roi_align(Call& c) {
  const Value rois = rows_of(c, c["rois"].tensor(), 5, "the RoIs");
  const Expr& count = rois.shape()[0];
  Values maps = c["input"].tensors();
  c.require_float32(joined(maps, {rois}));
  const Shape first = maps[0].shape();
  for (Value& map : maps) {
    c.require_rank(map, 4, 4, "the feature map");
    map = c.with_size(c.with_size(map, 0, first[0], "images at each level"), 1, first[1], "channels at each level");
    map = channels_last(c.b, map);
  }
  const Value levels =
      c.has("levels") ? one_for_each(c, c["levels"].tensor(), count, "levels") : c.b.full({count}, 0, DType::i64);
  Shape scales = c["spatial_scale"].numbers();
  for (Expr& scale : scales) scale = c.sizes.specialise(convert(scale, ExprType::real));
  const Attributes attributes{{"size", c.checked_shape({Argument::List{c["pooled_height"], c["pooled_width"]}})},
                              {"scales", scales},
                              {"sampling", c.integer("sampling_ratio")},
                              {"aligned", c.flag("aligned")}};
  return channels_first(c.b, c.b.add(Op::roi_align, joined({rois, levels}, maps), attributes));
}

/// (masks[k,h,w], int64 boxes[k,4], size)
Value paste_masks(Call& c) {
  c.require_rank(c.self(), 3, 3, "the masks");
  c.require_float32({c.self()});
  const Value boxes = c.with_size(rows_of(c, c["boxes"].tensor(), 4, "the boxes"), 0, c.self().shape()[0], "boxes");
  return c.b.add(Op::paste_masks, {c.self(), boxes}, {{"size", c.checked_shape(c["size"])}});
}

/// (masks[k,h,w], boxes[k,4], size, threshold)
Value paste_sampled_masks(Call& c) {
  c.require_rank(c.self(), 3, 3, "the masks");
  const Value masks = is_float(c.self().dtype()) ? c.self() : c.b.cast(c.self(), DType::f32);
  c.require_float32({masks});
  const Value boxes = c.with_size(rows_of(c, c["boxes"].tensor(), 4, "the boxes"), 0, masks.shape()[0], "boxes");
  return c.b.add(Op::paste_sampled, {masks, c.b.cast(boxes, DType::f32)},
                 {{"size", c.checked_shape(c["size"])}, {"threshold", Expr::real(c.real("threshold"))}});
}

}  // namespace

void add_detection_rules(Rules& rules) {
  rules.add({"nms"}, nms);
  rules.add({"roi_align"}, roi_align);
  rules.add({"paste_masks"}, paste_masks);
  rules.add({"paste_sampled_masks"}, paste_sampled_masks);
}

}  // namespace boxwright::import
