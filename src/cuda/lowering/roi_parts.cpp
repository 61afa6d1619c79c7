#include <limits>

#include "codegen/printer.h"
#include "cuda/kernels/contract.h"
#include "cuda/lowering/site.h"
#include "ir/error.h"

namespace boxwright::cuda {
namespace {

Argument align_of(const ops::RoiAlign& align, bool whole_pixels = false) {
  return Arguments{align.sampling, align.aligned, align.bins.position_sensitive, whole_pixels};
}

std::string element_type(const Site& site) {
  const DType dtype = site.node.types[0].dtype;
  if (site.node.operands[0].dtype() != dtype) unsupported("roi_align: the boxes and the maps differ in dtype");
  return codegen::type_name(dtype);
}

}  // namespace

void lower_roi_align(Site& site) {
  const auto& align = site.node.as<ops::RoiAlign>();
  const std::vector<double>& scales = align.scales;
  Arguments levels;
  for (size_t i = 0; i < scales.size(); ++i)
    levels.emplace_back(Arguments{site.input_images(2 + i), Expr::real(scales[i])});
  Arguments pyramid;
  pyramid.emplace_back(levels);
  site.launch({"roi_align",
               join_text("roi_align<", element_type(site), ", ", scales.size(), ">"),
               blocks_for(element_count(site.node.types[0].shape)),
               {align_of(align), site.input(0), site.input(1), pyramid, site.output_images()},
               0,
               true});
}

void lower_roi_align_gradient(Site& site) {
  using namespace generated;
  const auto& gradient = site.node.as<ops::RoiAlignGradient>();
  std::vector<Part> parts;
  for (int level = 0; level < std::ssize(site.node.types); ++level) {
    const Shape& map = site.node.types[level].shape;
    parts.push_back(
        {"roi_align_gradient",
         join_text("roi_align_gradient<", element_type(site), ">"),
         map[0] * ceil_div(map[1], kGradientTile) * ceil_div(map[2], kGradientTile) * ceil_div(map[3], kThreads),
         {align_of(gradient.forward, gradient.whole_pixels), site.input(0), site.input(1), site.input_images(2), level,
          Arguments{site.output_images(level), Expr::real(gradient.forward.scales[level])}},
         kRoiGradientBytes,
         true});
  }
  site.launch_together(parts);
}

void lower_roi_pool(Site& site) {
  const auto& pool = site.node.as<ops::RoiPool>();
  Part part{"roi_pool",
            "position_sensitive_pool",
            blocks_for(element_count(site.node.types[0].shape)),
            {site.input(0), site.input_images(1), Expr::real(pool.scale), site.output_images()},
            0,
            true};
  if (!pool.bins.position_sensitive) {
    part.function = "roi_max_pool";
    part.arguments.push_back(site.output_images(1));
    part.refusals = {{less(std::numeric_limits<int32_t>::max(), site.shape(1)[1] * site.shape(1)[2]),
                      "roi_pool: pixels are numbered in int32, and the map has too many"}};
  }
  site.launch(part);
}

}  // namespace boxwright::cuda
