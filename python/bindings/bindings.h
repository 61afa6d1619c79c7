#pragma once

#include <nanobind/nanobind.h>

namespace boxwright::python {

namespace nb = nanobind;

void bind_backends(nb::module_& module);
void bind_captions(nb::module_& module);
void bind_capture(nb::module_& module);
void bind_execution(nb::module_& module);
void bind_frames(nb::module_& module);
void bind_guards(nb::module_& module);
void bind_inspection(nb::module_& module);
void bind_interpreter_exit();
void bind_limited_call(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_photos(nb::module_& module);
void bind_quantizer(nb::module_& module);
void bind_saved(nb::module_& module);

}  // namespace boxwright::python
