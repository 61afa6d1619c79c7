// Run-time dispatch over Highway's per-target namespaces. Include this before <hwy/foreach_target.h>.
//
// HWY_DYNAMIC_DISPATCH would do the same, but needs Highway's library, which distributions ship only as a shared
// object that a wheel cannot count on.
#pragma once

#define HWY_IS_DEBUG_BUILD 0  // Highway's debug checks call into its library.
#if defined(__x86_64__)
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_EMU128 | HWY_SCALAR))
#define HWY_COMPILE_ALL_ATTAINABLE
#else
#define HWY_COMPILE_ONLY_STATIC
#endif

#include "cpu/simd/isa.h"

/// `function` as built for the active instruction set. Use it under HWY_ONCE, in the namespace around HWY_NAMESPACE.
#if defined(__x86_64__)
#define BOXWRIGHT_DISPATCH(function)                                                   \
  (::boxwright::cpu::active_isa() == ::boxwright::cpu::Isa::avx512 ? &N_AVX3::function \
   : ::boxwright::cpu::active_isa() == ::boxwright::cpu::Isa::avx2 ? &N_AVX2::function \
                                                                   : &HWY_STATIC_DISPATCH(function))
#else
#define BOXWRIGHT_DISPATCH(function) (&HWY_STATIC_DISPATCH(function))
#endif
