// The operands of the instruction that a Python frame is about to run. CPython has no public way to reach them, so all
// that knows the layout of its frames is here.
#include "bindings.h"

#include <frameobject.h>

#if PY_VERSION_HEX >= 0x030B0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE
#endif

#ifdef Py_GIL_DISABLED
#error "Boxwright needs a Python that has the global interpreter lock"
#endif

#include <bit>
#include <cstdint>
#include <utility>

namespace boxwright::python {
namespace {

/// A variable or a place on the stack. From 3.14 on, its lowest bit is set if it does not own what it points to.
using Slot = uintptr_t;
constexpr Slot kBorrowed = 1;
constexpr Slot kInteger = 3;  // From 3.14 on, with these bits set it holds a number instead.

PyFrameObject* as_frame(nb::handle frame) {
  if (!PyFrame_Check(frame.ptr())) throw nb::type_error("expected a frame");
  return reinterpret_cast<PyFrameObject*>(frame.ptr());
}

Slot* variables_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  return reinterpret_cast<Slot*>(frame->f_frame->localsplus);
#else
  return reinterpret_cast<Slot*>(frame->f_localsplus);
#endif
}

Slot* start_of_stack(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030B0000
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  return variables_of(frame) + reinterpret_cast<PyCodeObject*>(code.ptr())->co_nlocalsplus;
#else
  return reinterpret_cast<Slot*>(frame->f_valuestack);
#endif
}

/// Just past the top of the stack. From 3.12 on a monitored frame does not store its `depth`, so the caller finds it.
Slot* end_of_stack(PyFrameObject* frame, [[maybe_unused]] int depth) {
#if PY_VERSION_HEX >= 0x030C0000
  return start_of_stack(frame) + depth;
#elif PY_VERSION_HEX >= 0x030B0000
  return variables_of(frame) + frame->f_frame->stacktop;
#else
  return reinterpret_cast<Slot*>(frame->f_valuestack) + frame->f_stackdepth;
#endif
}

nb::object content_of(Slot slot, nb::handle empty) {
  auto* value = std::bit_cast<PyObject*>(slot & ~kBorrowed);
  return nb::borrow(value && (slot & kInteger) != kInteger ? value : empty.ptr());
}

nb::list contents_of(const Slot* begin, const Slot* end, nb::handle empty) {
  nb::list values;
  for (const Slot* slot = begin; slot != end; ++slot) values.append(content_of(*slot, empty));
  return values;
}

nb::list top_of_stack(nb::handle frame, int depth, int count, nb::handle empty) {
  const Slot* end = end_of_stack(as_frame(frame), depth);
  return contents_of(end - count, end, empty);
}

nb::list all_variables(nb::handle frame, nb::handle empty) {
  return contents_of(variables_of(as_frame(frame)), start_of_stack(as_frame(frame)), empty);
}

nb::list whole_stack(nb::handle frame, int depth, nb::handle empty) {
  return contents_of(start_of_stack(as_frame(frame)), end_of_stack(as_frame(frame), depth), empty);
}

void replace(Slot* slot, nb::handle value) {
  const Slot old = std::exchange(*slot, std::bit_cast<Slot>(value.inc_ref().ptr()));
  if (!(old & kBorrowed)) Py_XDECREF(std::bit_cast<PyObject*>(old));
}

/// The top is at a `distance` of 1.
void replace_on_stack(nb::handle frame, int depth, int distance, nb::handle value) {
  replace(end_of_stack(as_frame(frame), depth) - distance, value);
}

/// The stack's places follow the variables.
void set_slot(nb::handle frame, int index, nb::handle value) { replace(variables_of(as_frame(frame)) + index, value); }

/// None on 3.10, where a frame does not know.
nb::object function_of([[maybe_unused]] nb::handle frame) {
#if PY_VERSION_HEX >= 0x030C0000
  return content_of(std::bit_cast<Slot>(as_frame(frame)->f_frame->f_funcobj), nb::none());
#elif PY_VERSION_HEX >= 0x030B0000
  return content_of(std::bit_cast<Slot>(as_frame(frame)->f_frame->f_func), nb::none());
#else
  return nb::none();
#endif
}

/// Calls `function` as a trace function would be called: with no events, and so at full speed.
nb::object run_untraced(nb::handle function, const nb::args& arguments) {
  PyThreadState* thread = PyThreadState_Get();
#if PY_VERSION_HEX >= 0x030B0000
  PyThreadState_EnterTracing(thread);
  PyObject* result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  PyThreadState_LeaveTracing(thread);
#else
  ++thread->tracing;
  PyObject* result = PyObject_Call(function.ptr(), arguments.ptr(), nullptr);
  --thread->tracing;
#endif
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

#if PY_VERSION_HEX < 0x030C0000

/// `context` is (plans, started, step), as `run_traced` takes them.
int on_event(PyObject* context, PyFrameObject* frame, int event, PyObject* /*argument*/) {
  if (event != PyTrace_CALL && event != PyTrace_OPCODE) return 0;
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  PyObject* plan = PyDict_GetItem(PyTuple_GET_ITEM(context, 0), nb::steal(PyLong_FromVoidPtr(code.ptr())).ptr());
  if (plan == Py_None) return 0;
  nb::object result = nb::none();
  if (event == PyTrace_CALL) {
    result = nb::steal(PyObject_CallOneArg(PyTuple_GET_ITEM(context, 1), reinterpret_cast<PyObject*>(frame)));
  } else if (plan) {
#if PY_VERSION_HEX >= 0x030B0000
    const int offset = PyFrame_GetLasti(frame);
#else
    const int offset = 2 * frame->f_lasti;
#endif
    if (PyObject* step = PyDict_GetItem(plan, nb::int_(offset).ptr())) {
      result = nb::steal(PyObject_CallFunctionObjArgs(PyTuple_GET_ITEM(context, 2), frame, step, nullptr));
    }
  }
  return result.is_valid() ? 0 : -1;
}

/// Calls `function`, and meanwhile `started(frame)` for each frame of this thread, and `step(frame, plan[offset])`
/// before the instructions of those whose `f_trace_opcodes` is set. `plans` has the plans by the id of their code, and
/// None for code that is of no interest. Unlike a function given to `sys.settrace`, these stay on after they raise.
nb::object run_traced(const nb::callable& function, const nb::dict& plans, nb::handle started, nb::handle step) {
  const PyThreadState* thread = PyThreadState_Get();
  const Py_tracefunc outer = thread->c_tracefunc;
  const nb::object outer_context = nb::borrow(thread->c_traceobj);
  PyEval_SetTrace(on_event, nb::make_tuple(plans, started, step).ptr());
  PyObject* result = PyObject_CallNoArgs(function.ptr());
  {
    const nb::error_scope pending;
    PyEval_SetTrace(outer, outer_context.ptr());
  }
  if (!result) throw nb::python_error();
  return nb::steal(result);
}

#endif

}  // namespace

void bind_frames(nb::module_& module) {
  module.def("top_of_stack", top_of_stack);
  module.def("replace_on_stack", replace_on_stack);
  module.def("variable_of",
             [](nb::handle frame, int index) { return content_of(variables_of(as_frame(frame))[index], nb::none()); });
  module.def("variables_of", all_variables, nb::arg(), nb::arg().none());
  module.def("stack_of", whole_stack);
  module.def("set_slot", set_slot);
  module.def("function_of", function_of);
  module.def("run_untraced", run_untraced);
#if PY_VERSION_HEX < 0x030C0000
  module.def("run_traced", run_traced);
#endif
}

}  // namespace boxwright::python
