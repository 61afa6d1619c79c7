// What the host's framework does: the libraries' calls, and random numbers.
#include <algorithm>

#include "cuda/call.h"
#include "cuda/lowering/site.h"

namespace boxwright::cuda {
namespace {

class Operand {
 public:
  Operand(Site& site, const Pointer& pointer, const Type& type)
      : buffer(pointer.buffer), dtype(type.dtype), byte_offset_(site.slot(pointer.byte_offset)) {
    for (const Expr& size : type.shape) shape_.push_back(site.slot(size));
  }

  Ints shape(Frame& frame) const {
    Ints sizes;
    for (const Slot size : shape_) sizes.push_back(frame.integer(size));
    return sizes;
  }

  Tensor in(Frame& frame) const {
    const Ints sizes = shape(frame);
    return {frame.data(buffer) + frame.integer(byte_offset_), dtype, sizes, dense_strides(sizes), nullptr, true};
  }

  int buffer;
  DType dtype;

 private:
  Slot byte_offset_;
  std::vector<Slot> shape_;
};

bool is_empty(const Ints& shape) { return std::ranges::count(shape, 0) > 0; }

}  // namespace

void lower_library(Site& site) {
  const auto operand = [&](size_t i) { return Operand(site, site.input(i), site.node.operands[i].type()); };
  const std::string& function = site.node.as<ops::Library>().function;
  site.on_host(function, [a = operand(0), b = operand(1), out = Operand(site, site.output(), site.node.types[0]),
                          function, settings = site.node.as<ops::Library>().settings](Frame& frame) {
    auto& call = static_cast<Call&>(frame.device());
    const Ints shape = out.shape(frame);
    if (is_empty(shape)) return;
    if (is_empty(a.shape(frame)) || is_empty(b.shape(frame))) return call.fill_with_zeros(out.in(frame));
    frame.adopt(out.buffer, call.compute(function, a.in(frame), b.in(frame), settings, shape));
  });
}

void lower_draw(Site& site) {
  const auto& draw = site.node.as<ops::Draw>();
  std::vector<std::pair<ExprType, Slot>> arguments;
  for (const Expr& argument : draw.arguments) arguments.emplace_back(argument->type, site.slot(argument));
  site.follow("draw");
  site.on_host("draw", [out = Operand(site, site.output(), site.node.types[0]), arguments,
                        distribution = draw.distribution, on_gpu = draw.on_gpu](Frame& frame) {
    Shape numbers;
    for (const auto& [type, slot] : arguments) numbers.push_back(Expr::constant(type, frame.number(slot)));
    const Ints shape = out.shape(frame);
    const Tensor drawn = on_gpu ? frame.device().allocate(out.dtype, shape) : Tensor::allocate(out.dtype, shape);
    frame.draw(distribution, numbers, drawn);
    frame.adopt(out.buffer, frame.device().resident(drawn));
  });
}

}  // namespace boxwright::cuda
