// Pooling from RoIs. As in torchvision, the RoIs themselves get no gradient.
#include "autodiff/rules.h"

namespace boxwright::autodiff {
namespace {

/// Gives the maps, which are the operands from `first_map` on, their gradients by roi_align_gradient.
void spread_over_maps(Pullback& p, size_t first_map, Value levels, ops::RoiAlignGradient attributes) {
  const Values maps = tail(p.node.operands, first_map);
  attributes.batch = maps[0].shape()[0];
  attributes.channels = maps[0].shape()[3];
  for (const Value map : maps) {
    attributes.heights.push_back(map.shape()[1]);
    attributes.widths.push_back(map.shape()[2]);
  }
  const Value first = p.b.add(Op::roi_align_gradient, {p.operand(0), levels, p.gradient}, attributes);
  for (size_t i = 0; i < maps.size(); ++i) p.give(first_map + i, first->result(static_cast<int>(i)));
}

void roi_align(Pullback& p) { spread_over_maps(p, 2, p.operand(1), {p.node.as<ops::RoiAlign>()}); }

void position_sensitive_pool(Pullback& p) {
  const auto& pool = p.node.as<ops::RoiPool>();
  const ops::RoiAlignGradient settings{.forward = {pool.bins, {pool.scale}}, .whole_pixels = true};
  spread_over_maps(p, 1, p.b.full({p.gradient.shape()[0]}, 0, DType::i64), settings);
}

void max_pool(Pullback& p) {
  Builder& b = p.b;
  const Shape map = p.operand(1).shape();
  const Shape pooled = p.gradient.shape();
  const Expr pixels = map[1] * map[2];
  const Value images = b.along(b.cast(b.select(p.operand(0), 1, 0), DType::i64), 0, pooled);
  // A bin without a maximum names pixel -1, which here is a spare one after the image's own.
  const Value zeros = b.full({map[0], pixels + 1, map[3]}, 0, p.gradient.dtype());
  const Value sums =
      b.add(Op::scatter, {zeros, p.gradient, images, p.result(1).to(DType::i64), index_along(b, 3, pooled)},
            ops::Scatter{.from_end = true, .accumulate = true});
  p.give(1, b.reshape(b.slice(sums, 1, 0, pixels), map));
}

}  // namespace

void add_roi_rules(Rules& rules) {
  rules[Op::roi_align] = roi_align;
  rules[Op::roi_pool] = [](Pullback& p) {
    (p.node.as<ops::Bins>().position_sensitive ? position_sensitive_pool : max_pool)(p);
  };
}

}  // namespace boxwright::autodiff
