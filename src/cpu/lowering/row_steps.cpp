// Kernels that work along the last axis.
#include "cpu/kernels/cumsum.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/top_k.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {

StepFunction lower_group_norm(Site& site) {
  const auto& attributes = site.node.as<ops::GroupNorm>();
  GroupNorm settings{.epsilon = attributes.epsilon};
  if (const auto& clamp = attributes.epilogue.clamp) {
    settings.low = static_cast<float>(clamp->front());
    settings.high = static_cast<float>(clamp->back());
  }
  return [x = site.input(0), weight = site.input(1), bias = site.input(2), out = site.output(),
          groups = site.slot(attributes.groups), settings](Frame& frame) {
    GroupNorm norm = settings;
    norm.batch = x.size(frame, 0);
    norm.pixels = x.count(frame, 1, 1);
    norm.channels = x.last_size(frame);
    norm.groups = frame.integer(groups);
    group_norm(x.data(frame), out.data(frame), norm, {weight.data(frame), bias.data(frame)}, workers_of(frame));
  };
}

StepFunction lower_layer_norm(Site& site) {
  return [x = site.input(0), weight = site.input(1), bias = site.input(2), out = site.output(),
          epsilon = site.node.as<ops::LayerNorm>().epsilon](Frame& frame) {
    layer_norm(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), epsilon,
               {weight.data(frame), bias.data(frame)}, workers_of(frame));
  };
}

StepFunction lower_softmax(Site& site) {
  const auto scale = static_cast<float>(site.node.as<ops::Softmax>().scale.value_or(1));
  return [x = site.input(0), out = site.output(), scale](Frame& frame) {
    softmax(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), scale, workers_of(frame));
  };
}

StepFunction lower_cumsum(Site& site) {
  return by_element_type(site, [&]<class T>(T) -> StepFunction {
    return [x = site.input_of_any_dtype(0), out = site.output()](Frame& frame) {
      cumsum(x.data<T>(frame), out.data<T>(frame), x.rows(frame), x.last_size(frame), workers_of(frame));
    };
  });
}

StepFunction lower_top_k(Site& site) {
  return by_element_type(site, [&]<class T>(T) -> StepFunction {
    return [x = site.input_of_any_dtype(0), values = site.output(0), indices = site.output(1),
            largest = site.node.as<ops::TopK>().largest](Frame& frame) {
      top_k(x.data<T>(frame), values.data<T>(frame), indices.data<int64_t>(frame), x.rows(frame), x.last_size(frame),
            values.last_size(frame), largest, workers_of(frame));
    };
  });
}

}  // namespace boxwright::cpu
