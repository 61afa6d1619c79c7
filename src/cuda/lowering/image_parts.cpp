#include "cuda/kernels/contract.h"
#include "cuda/lowering/site.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cuda {
namespace {

/// For a kernel that has the op's name, and a thread for each element of the output.
Part filling(Site& site, const std::string& header, Arguments arguments) {
  return {header, std::string(name_of(site.node.op)), blocks_for(element_count(site.node.types[0].shape)),
          std::move(arguments)};
}

Part needing_pixels(Part part, const Site& site, const Expr& pixels) {
  part.refusals = {{both(less(0, part.blocks), equal(pixels, 0)),
                    join_text(name_of(site.node.op), ": expected an input of at least 1x1 pixels")}};
  return part;
}

}  // namespace

void lower_pool(Site& site) {
  const Op op = site.node.op;
  Arguments arguments{site.input_images(0)};
  if (op == Op::max_pool_gradient) arguments.push_back(site.input_images(1));
  arguments.push_back(site.output_images());
  const auto* window = site.node.attributes.find<ops::PoolWindow>();
  for (int axis = 0; window && axis < 2; ++axis) {
    arguments.emplace_back(
        Arguments{window->kernel[axis], window->stride[axis], window->padding[axis], window->dilation[axis]});
  }
  if (const auto* average = site.node.attributes.find<ops::AvgPool>()) {
    if (average->divisor == 0) bad_input("avg_pool: expected a nonzero divisor_override, but got 0");
    arguments.insert(arguments.end(), {average->count_padding, average->divisor.value_or(0)});
  }
  site.launch(filling(site, "pools", arguments));
}

void lower_resize(Site& site) {
  const Node& node = site.node;
  const bool variant = node.op == Op::resize_nearest ? node.as<ops::ResizeNearest>().exact
                                                     : node.as<ops::ResizeBilinear>().align_corners;
  const ops::ExprPair& scales = node.as<ops::Resizing>().scales;
  const Arguments arguments{site.input_images(0), site.output_images(), variant, scales[0], scales[1]};
  site.launch(needing_pixels(filling(site, "resizing", arguments), site, site.shape(0)[1] * site.shape(0)[2]));
}

void lower_sample_points(Site& site) {
  const Shape& points = site.shape(1);
  const Shape by_group = joined(points, {floor_div(site.shape(0)[3], maximum(points[2], 1))});
  site.launch(filling(site, "resizing",
                      {site.input_images(0), site.input(1), site.input(2), site.optional_input(3),
                       Site::images(site.output(), by_group)}));
}

void lower_resized_peaks(Site& site) {
  const Shape& maps = site.shape(0);
  const Arguments arguments{site.input(0), maps[1], maps[2], maps[3], site.input(1), site.output(0), site.output(1)};
  site.launch(needing_pixels({"resizing", "resized_peaks", maps[0] * maps[1], arguments, generated::kFoldBytes, true},
                             site, maps[2] * maps[3]));
}

void lower_paste(Site& site) {
  const Shape& shape = site.node.types[0].shape;
  Part part = filling(site, "pasting", {site.input_images(0), site.input(1), site.output_images()});
  if (const auto* sampled = site.node.attributes.find<ops::PasteSampled>()) {
    part.arguments.emplace_back(Expr::real(sampled->threshold));
  }
  part.blocks = select(less(0, shape[2]), shape[0] * shape[1], 0);
  site.launch(needing_pixels(part, site, site.shape(0)[1] * site.shape(0)[2]));
}

}  // namespace boxwright::cuda
