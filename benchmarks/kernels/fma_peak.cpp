#include "fma_peak.h"

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>

#include "cpu/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "fma_peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace boxwright::cpu::HWY_NAMESPACE {

/// Returns the FLOPs done. There are enough chains to hide the latency, and few enough for the registers.
double run_fma_chains(float factor) {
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
  float result = hn::GetLane(total);
  benchmark::DoNotOptimize(result);
  return 2.0 * kFloatLanes * kChains * kSteps;
}

}  // namespace boxwright::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace boxwright::benchmarks {

double measure_fma_peak() {
  using namespace cpu;
  constexpr int kTrials = 50;
  double best = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    float factor = 0.7F;
    benchmark::DoNotOptimize(factor);
    const auto start = std::chrono::steady_clock::now();
    const double flops = BOXWRIGHT_DISPATCH(run_fma_chains)(factor);
    best = std::max(best, flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace boxwright::benchmarks
#endif
