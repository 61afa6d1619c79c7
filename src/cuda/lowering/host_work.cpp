// What the host's framework does: the libraries' calls, and random numbers.
#include <algorithm>

#include "cuda/lowering/site.h"
#include "lowering/draw.h"

namespace boxwright::cuda {
namespace {

struct LibraryCall {
  void operator()(Frame& frame) const {
    const auto is_empty = [&](const BufferView& view) { return std::ranges::count(frame.shape(view.shape), 0) > 0; };
    GpuDevice& gpu = gpu_of(frame);
    const Ints shape = frame.shape(result.shape);
    if (is_empty(a) || is_empty(b) || is_empty(result)) {
      return frame.adopt(result.buffer, gpu.allocate(result.dtype, shape, {.zeroed = true}));
    }
    frame.adopt(result.buffer, gpu.call_library(function, frame.tensor(a), frame.tensor(b), settings, shape));
  }

  std::string function;
  Ints settings;
  BufferView a;
  BufferView b;
  BufferView result;
};

}  // namespace

void lower_library(Site& site) {
  const auto& library = site.node.as<ops::Library>();
  site.on_host(library.function, LibraryCall{library.function, library.settings, site.input_view(0), site.input_view(1),
                                             site.adopted_output()});
}

void lower_draw(Site& site) {
  site.follow("draw");
  site.on_host("draw", drawing_into(site.output_view(), site.node.as<ops::Draw>(), site.exprs()));
}

}  // namespace boxwright::cuda
