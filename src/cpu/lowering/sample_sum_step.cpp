#include "cpu/lowering/step_builder.h"

namespace boxwright::cpu {

StepFunction lower_sum_samples(StepBuilder&) { unsupported("sum_samples: no pass makes one yet"); }

}  // namespace boxwright::cpu
