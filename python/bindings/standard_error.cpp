// Distributions compile their static image libraries for programs, in which `stderr` lies at a fixed distance from the
// code. The extension is linked with --wrap=stderr, which gives them this copy of it, as a program has one.
#include <cstdio>

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses the names.
extern "C" {
extern std::FILE* __real_stderr;
__attribute__((visibility("hidden"))) std::FILE* __wrap_stderr = __real_stderr;
}
// NOLINTEND(bugprone-reserved-identifier)
