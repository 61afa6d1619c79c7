// Steps that give a symbol its value. Their outputs have no address until they have.
#include <algorithm>
#include <limits>

#include "cpu/kernels/nms.h"
#include "cpu/kernels/nonzero.h"
#include "cpu/loop_vm/registers.h"
#include "cpu/lowering/site.h"

namespace boxwright::cpu {

StepFunction lower_nonzero(Site& site) {
  return [mask = site.input_of_any_dtype(0), out = site.output(),
          count = site.slot(site.node.as<ops::Choice>().defines)](Frame& frame) {
    const Nonzero found(mask.data<uint8_t>(frame), mask.count(frame), workers_of(frame));
    frame.define(count, {.i = found.count()});
    found.fill(out.data<int64_t>(frame), workers_of(frame));
  };
}

StepFunction lower_nms(Site& site) {
  const auto& attributes = site.node.as<ops::Nms>();
  const int64_t limit = attributes.limit.value_or(std::numeric_limits<int64_t>::max());
  return
      [boxes = site.input(0), scores = site.input(1), classes = site.optional_input(2), out = site.output(),
       threshold = site.slot(attributes.threshold), count = site.slot(attributes.choice.defines), limit](Frame& frame) {
        const std::vector<int64_t> kept =
            nms(boxes.data(frame), scores.data(frame), classes ? classes->data<int64_t>(frame) : nullptr,
                scores.size(frame, 0), frame.number(threshold).f, limit, workers_of(frame));
        frame.define(count, {.i = std::ssize(kept)});
        std::ranges::copy(kept, out.data<int64_t>(frame));
      };
}

StepFunction lower_item(Site& site) {
  return vm::with_types(site.node.operands[0].dtype(), [&]<class Stored, class Held>(Stored, Held) -> StepFunction {
    return [x = site.input_of_any_dtype(0), symbol = site.slot(site.node.as<ops::Item>().defines)](Frame& frame) {
      const Stored element = *x.data<Stored>(frame);
      if constexpr (std::floating_point<Stored>) {
        frame.define(symbol, {.f = element});
      } else {
        frame.define(symbol, {.i = element});
      }
    };
  });
}

}  // namespace boxwright::cpu
