#include "cuda/kernels/contract.h"
#include "cuda/lowering/command_builder.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cuda {
namespace {

/// For a kernel that has the op's name, and a thread for each element of the output.
SubKernel filling(CommandBuilder& builder, const std::string& header, Arguments arguments) {
  return {header, std::string(name_of(builder.node.op)), blocks_for(element_count(builder.node.types[0].shape)),
          std::move(arguments)};
}

SubKernel needing_pixels(SubKernel sub_kernel, const CommandBuilder& builder, const Expr& pixels) {
  sub_kernel.size_errors = {{both(less(0, sub_kernel.blocks), equal(pixels, 0)),
                             join_text(name_of(builder.node.op), ": expected an input of at least 1x1 pixels")}};
  return sub_kernel;
}

}  // namespace

void lower_pool(CommandBuilder& builder) {
  const Op op = builder.node.op;
  Arguments arguments{builder.input_images(0)};
  if (op == Op::max_pool_gradient) arguments.push_back(builder.input_images(1));
  arguments.push_back(builder.output_images());
  const auto* window = builder.node.attributes.find<ops::PoolWindow>();
  for (int axis = 0; window && axis < 2; ++axis) {
    arguments.emplace_back(
        Arguments{window->kernel[axis], window->stride[axis], window->padding[axis], window->dilation[axis]});
  }
  if (const auto* average = builder.node.attributes.find<ops::AvgPool>()) {
    if (average->divisor == 0) bad_input("avg_pool: expected a nonzero divisor_override, but got 0");
    arguments.insert(arguments.end(), {average->count_padding, average->divisor.value_or(0)});
  }
  builder.launch(filling(builder, "pools", arguments));
}

void lower_resize(CommandBuilder& builder) {
  const Node& node = builder.node;
  const bool variant = node.op == Op::resize_nearest ? node.as<ops::ResizeNearest>().exact
                                                     : node.as<ops::ResizeBilinear>().align_corners;
  const ops::ExprPair& scales = node.as<ops::Resizing>().scales;
  const Arguments arguments{builder.input_images(0), builder.output_images(), variant, scales[0], scales[1]};
  builder.launch(
      needing_pixels(filling(builder, "resizing", arguments), builder, builder.shape(0)[1] * builder.shape(0)[2]));
}

void lower_sample_points(CommandBuilder& builder) {
  const Shape& points = builder.shape(1);
  const Shape by_group = joined(points, {floor_div(builder.shape(0)[3], maximum(points[2], 1))});
  builder.launch(filling(builder, "resizing",
                         {builder.input_images(0), builder.input(1), builder.input(2), builder.optional_input(3),
                          CommandBuilder::images(builder.output(), by_group)}));
}

void lower_resized_peaks(CommandBuilder& builder) {
  const Shape& maps = builder.shape(0);
  const Arguments arguments{builder.input(0), maps[1],           maps[2],          maps[3],
                            builder.input(1), builder.output(0), builder.output(1)};
  builder.launch(
      needing_pixels({"resizing", "resized_peaks", maps[0] * maps[1], arguments, generated::kFoldBytes, true}, builder,
                     maps[2] * maps[3]));
}

void lower_paste(CommandBuilder& builder) {
  const Shape& shape = builder.node.types[0].shape;
  SubKernel sub_kernel =
      filling(builder, "pasting", {builder.input_images(0), builder.input(1), builder.output_images()});
  if (const auto* sampled = builder.node.attributes.find<ops::PasteSampled>()) {
    sub_kernel.arguments.emplace_back(Expr::real(sampled->threshold));
  }
  sub_kernel.blocks = select(less(0, shape[2]), shape[0] * shape[1], 0);
  builder.launch(needing_pixels(sub_kernel, builder, builder.shape(0)[1] * builder.shape(0)[2]));
}

}  // namespace boxwright::cuda
