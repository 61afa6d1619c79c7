// The back ends that generate code. Python runs their compilers, since it keeps the results on disk.
#include "backends.h"

#include <dlfcn.h>
#include <nanobind/stl/string.h>

#include "cpu/simd/fma_peak.h"
#include "cpu/simd/isa.h"
#include "cuda/api/nvrtc.h"
#include "cuda/backend.h"
#include "ir/error.h"

namespace boxwright::python {
namespace {

std::string from_bytes(const nb::object& object) {
  const auto bytes = nb::cast<nb::bytes>(object);
  return {bytes.c_str(), bytes.size()};
}

/// `compile(source)` gives the path of a shared library.
BackendHandle native_backend(const nb::callable& compile, bool always) {
  const auto compiler = [compile = held(compile)](const std::string& source, const char* symbol) {
    const nb::gil_scoped_acquire gil;
    const std::string path = from_bytes((*compile)(source));
    void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (!handle) {
      const nb::object error = nb::module_::import_("boxwright._errors").attr("CompilerError");
      const std::string cause =
          join_text("cannot load native code (", dlerror(), "); set BOXWRIGHT_CACHE_DIR to a folder that allows it");
      PyErr_SetString(error.ptr(), cause.c_str());
      throw nb::python_error();
    }
    const std::shared_ptr<void> library(handle, dlclose);
    const void* address = dlsym(handle, symbol);
    ensure(address != nullptr, path, " has no ", symbol);
    return std::shared_ptr<const void>(library, address);
  };
  return {cpu::native_backend(compiler, always ? cpu::Native::always : cpu::Native::where_faster)};
}

/// `compile(source, architecture)` gives an image.
BackendHandle gpu_backend(int ordinal, const nb::callable& compile) {
  const auto gpu =
      std::make_shared<cuda::Gpu>(ordinal, [compile = held(compile)](const std::string& source, int architecture) {
        const nb::gil_scoped_acquire gil;
        return from_bytes((*compile)(source, architecture));
      });
  return {cuda::backend(gpu), gpu};
}

nb::bytes compile_cuda(const std::string& library, const std::string& source, int architecture) {
  std::string image;
  {
    const nb::gil_scoped_release unlocked;
    image = cuda::compile(library, source, architecture);
  }
  return nb::bytes(image.data(), image.size());
}

}  // namespace

std::shared_ptr<const nb::object> held(nb::object object) {
  return {new nb::object(std::move(object)), [](const nb::object* dropped) {
            if (!Py_IsInitialized()) return;
            const nb::gil_scoped_acquire gil;
            delete dropped;
          }};
}

void bind_backends(nb::module_& module) {
  nb::class_<BackendHandle>(module, "Backend").def(nb::init<>());
  module.def("native_backend", native_backend);
  module.def("gpu_backend", gpu_backend);
  module.def("offline_gpu_backend", [] { return BackendHandle{cuda::backend(nullptr)}; });
  module.def("compile_cuda", compile_cuda);
  module.def("active_isa", [] { return std::string(name_of(cpu::active_isa())); });
  module.def(
      "measure_peak_flops",
      [](int threads) {
        Workers workers(threads);
        return cpu::measure_fma_peak(workers);
      },
      nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace boxwright::python
