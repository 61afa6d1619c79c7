#include "cpu/simd/isa.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "ir/error.h"

namespace boxwright::cpu {
namespace {

Isa initial_isa() {
  const Isa best = supported_isas().back();
  const char* limit = std::getenv("BOXWRIGHT_MAX_ISA");
  if (!limit || !*limit) return best;
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (name_of(isa) == limit) return std::min(isa, best);
  }
  bad_input("BOXWRIGHT_MAX_ISA: expected baseline, avx2 or avx512, but got '", limit, "'");
}

std::atomic<Isa>& current() {
  static std::atomic<Isa> isa = initial_isa();
  return isa;
}

}  // namespace

std::string_view name_of(Isa isa) { return isa == Isa::avx512 ? "avx512" : isa == Isa::avx2 ? "avx2" : "baseline"; }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas{Isa::baseline};
#if defined(__x86_64__)
  // These also check that the operating system saves the wide registers.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return isas;
  isas.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw")) {
    isas.push_back(Isa::avx512);
  }
#endif
  return isas;
}

Isa active_isa() { return current().load(std::memory_order_relaxed); }

void set_active_isa(Isa isa) {
  ensure(isa <= supported_isas().back(), "this CPU cannot run ", name_of(isa));
  current() = isa;
}

}  // namespace boxwright::cpu
