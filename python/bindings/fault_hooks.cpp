// Lets a test stand behind the fault hooks of the passes and the kernels.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "cpu/fault_hook.h"
#include "ir/error.h"
#include "ir/text.h"
#include "passes/fault_hook.h"

namespace boxwright::python {
namespace {

nb::handle faults;  // Holds a reference, and is only touched under the GIL.

/// What the test raises becomes an internal error, as a broken invariant would.
template <class Call>
void call_faults(const Call& call) {
  const nb::gil_scoped_acquire gil;
  try {
    if (faults.is_valid()) call(nb::borrow(faults));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    fail(ErrorKind::internal, nb::str(error.value()).c_str());
  }
}

void after_pass(std::string_view pass, const Graph& before, Graph& after) {
  call_faults([&](const nb::object& planted) {
    constexpr auto kLent = nb::rv_policy::reference;
    const nb::object text = planted.attr("after_pass")(pass, nb::cast(before, kLent), nb::cast(after, kLent));
    if (!text.is_none()) after = parse_graph(nb::cast<std::string>(text));
  });
}

void after_kernel(const std::string& signature, const Tensor& result) {
  call_faults([&](const nb::object& planted) { planted.attr("after_kernel")(signature, to_array<nb::numpy>(result)); });
}

void plant_faults(nb::handle planted) {
  faults.dec_ref();
  faults = planted.is_none() ? nb::handle() : planted.inc_ref();
  passes::fault_hook = planted.is_none() ? nullptr : after_pass;
  cpu::fault_hook = planted.is_none() ? nullptr : after_kernel;
}

}  // namespace

void bind_fault_hooks(nb::module_& module) { module.def("plant_faults", plant_faults, nb::arg().none()); }

}  // namespace boxwright::python
