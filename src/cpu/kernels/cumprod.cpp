#include <algorithm>
#include <type_traits>

#include "cpu/kernels/grain.h"
#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {
namespace {

/// Along the middle axis of [blocks, length, width]. As in PyTorch, floats multiply as doubles, and integers wrap.
template <class T>
void running_products(const T* x, T* out, int64_t blocks, int64_t length, int64_t width, Workers& workers) {
  using Product = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  const int64_t rows_per_poll = grain_for(width);
  workers.for_ranges(blocks, grain_for(length * width), [&](int64_t begin, int64_t end, int worker) {
    auto* products = workers.scratch<Product>(worker, width);
    for (int64_t row = begin * length; row < end * length; ++row) {
      if (row % length == 0) std::fill_n(products, width, 1);
      if (row % rows_per_poll == 0) workers.poll(worker);
      for (int64_t i = 0; i < width; ++i) {
        products[i] *= static_cast<Product>(x[row * width + i]);
        out[row * width + i] = static_cast<T>(products[i]);
      }
    }
  });
}

}  // namespace

StepFunction lower_cumprod(StepBuilder& builder) {
  return by_element_type(builder, [&]<class T>(T) -> StepFunction {
    return [x = builder.input_of_any_dtype(0), out = builder.output(),
            axis = builder.node.as<ops::Cumprod>().axis](ExecutionFrame& frame) {
      const int64_t blocks = x.count(frame) / x.count(frame, axis);
      running_products(x.data<T>(frame), out.data<T>(frame), blocks, x.size(frame, axis), x.count(frame, axis + 1),
                       workers_of(frame));
    };
  });
}

}  // namespace boxwright::cpu
