// Pooling from RoIs. As in torchvision, the RoIs themselves get no gradient.
#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

/// Gives the maps, which are the operands from `first_map` on, their gradients by roi_align_gradient.
void spread_over_maps(Step& s, size_t first_map, Value levels, const Attributes& settings) {
  const Values maps = tail(s.node.operands, first_map);
  Shape heights;
  Shape widths;
  for (const Value map : maps) {
    heights.push_back(map.shape()[1]);
    widths.push_back(map.shape()[2]);
  }
  const Attributes attributes = settings.with("batch", maps[0].shape()[0])
                                    .with("channels", maps[0].shape()[3])
                                    .with("heights", heights)
                                    .with("widths", widths);
  const Value first = s.b.add(Op::roi_align_gradient, {s.operand(0), levels, s.gradient}, attributes);
  for (size_t i = 0; i < maps.size(); ++i) s.give(first_map + i, first->result(static_cast<int>(i)));
}

void roi_align(Step& s) { spread_over_maps(s, 2, s.operand(1), s.attributes); }

void position_sensitive_pool(Step& s) {
  const Attributes settings{{"size", s.attributes.exprs("size")},
                            {"scales", Shape{s.attributes.expr("scale")}},
                            {"sampling", 0},
                            {"position_sensitive", true},
                            {"whole_pixels", true}};
  spread_over_maps(s, 1, s.b.full({s.gradient.shape()[0]}, 0, DType::i64), settings);
}

void max_pool(Step& s) {
  Builder& b = s.b;
  const Shape map = s.operand(1).shape();
  const Shape pooled = s.gradient.shape();
  const Expr pixels = map[1] * map[2];
  const Value images = b.along(b.cast(b.select(s.operand(0), 1, 0), DType::i64), 0, pooled);
  // A bin without a maximum names pixel -1, which here is a spare one after the image's own.
  const Value zeros = b.full({map[0], pixels + 1, map[3]}, 0, s.gradient.dtype());
  const Value sums =
      b.add(Op::scatter, {zeros, s.gradient, images, s.result(1).to(DType::i64), index_along(b, 3, pooled)},
            {{"accumulate", true}, {"from_end", true}});
  s.give(1, b.reshape(b.slice(sums, 1, 0, pixels), map));
}

}  // namespace

void add_roi_rules(Rules& rules) {
  rules[Op::roi_align] = roi_align;
  rules[Op::roi_pool] = [](Step& s) {
    (s.attributes.flag("position_sensitive") ? position_sensitive_pool : max_pool)(s);
  };
}

}  // namespace boxwright::autodiff
