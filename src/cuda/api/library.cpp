#include "cuda/api/library.h"

#include <dlfcn.h>

#include "ir/error.h"

namespace boxwright::cuda {

Library::Library(std::string name) : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (!handle_) unsupported("cannot load ", name_, " (", dlerror(), "); install a PyTorch and a driver that have it");
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (!address) unsupported(name_, " has no ", symbol, "; CUDA 12 or newer is needed");
  return address;
}

}  // namespace boxwright::cuda
