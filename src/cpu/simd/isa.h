#pragma once

#include <string_view>
#include <vector>

namespace boxwright::cpu {

/// The instruction sets that kernels are built for. The baseline is NEON on AArch64, and portable code elsewhere.
enum class Isa { baseline, avx2, avx512 };

std::string_view name_of(Isa isa);

/// Those that this CPU can run, best last.
std::vector<Isa> supported_isas();

/// The best supported one, or no better than the one named by BOXWRIGHT_MAX_ISA.
Isa active_isa();

/// For tests and benchmarks. Packed weights belong to the instruction set that was active when they were packed.
void set_active_isa(Isa isa);

}  // namespace boxwright::cpu
