#include "cuda/gpu.h"

#include "codegen/headers.h"
#include "cuda/api/driver.h"

namespace boxwright::cuda {
namespace {

#include "cuda_texts.h"

}  // namespace

Gpu::Gpu(int ordinal, Compiler compiler) : ordinal_(ordinal), compiler_(std::move(compiler)) {
  int device = 0;
  driver().start(0);
  driver().device(&device, ordinal);
  driver().retain_context(&context_, device);
  const auto attribute = [&](int which) {
    int value = 0;
    driver().attribute(&value, which, device);
    return value;
  };
  architecture_ = 10 * attribute(kMajorVersion) + attribute(kMinorVersion);
  most_blocks_ = attribute(kMostBlocks);
}

std::vector<Function> Gpu::load(const std::vector<std::string>& headers, const std::string& source,
                                const std::vector<std::string>& names) {
  const CurrentContext current(context_);
  std::unique_lock lock(mutex_);
  Module module = modules_[{headers, source}];
  lock.unlock();  // The compiler may wait for a lock of its caller's.
  if (!module) {
    driver().load_module(&module, compiler_(codegen::header_texts(headers, kTexts) + source, architecture_).c_str());
    lock.lock();
    modules_[{headers, source}] = module;
  }
  std::vector<Function> functions(names.size());
  for (size_t i = 0; i < names.size(); ++i) driver().find_function(&functions[i], module, names[i].c_str());
  return functions;
}

}  // namespace boxwright::cuda
