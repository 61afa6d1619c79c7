// The lettering of boxwright-run's overlays, for those that Python draws.
#include "captions/captions.h"

#include <nanobind/stl/string_view.h>

#include "bindings.h"

namespace boxwright::python {

void bind_captions(nb::module_& module) {
  module.def("render_caption", [](std::string_view text, int size, int max_width) {
    const captions::Lettering lettering = captions::render(text, size, max_width);
    return nb::make_tuple(lettering.width, lettering.height, nb::bytes(lettering.ink.data(), lettering.ink.size()));
  });
}

}  // namespace boxwright::python
