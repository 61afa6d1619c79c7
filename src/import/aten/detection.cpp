// torchvision's ops, and those that the adapters put in place of its loops over data.
#include "import/aten/detection.h"

#include "ir/error.h"
#include "ir/term.h"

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
  const Value boxes = rows_of(c, widened(c, c.self()), 4, "the boxes");
  const Expr& count = boxes.shape()[0];
  Values operands{boxes, one_for_each(c, widened(c, c["scores"].tensor()), count, "scores")};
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
  return c.b.add(Op::nms, operands, ops::Nms{{c.sizes.data_symbol(count)}, threshold});
}

/// As in torchvision, they get no gradient.
Value rois_of(Call& c) { return rows_of(c, widened(c, c.detached(c["rois"].tensor())), 5, "the RoIs"); }

Shape pooled_size(Call& c) { return c.checked_shape({Argument::List{c["pooled_height"], c["pooled_width"]}}); }

bool is_position_sensitive(const Call& c) { return c.name().starts_with("ps_"); }

ops::Bins bins_of(Call& c) { return {ops::pair_of(pooled_size(c)), is_position_sensitive(c)}; }

/// A feature map as the kernels take it: channels-last, and with each bin's channels together if it has its own.
Value feature_map(Call& c, Value map, Value rois) {
  c.require_rank(map, 4, 4, "the feature map");
  c.require_float32({widened(c, map), rois});
  map = channels_last(c.b, map);
  if (!is_position_sensitive(c)) return map;
  const Expr bins = element_count(pooled_size(c));
  const Expr& channels = map.shape()[3];
  c.require(less(0, bins), "expected at least one bin");
  c.require(equal(mod(channels, bins), 0), "{} bins do not divide {} channels", {bins, channels});
  const Value split = c.b.reshape(map, joined(part(map.shape(), 0, 3), {floor_div(channels, bins), bins}));
  return c.b.reshape(c.b.move_axis(split, 4, 3), map.shape());
}

/// A position-sensitive op's result, and the input channel of each of its elements.
Values with_source_channels(Builder& b, Value pooled) {
  const Shape& shape = pooled.shape();
  const Term channel =
      (index_along(b, 1, shape) * shape[2] + index_along(b, 2, shape)) * shape[3] + index_along(b, 3, shape);
  return {pooled, channel.to(DType::i32)};
}

/// torchvision's arguments, or lists for `input` and `spatial_scale` with the `levels` that choose among them.
Value roi_align(Call& c) {
  const Value rois = rois_of(c);
  const Expr& count = rois.shape()[0];
  Values maps = c["input"].tensors();
  const Type first = maps[0].type();
  for (Value& map : maps) {
    c.require_rank(map, 4, 4, "the feature map");
    map = c.with_size(map, 0, first.shape[0], "images at each level");
    map = feature_map(c, widened(c, c.with_size(map, 1, first.shape[1], "channels at each level")), rois);
  }
  const Value levels =
      c.has("levels") ? one_for_each(c, c["levels"].tensor(), count, "levels") : c.b.full({count}, 0, DType::i64);
  std::vector<double> scales;
  for (const Expr& scale : c["spatial_scale"].numbers()) {
    scales.push_back(c.sizes.specialise(convert(scale, ExprType::real))->number.f);
  }
  const ops::RoiAlign attributes{bins_of(c), scales, c.integer("sampling_ratio"),
                                 c.flag("aligned") || is_position_sensitive(c)};
  const Value pooled = c.b.add(Op::roi_align, joined({rois, levels}, maps), attributes);
  return channels_first(c.b, c.carried_as(pooled, first.dtype));
}

Values roi_pool(Call& c) {
  const Value rois = rois_of(c);
  const ops::RoiPool attributes{bins_of(c), c.real("spatial_scale")};
  Values results = c.b.add(Op::roi_pool, {rois, feature_map(c, c.self(), rois)}, attributes)->results();
  for (Value& result : results) result = channels_first(c.b, result);
  return is_position_sensitive(c) ? with_source_channels(c.b, results[0]) : results;
}

/// (masks[k,h,w], int64 boxes[k,4], size)
Value paste_masks(Call& c) {
  c.require_rank(c.self(), 3, 3, "the masks");
  c.require_float32({c.self()});
  const Value boxes = c.with_size(rows_of(c, c["boxes"].tensor(), 4, "the boxes"), 0, c.self().shape()[0], "boxes");
  return c.b.add(Op::paste_masks, {c.self(), boxes}, ops::PasteMasks{ops::pair_of(c.checked_shape(c["size"]))});
}

/// (masks[k,h,w], boxes[k,4], size, threshold)
Value paste_sampled_masks(Call& c) {
  c.require_rank(c.self(), 3, 3, "the masks");
  const Value masks = is_float(c.self().dtype()) ? c.self() : c.b.cast(c.self(), DType::f32);
  c.require_float32({masks});
  const Value boxes = c.with_size(rows_of(c, c["boxes"].tensor(), 4, "the boxes"), 0, masks.shape()[0], "boxes");
  return c.b.add(Op::paste_sampled, {masks, c.b.cast(boxes, DType::f32)},
                 ops::PasteSampled{ops::pair_of(c.checked_shape(c["size"])), c.real("threshold")});
}

/// (maps[k,c,h,w], sizes[k,2]): the value and the flat position of each map's maximum at its box's height and width.
Values resized_peaks(Call& c) {
  c.require_rank(c.self(), 4, 4, "the heatmaps");
  c.require_float32({c.self()});
  const Value sizes = c.with_size(rows_of(c, c["sizes"].tensor(), 2, "the sizes"), 0, c.self().shape()[0], "boxes");
  return c.b.add(Op::resized_peaks, {c.self(), c.detached(c.b.cast(sizes, DType::f32))})->results();
}

}  // namespace

void add_detection_rules(Rules& rules) {
  rules.add({"nms", "batched_nms"}, nms);
  rules.add({"roi_align"}, roi_align);
  rules.add({"ps_roi_align"}, [](Call& c) { return with_source_channels(c.b, roi_align(c)); });
  rules.add({"roi_pool", "ps_roi_pool"}, roi_pool);
  rules.add({"paste_masks"}, paste_masks);
  rules.add({"paste_sampled_masks"}, paste_sampled_masks);
  rules.add({"resized_peaks"}, resized_peaks);
  add_rotated_box_rules(rules);
  add_sampling_rules(rules);
}

}  // namespace boxwright::import
