// Pooling and resizing.
#include <algorithm>

#include "import/rules.h"
#include "ir/error.h"

namespace boxwright::import {
namespace {

Shape image_size(Call& c) {
  c.require_rank(c.self(), 3, 4, "the input");
  return tail(c.self().shape(), c.self().rank() - 2);
}

Value resample(Call& c, Op op, const Shape& size, const Attributes& attributes) {
  c.require_float32({c.self()});
  const Shape from = image_size(c);
  c.require(less(0, minimum(minimum(from[0], from[1]), minimum(size[0], size[1]))),
            "an image of {} x {} would become {} x {}, but no size may be below 1", joined(from, size));
  const bool batched = c.self().rank() == 4;
  const Value x = channels_last(c.b, batched ? c.self() : c.b.unsqueeze(c.self(), 0));
  const Value y = channels_first(c.b, c.b.add(op, {x}, attributes.with("size", size)));
  return batched ? y : c.b.select(y, 0, 0);
}

Value pool(Call& c, Op op, const Attributes& extra) {
  const Ints kernel = c.integers("kernel_size", 2);
  const Ints stride = c["stride"].list().empty() ? kernel : c.integers("stride", 2);
  const Ints padding = c.integers("padding", 2);
  const Ints dilation = c.has("dilation") ? c.integers("dilation", 2) : Ints{1, 1};
  Shape size = image_size(c);
  for (int i = 0; i < 2; ++i) {
    if (std::min({kernel[i], stride[i], dilation[i]}) < 1 || padding[i] < 0 || padding[i] > kernel[i] / 2) {
      bad_input(c.name(), ": invalid window: kernel ", kernel, ", stride ", stride, ", padding ", padding);
    }
    const Expr room = size[i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1;
    // In ceil mode, the last window must still start inside the image.
    const Expr last_start = c.flag("ceil_mode") ? minimum(room + (stride[i] - 1), size[i] + (padding[i] - 1)) : room;
    size[i] = floor_div(last_start, stride[i]) + 1;
  }
  return resample(
      c, op, size,
      extra.with("kernel", kernel).with("stride", stride).with("padding", padding).with("dilation", dilation));
}

Value avg_pool(Call& c) {
  Attributes extra{{"count_padding", c.flag("count_include_pad")}};
  if (c.has("divisor_override")) {
    if (c.integer("divisor_override") == 0) bad_input("avg_pool2d: the divisor must not be zero");
    extra = extra.with("divisor", c.integer("divisor_override"));
  }
  return pool(c, Op::avg_pool, extra);
}

Shape pair_of(Call& c, std::string_view name) {
  Shape values = c[name].numbers();
  if (values.size() == 1) values.push_back(values[0]);
  if (values.size() != 2) bad_input(c.name(), ": expected two values for ", name, ", got ", values.size());
  return values;
}

Values adaptive_max_pool(Call& c) {
  if (pair_of(c, "output_size") != Shape{1, 1})
    unsupported("adaptive_max_pool2d: only an output of 1 x 1 is supported");
  c.require(less(0, element_count(image_size(c))), "the image is empty");
  const Ints axes = axis_range(c.self().rank() - 2, c.self().rank());
  return {reduce_keeping(c.b, Op::reduce_max, c.self(), axes), reduce_keeping(c.b, Op::reduce_argmax, c.self(), axes)};
}

Value resize(Call& c, Op op, const Attributes& attributes) {
  c.require_rank(c.self(), 4, 4, "the input");
  Shape size = image_size(c);
  Shape scales(2, 0);  // Zero for none: the kernel then divides the sizes.
  if (c.has("scale_factors")) scales = pair_of(c, "scale_factors");
  if (c.has("scales_h")) scales[0] = c["scales_h"].number();
  if (c.has("scales_w")) scales[1] = c["scales_w"].number();
  for (int i = 0; i < 2; ++i) {
    scales[i] = convert(scales[i], ExprType::real);
    if (c.has("output_size")) {
      size[i] = pair_of(c, "output_size")[i];
    } else {
      // A whole factor is exact, and as an integer it lets later sizes be proved equal.
      const Expr whole = convert(scales[i], ExprType::integer);
      size[i] = equal(whole, scales[i]).is_true() ? size[i] * whole : convert(size[i] * scales[i], ExprType::integer);
    }
  }
  return resample(c, op, size, attributes.with("scales", scales));
}

}  // namespace

void add_resampling_rules(Rules& rules) {
  rules.add({"max_pool2d"}, [](Call& c) { return pool(c, Op::max_pool, {}); });
  rules.add({"avg_pool2d"}, avg_pool);
  rules.add({"adaptive_avg_pool2d", "_adaptive_avg_pool2d"},
            [](Call& c) { return resample(c, Op::adaptive_avg_pool, pair_of(c, "output_size"), {}); });
  rules.add({"adaptive_max_pool2d"}, adaptive_max_pool);
  rules.add({"upsample_nearest2d"}, [](Call& c) { return resize(c, Op::resize_nearest, {{"exact", false}}); });
  rules.add({"_upsample_nearest_exact2d"}, [](Call& c) { return resize(c, Op::resize_nearest, {{"exact", true}}); });
  rules.add({"upsample_bilinear2d"}, [](Call& c) {
    return resize(c, Op::resize_bilinear, {{"align_corners", c.flag("align_corners")}});
  });
}

}  // namespace boxwright::import
