#include "cpu/simd/fma_peak.h"

#include <algorithm>
#include <chrono>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/fma_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {

/// Returns the FLOPs done. There are enough chains to hide the latency, and few enough for the registers.
double run_fma_chains() {
  volatile float opaque = 0.7F;  // Keeps the compiler from doing the work, or dropping it.
  const float factor = opaque;
  constexpr int kChains = HWY_ARCH_ARM_A64 ? 24 : 12;
  constexpr int kSteps = 200'000;
  Floats chains[kChains];
  _Pragma("GCC unroll 24") for (int i = 0; i < kChains; ++i) chains[i] = splat(factor + i);
  const Floats factors = splat(factor);
  for (int step = 0; step < kSteps; ++step) {
    _Pragma("GCC unroll 24") for (Floats& chain : chains) chain = hn::MulAdd(chain, factors, factors);
  }
  Floats total = factors;
  _Pragma("GCC unroll 24") for (const Floats& chain : chains) total = hn::Add(total, chain);
  opaque = hn::GetLane(total);
  return 2.0 * kFloatLanes * kChains * kSteps;
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::cpu {

double measure_fma_peak(Workers& workers) {
  constexpr int kTrials = 20;
  constexpr int kTasksEach = 4;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<double> flops(kTasksEach * workers.size());
    const auto start = std::chrono::steady_clock::now();
    workers.for_each(std::ssize(flops), [&](int64_t task, int) { flops[task] = BOXWRIGHT_DISPATCH(run_fma_chains)(); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops[0] * static_cast<double>(flops.size()) / elapsed.count());
  }
  return best;
}

}  // namespace boxwright::cpu
#endif
