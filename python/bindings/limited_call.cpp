// A call of a loaded model on a stranger's input: it has a limit on its memory, and another thread can stop it.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>

#include "api/loaded_model.h"
#include "arrays.h"
#include "bindings.h"
#include "cpu/device.h"
#include "ir/error.h"

namespace boxwright::python {
namespace {

struct LimitedCall {
  explicit LimitedCall(int64_t most_bytes) : most_bytes(most_bytes) {}

  int64_t most_bytes;
  bool needed_too_much = false;
  std::atomic<bool> is_stopped = false;
};

/// Counts the arena and the results, which last to the end of the call. Any other tensor must fit beside them.
class LimitedDevice : public cpu::CpuDevice {
 public:
  LimitedDevice(int threads, LimitedCall& call)
      : CpuDevice(threads,
                  [&call] {
                    if (call.is_stopped) bad_input("the call was stopped");
                  }),
        call_(call) {}

  Tensor allocate(DType dtype, const Ints& shape, AllocationOptions options) override {
    auto bytes = static_cast<double>(byte_size(dtype));  // The product may not fit in an integer.
    for (const int64_t size : shape) bytes *= static_cast<double>(size);
    take(bytes, options.is_result);
    return CpuDevice::allocate(dtype, shape, options);
  }

  std::unique_ptr<Arena> open_arena(int64_t bytes) override {
    take(static_cast<double>(bytes), true);
    return CpuDevice::open_arena(bytes);
  }

 private:
  void take(double bytes, bool lasts) {
    if (lasting_bytes_ + bytes > static_cast<double>(call_.most_bytes)) {
      call_.needed_too_much = true;
      fail(ErrorKind::memory, "the call needs more than ", call_.most_bytes, " bytes");
    }
    if (lasts) lasting_bytes_ += bytes;
  }

  LimitedCall& call_;
  double lasting_bytes_ = 0;
};

/// NumPy has no bfloat16, so that comes in and goes out as its bits.
nb::list run_limited(LimitedCall& call, const LoadedModel& model, const std::vector<Array>& arrays, int threads) {
  std::vector<Tensor> inputs(arrays.size());
  std::ranges::transform(arrays, inputs.begin(), to_tensor);
  for (size_t i = 0; i < std::min(inputs.size(), model.inputs.size()); ++i) {
    if (inputs[i].dtype == DType::i16 && model.inputs[i].dtype == DType::bf16) inputs[i].dtype = DType::bf16;
  }
  std::vector<Tensor> outputs;
  {
    const nb::gil_scoped_release unlocked;
    LimitedDevice device(threads, call);
    outputs = model.run(device, inputs);
  }
  return to_numpy_arrays(outputs);
}

}  // namespace

void bind_limited_call(nb::module_& module) {
  nb::class_<LimitedCall>(module, "LimitedCall")
      .def(nb::init<int64_t>())
      .def("run", run_limited)
      .def("stop", [](LimitedCall& call) { call.is_stopped = true; })
      .def_prop_ro("is_stopped", [](const LimitedCall& call) { return call.is_stopped.load(); })
      .def_ro("needed_too_much", &LimitedCall::needed_too_much);
}

}  // namespace boxwright::python
