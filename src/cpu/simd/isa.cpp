#include "cpu/simd/isa.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "ir/error.h"

namespace boxwright::cpu {
namespace {

struct alignas(8) IsaChoice {
  Isa isa;
  bool dot_products;
};

IsaChoice choose_isa(Isa isa, bool allow_dot_products) {
  return {isa, allow_dot_products && supports_dot_products(isa)};
}

IsaChoice initial_isa() {
  const Isa best = supported_isas().back();
  const char* limit = std::getenv("BOXWRIGHT_MAX_ISA");
  if (!limit || !*limit) return choose_isa(best, true);
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    for (const bool dot_products : {false, true}) {
      if (name_of(isa, dot_products) == limit) return choose_isa(std::min(isa, best), dot_products);
    }
  }
  bad_input("BOXWRIGHT_MAX_ISA: expected baseline, neon_dot, avx2, avx2_vnni, avx512 or avx512_vnni, but got '", limit,
            "'");
}

std::atomic<IsaChoice>& current() {
  static std::atomic<IsaChoice> choice = initial_isa();
  return choice;
}

}  // namespace

std::string_view name_of(Isa isa, bool with_dot_products) {
  if (with_dot_products) return isa == Isa::avx512 ? "avx512_vnni" : isa == Isa::avx2 ? "avx2_vnni" : "neon_dot";
  return isa == Isa::avx512 ? "avx512" : isa == Isa::avx2 ? "avx2" : "baseline";
}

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

bool supports_dot_products(Isa isa) {
  if (isa > supported_isas().back()) return false;
#if defined(__x86_64__)
  if (isa == Isa::avx512) return __builtin_cpu_supports("avx512vnni");
  // Clang 14's builtin does not know AVX-VNNI. A leaf's first EAX is the number of its last subleaf.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return isa == Isa::avx2 && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && eax >= 1 &&
         __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI) != 0;
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

Isa active_isa() { return current().load(std::memory_order_relaxed).isa; }

bool uses_dot_products() { return current().load(std::memory_order_relaxed).dot_products; }

void set_active_isa(Isa isa, bool allow_dot_products) {
  ensure(isa <= supported_isas().back(), "this CPU cannot run ", name_of(isa));
  current() = choose_isa(isa, allow_dot_products);
}

}  // namespace boxwright::cpu
