#pragma once

#include <string_view>
#include <vector>

namespace boxwright::cpu {

/// The instruction sets that kernels are built for. The baseline is NEON on AArch64, and portable code elsewhere.
enum class Isa { baseline, avx2, avx512 };

/// As BOXWRIGHT_MAX_ISA spells it.
std::string_view name_of(Isa isa, bool with_dot_products = false);

/// Those that this CPU can run, best last.
std::vector<Isa> supported_isas();

/// The best supported one, or no better than the one named by BOXWRIGHT_MAX_ISA.
Isa active_isa();

/// Whether this CPU has integer dot products for the vectors of `isa`: AVX-VNNI, AVX-512 VNNI, or NEON's.
bool supports_dot_products(Isa isa);

/// Whether the int8 kernels use them. BOXWRIGHT_MAX_ISA rules them out, unless it names them.
bool uses_dot_products();

/// For tests and benchmarks. Packed weights belong to the instruction set that was active when they were packed.
void set_active_isa(Isa isa, bool allow_dot_products = true);

}  // namespace boxwright::cpu
