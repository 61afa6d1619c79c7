// Kernels that work along the last axis.
#include "cpu/kernels/cumsum.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/softmax.h"
#include "cpu/kernels/top_k.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_group_norm(StepBuilder& builder) {
  const auto& attributes = builder.node.as<ops::GroupNorm>();
  GroupNorm settings{.epsilon = attributes.epsilon};
  if (const auto& clamp = attributes.epilogue.clamp) {
    settings.low = static_cast<float>(clamp->front());
    settings.high = static_cast<float>(clamp->back());
  }
  return [x = builder.input(0), weight = builder.input(1), bias = builder.input(2), out = builder.output(),
          groups = builder.slot(attributes.groups), settings](ExecutionFrame& frame) {
    GroupNorm norm = settings;
    norm.batch = x.size(frame, 0);
    norm.pixels = x.count(frame, 1, 1);
    norm.channels = x.last_size(frame);
    norm.groups = frame.integer(groups);
    group_norm(x.data(frame), out.data(frame), norm, {weight.data(frame), bias.data(frame)}, workers_of(frame));
  };
}

StepFunction lower_layer_norm(StepBuilder& builder) {
  return [x = builder.input(0), weight = builder.input(1), bias = builder.input(2), out = builder.output(),
          epsilon = builder.node.as<ops::LayerNorm>().epsilon](ExecutionFrame& frame) {
    layer_norm(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), epsilon,
               {weight.data(frame), bias.data(frame)}, workers_of(frame));
  };
}

StepFunction lower_softmax(StepBuilder& builder) {
  const auto scale = static_cast<float>(builder.node.as<ops::Softmax>().scale.value_or(1));
  return [x = builder.input(0), out = builder.output(), scale](ExecutionFrame& frame) {
    softmax(x.data(frame), out.data(frame), x.rows(frame), x.last_size(frame), scale, workers_of(frame));
  };
}

StepFunction lower_cumsum(StepBuilder& builder) {
  return by_element_type(builder, [&]<class T>(T) -> StepFunction {
    return [x = builder.input_of_any_dtype(0), out = builder.output()](ExecutionFrame& frame) {
      cumsum(x.data<T>(frame), out.data<T>(frame), x.rows(frame), x.last_size(frame), workers_of(frame));
    };
  });
}

StepFunction lower_top_k(StepBuilder& builder) {
  return by_element_type(builder, [&]<class T>(T) -> StepFunction {
    return [x = builder.input_of_any_dtype(0), values = builder.output(0), indices = builder.output(1),
            largest = builder.node.as<ops::TopK>().largest](ExecutionFrame& frame) {
      top_k(x.data<T>(frame), values.data<T>(frame), indices.data<int64_t>(frame), x.rows(frame), x.last_size(frame),
            values.last_size(frame), largest, workers_of(frame));
    };
  });
}

}  // namespace boxwright::cpu
