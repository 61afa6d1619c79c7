#include "cpu/lowering/site.h"

namespace boxwright::cpu {

RunStep lower_draw(Site& site) {
  const auto& draw = site.node.as<ops::Draw>();
  std::vector<std::pair<ExprType, Slot>> arguments;
  for (const Expr& argument : draw.arguments) {
    arguments.emplace_back(argument->type, site.slot(argument));
  }
  return [out = site.output(), dtype = draw.dtype, distribution = draw.distribution, arguments](Frame& frame) {
    Shape numbers;
    for (const auto& [type, slot] : arguments) numbers.push_back(Expr::constant(type, frame.number(slot)));
    Tensor result{.data = out.data<std::byte>(frame), .dtype = dtype};
    for (const Slot size : out.shape) result.shape.push_back(frame.integer(size));
    result.strides = dense_strides(result.shape);
    frame.draw(distribution, numbers, result);
  };
}

}  // namespace boxwright::cpu
