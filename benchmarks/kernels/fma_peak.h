#pragma once

namespace boxwright::benchmarks {

/// The FLOP/s of one core that does nothing but independent multiply-adds, on the active instruction set.
double measure_fma_peak();

}  // namespace boxwright::benchmarks
