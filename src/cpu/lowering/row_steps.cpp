// Kernels that work along the last axis.
#include "cpu/kernels/cumsum.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/top_k.h"
#include "cpu/lowering/site.h"
#include "ir/error.h"
#include "ir/op_table.h"

namespace boxwright::cpu {
namespace {

/// lower(T{}), for the element type T of the first operand.
template <class Lower>
RunStep by_element_type(Site& site, Lower lower) {
  switch (const DType dtype = site.node.operands[0].dtype()) {
    case DType::f32:
      return lower(float{});
    case DType::f64:
      return lower(double{});
    case DType::i64:
      return lower(int64_t{});
    default:
      unsupported(name_of(site.node.op), ": the CPU has no kernel for ", dtype);
  }
}

}  // namespace

RunStep lower_group_norm(Site& site) {
  GroupNorm settings{.epsilon = site.attributes.real("epsilon")};
  if (site.attributes.has("clamp")) {
    settings.low = static_cast<float>(site.attributes.reals("clamp")[0]);
    settings.high = static_cast<float>(site.attributes.reals("clamp")[1]);
  }
  return [x = site.input(0), weight = site.input(1), bias = site.input(2), out = site.output(),
          groups = site.slot(site.attributes.expr("groups")), settings](Frame& frame) {
    GroupNorm norm = settings;
    norm.batch = x.size(frame, 0);
    norm.pixels = x.count(frame, 1, 1);
    norm.channels = x.last_size(frame);
    norm.groups = frame.integer(groups);
    group_norm(x.data(frame), out.data(frame), norm, {weight.data(frame), bias.data(frame)}, frame.workers());
  };
}

RunStep lower_layer_norm(Site& site) {
  return [x = site.input(0), weight = site.input(1), bias = site.input(2), out = site.output(),
          epsilon = site.attributes.real("epsilon")](Frame& frame) {
    layer_norm(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), epsilon,
               {weight.data(frame), bias.data(frame)}, frame.workers());
  };
}

RunStep lower_softmax(Site& site) {
  const auto scale = static_cast<float>(site.attributes.has("scale") ? site.attributes.real("scale") : 1);
  return [x = site.input(0), out = site.output(), scale](Frame& frame) {
    softmax(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), scale, frame.workers());
  };
}

RunStep lower_cumsum(Site& site) {
  return by_element_type(site, [&]<class T>(T) -> RunStep {
    return [x = site.input(0), out = site.output()](Frame& frame) {
      cumsum(x.data<T>(frame), out.data<T>(frame), x.rows(frame), x.last_size(frame), frame.workers());
    };
  });
}

RunStep lower_top_k(Site& site) {
  return by_element_type(site, [&]<class T>(T) -> RunStep {
    return [x = site.input(0), values = site.output(0), indices = site.output(1),
            largest = site.attributes.flag("largest")](Frame& frame) {
      top_k(x.data<T>(frame), values.data<T>(frame), indices.data<int64_t>(frame), x.rows(frame), x.last_size(frame),
            values.last_size(frame), largest, frame.workers());
    };
  });
}

}  // namespace boxwright::cpu
