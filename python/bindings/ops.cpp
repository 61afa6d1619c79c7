// The kernels behind boxwright.ops. Python has checked the shapes and dtypes, and has allocated the results.
#include <nanobind/stl/optional.h>
#include <sys/mman.h>

#include <algorithm>
#include <optional>

#include "arrays.h"
#include "bindings.h"
#include "cpu/device.h"
#include "cpu/kernels/nms.h"
#include "cpu/kernels/roi_align_strided.h"

namespace boxwright::python {
namespace {

/// Calls kernel(T{}, workers) without the GIL, where T is the type of `model`'s elements: float or double.
template <class Kernel>
void run_kernel(const Array& model, int threads, bool main_thread, const Kernel& kernel) {
  // It lasts as long as the process, so it is not the compiled models' pool, whose arenas it would keep alive.
  static const auto pool = std::make_shared<cpu::ResourcePool>();
  const nb::gil_scoped_release unlocked;
  cpu::CpuDevice device(threads, signal_check(main_thread), pool);
  if (model.dtype() == nb::dtype<double>()) {
    kernel(double{}, device.workers());
  } else {
    kernel(float{}, device.workers());
  }
}

template <class T>
T* elements(const Array& array) {
  return static_cast<T*>(const_cast<void*>(array.data()));
}

int64_t size(const Array& array, size_t axis) { return static_cast<int64_t>(array.shape(axis)); }

template <class T>
cpu::StridedImages<T> images(const Array& array) {
  return {elements<T>(array), array.stride(0), array.stride(1), array.stride(2), array.stride(3)};
}

/// Faulting in a fresh result page by page would take longer than computing it.
void prefer_huge_pages([[maybe_unused]] const Array& dense) {
#ifdef MADV_HUGEPAGE
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const auto address = reinterpret_cast<intptr_t>(dense.data());
  const int64_t head = round_up(address, kHugePage) - address;
  const int64_t pages = (static_cast<int64_t>(dense.nbytes()) - head) / kHugePage;
  if (pages > 0) madvise(elements<std::byte>(dense) + head, pages * kHugePage, MADV_HUGEPAGE);
#endif
}

/// Writes `pooled` from `map`; or if `backward`, takes both as gradients and writes `map` from `pooled`.
void roi_align(const Array& map, const Array& rois, const Array& pooled, bool backward, double spatial_scale,
               int64_t sampling_ratio, bool aligned, int threads, bool main_thread) {
  const cpu::RoiAlign::Level level{{size(map, 2), size(map, 3)}, spatial_scale};
  const cpu::Plane bins{size(pooled, 2), size(pooled, 3)};
  const cpu::RoiAlign align{{&level, 1}, size(map, 0), size(map, 1), bins, sampling_ratio, aligned};
  run_kernel(map, threads, main_thread, [&]<class T>(T, Workers& workers) {
    prefer_huge_pages(backward ? map : pooled);
    const auto kernel = backward ? cpu::strided_roi_align_gradient<T> : cpu::strided_roi_align<T>;
    kernel(align, images<const T>(backward ? pooled : map), elements<T>(rois), size(rois, 0),
           images<T>(backward ? map : pooled), workers);
  });
}

/// Writes the kept indices to the start of `output`, and returns their number.
int64_t nms(const Array& boxes, const Array& scores, const std::optional<Array>& classes, const Array& output,
            double threshold, int threads, bool main_thread) {
  const int64_t count = size(scores, 0);
  std::vector<int64_t> kept;
  run_kernel(boxes, threads, main_thread, [&]<class T>(T, Workers& workers) {
    kept = cpu::nms<T>(elements<T>(boxes), elements<T>(scores), classes ? elements<int64_t>(*classes) : nullptr, count,
                       threshold, count, workers);
  });
  std::ranges::copy(kept, elements<int64_t>(output));
  return std::ssize(kept);
}

}  // namespace

void bind_ops(nb::module_& module) {
  module.def("roi_align", roi_align);
  module.def("nms", nms, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg());
}

}  // namespace boxwright::python
