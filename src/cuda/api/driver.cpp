#include "cuda/api/driver.h"

#include <exception>

#include "ir/error.h"

namespace boxwright::cuda {

const Driver& driver() {
  static const Driver instance;
  return instance;
}

void Driver::check(int status, const char* call) {
  if (status == kSuccess) return;
  if (status == kOutOfMemory) fail(ErrorKind::memory, "CUDA out of memory. ", call, " failed");
  const char* name = nullptr;
  const bool is_named = driver().error_name.unchecked(status, &name) == kSuccess;
  fail(ErrorKind::internal, "CUDA: ", call, " failed with ", is_named ? name : "an unknown error", " (", status, ")");
}

CurrentContext::~CurrentContext() noexcept(false) {  // NOLINT(bugprone-exception-escape)
  Context popped = nullptr;
  const int status = driver().pop_context.unchecked(&popped);
  // After a kernel's fault every call fails, and the first to do so is the one to report.
  if (std::uncaught_exceptions() == 0) Driver::check(status, driver().pop_context.symbol);
}

}  // namespace boxwright::cuda
