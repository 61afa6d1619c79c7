#pragma once

#include "runtime/workers.h"

namespace boxwright::cpu {

/// The FLOP/s of `workers` when they do nothing but independent multiply-adds, on the active instruction set.
double measure_fma_peak(Workers& workers);

}  // namespace boxwright::cpu
